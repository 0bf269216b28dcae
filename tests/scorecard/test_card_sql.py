"""The SQL gives Python's answer for every row, at every step, on real databases."""

import json
import os
import sqlite3
from contextlib import closing
from functools import partial

import numpy as np
import pandas as pd
import pytest
from card_cases import CARDS, GROUPS, GUIDELINE, NEW_GAPS, served

from sklearn_twostage import MultiStageScorecard

sqlglot = pytest.importorskip("sqlglot")

TYPES = {"f": "DOUBLE PRECISION", "i": "INTEGER", "b": "BOOLEAN", "O": "TEXT"}


def connect(dialect):
    if dialect == "sqlite":
        return sqlite3.connect(":memory:")
    if dialect == "duckdb":
        return pytest.importorskip("duckdb").connect(config={"threads": 1})
    if not (address := os.environ.get("TWOSTAGE_POSTGRES")):
        pytest.skip("Set TWOSTAGE_POSTGRES to the address of a PostgreSQL server.")
    import psycopg

    try:
        return psycopg.connect(
            address, autocommit=True, connect_timeout=10, cursor_factory=psycopg.RawCursor
        )
    except psycopg.OperationalError:
        if os.environ.get("CI"):
            raise
        pytest.skip("The server in TWOSTAGE_POSTGRES does not answer.")


def quoted(name):
    return '"' + name.replace('"', '""') + '"'


def on_database(database, dialect, table, frame, cells, query):
    columns = ", ".join(f"{quoted(c)} {TYPES[frame[c].dtype.kind]}" for c in frame)
    database.execute(f"CREATE TEMPORARY TABLE {quoted(table)} ({columns})")
    slots = np.arange(1, cells.size + 1).reshape(cells.shape)
    mark = "?" if dialect == "sqlite" else "$"
    values = ", ".join(f"({', '.join(f'{mark}{k}' for k in row)})" for row in slots)
    database.execute(f"INSERT INTO {quoted(table)} VALUES {values}", cells.ravel().tolist())
    cursor = database.execute(query)
    result = [column[0] for column in cursor.description], cursor.fetchall()
    database.execute(f"DROP TABLE {quoted(table)}")
    return result


def on_spark(session, table, frame, cells, query):
    types = {"f": "double", "i": "int", "b": "boolean", "O": "string"}
    schema = ", ".join(f"`{c}` {types[frame[c].dtype.kind]}" for c in frame)
    session.createDataFrame(cells.tolist(), schema).createOrReplaceTempView(f"`{table}`")
    result = session.sql(query)
    return result.columns, result.collect()


@pytest.fixture(scope="module")
def spark():
    """PySpark is too large for the test extra, so its cases run only where it is installed."""
    builder = pytest.importorskip("pyspark.sql").SparkSession.builder.master("local[1]")
    settings = {"driver.bindAddress": "127.0.0.1", "driver.host": "127.0.0.1", "ui.enabled": False}
    with builder.config(
        map={f"spark.{k}": x for k, x in settings.items()}
    ).getOrCreate() as session:
        yield session


@pytest.fixture(params=["sqlite", "duckdb", "postgres", "spark"])
def run(request):
    """Return a function that loads a frame, and runs a card's query on it."""
    dialect = request.param

    def run(card, frame, table="cases", keep_nan=False, **marks):
        frame = frame.assign(id=np.arange(len(frame)))
        kept = frame.notna() | np.array([keep_nan and t.kind == "f" for t in frame.dtypes])
        cells = np.where(kept, frame.astype(object), None)
        names, rows = execute(table, frame, cells, card.to_sql(table, dialect=dialect, **marks))
        assert names == [*frame, "next_purchase", "prediction"]
        return [row[1:] for row in sorted(row[-3:] for row in rows)]

    if dialect == "spark":
        execute = partial(on_spark, request.getfixturevalue("spark"))
        yield run
    else:
        with closing(connect(dialect)) as database:
            execute = partial(on_database, database, dialect)
            yield run


def in_python(card, frame, **marks):
    tests, answers = card.next_purchase(frame, **marks), card.start(frame, **marks).predictions
    return [(t, None if t is not None else a) for t, a in zip(tests, answers.tolist(), strict=True)]


@NEW_GAPS
@pytest.mark.parametrize("name", CARDS)
def test_every_step_agrees_with_results_in_hand_empty_results_and_outages(run, name):
    card, (X, table, unavailable) = CARDS[name](), served(150, 5)
    done = card.acquire(table, lambda g, rows: X[GROUPS[g]].iloc[rows], unavailable=unavailable)
    bought = unavailable & False
    marks = {
        "bought": {g: f"paid {g}" for g in GROUPS},
        "unavailable": {g: f"no {g}" for g in GROUPS},
    }
    while True:
        flags = [bought.add_prefix("paid ").astype(int), unavailable.add_prefix("no ")]
        found = run(card, pd.concat([table, *flags], axis=1), **marks)
        assert found == in_python(card, table, bought=bought, unavailable=unavailable)
        tests, answers = map(np.array, zip(*found, strict=True))
        if not any(tests):
            break
        for group, columns in GROUPS.items():
            table.loc[tests == group, columns] = X.loc[tests == group, columns]
            bought[group] |= tests == group
    assert answers.tolist() == done.predictions.tolist()
    assert (bought.to_numpy() == done.bought).all()
    assert done.bought.any()


def test_nan_is_a_gap_and_a_test_can_be_out_for_all(run):
    card, table = CARDS["guideline"](), served(100, 6)[1]
    assert run(card, table, keep_nan=True) == in_python(card, table)
    assert run(card, table, unavailable=["scan"]) == in_python(card, table, unavailable=["scan"])


def test_other_purchases_count_towards_the_cap(run):
    card = MultiStageScorecard.from_dict(
        json.loads(GUIDELINE.replace('"price": 1,', '"price": 8,'))
    )
    table = served(100, 8)[1]
    held = {group: table[columns].notna().any(axis=1) for group, columns in GROUPS.items()}
    bought = pd.DataFrame(held)
    marks = {group: f"paid {group}" for group in GROUPS}
    found = run(card, table.join(bought.rename(columns=marks)), bought=marks)
    assert found == in_python(card, table, bought=bought) != in_python(card, table)


def test_names_stay_text(run):
    odd = {
        "age": 'age" FROM t; --',
        "marker": "it's\n100% \\ $1 ?",
        "east": "O'Hara \\' \"é\" %s",
        "blood": "'); SELECT 1; --\nx",
        "ill": "`ill'\\",
    }
    data, table = GUIDELINE, served(100, 7)[1]
    for name, new in odd.items():
        data = data.replace(f'"{name}"', json.dumps(new))
    card = MultiStageScorecard.from_dict(json.loads(data))
    table = table.rename(columns=odd).replace({"ward": {"east": odd["east"]}})
    assert run(card, table, 'my.table" x') == in_python(card, table)
    tree = sqlglot.parse_one(card.to_sql(("a'b", "c`d"), dialect="spark"), read="spark")
    names = {node.name for node in tree.find_all(sqlglot.exp.Identifier, sqlglot.exp.Literal)}
    assert {"a'b", "c`d", *odd.values()} <= names


@NEW_GAPS
def test_a_column_may_be_named_like_a_part_of_the_query(run):
    odd, data = {"age": "card_step_", "marker": "CARD__total0_", "size": "t"}, GUIDELINE
    for name, new in odd.items():
        data = data.replace(f'"{name}"', json.dumps(new))
    card = MultiStageScorecard.from_dict(json.loads(data))
    table = served(100, 7)[1].rename(columns=odd)
    assert run(card, table) == in_python(card, table)


def one_column(column, conditions):
    """A card with a class for each set of the conditions that a cell may meet."""
    classes = list(range(2 ** len(conditions)))
    rules = [
        {"if": [["x", *condition]], "points": [2 * (c >> k & 1) for c in classes]}
        for k, condition in enumerate(conditions)
    ]
    step = {"rules": rules, "always": [-c.bit_count() for c in classes]}
    data = {"format": 1, "classes": classes, "columns": [{"name": "x", **column}], "steps": [step]}
    return MultiStageScorecard.from_dict(data)


@pytest.mark.parametrize("edge", [0.006, -0.3, 1 / 3, 1e-9, -0.9999999999999999, 2.0, 1e22])
def test_values_on_a_threshold_and_beside_it(run, edge):
    card = one_column({}, [(">", edge), (">=", edge)])
    table = pd.DataFrame({"x": [np.nextafter(edge, -np.inf), edge, np.nextafter(edge, np.inf)]})
    assert run(card, table) == in_python(card, table) == [(None, 0), (None, 2), (None, 3)]


@pytest.mark.parametrize(
    ("categories", "cells", "expected"),
    [
        (["a", "NA"], ["a", " a\n", "NA", "n/a", " ", "other", None], [1, 1, 0, 2, 2, 0, 2]),
        (["Süd", "x"], ["SÜD", "süd", "Su\u0308d", "X"], [1, 1, 1, 0]),
        (["Aa", "AA"], ["Aa", "AA"], [1, 0]),
        (["1", "2"], [1.0, 2.0, np.nan], [1, 0, 2]),
        (["007", "8"], [7, 8], [1, 0]),
        (["0.5", "8"], [0.5, 8], [1, 0]),
        (["True", "False"], [True, False], [1, 0]),
        (None, ["2.5", " 0", "?", "", "True", "false"], [1, 0, 2, 2, 1, 0]),
    ],
)
def test_cells_are_read_alike_whatever_their_type(run, categories, cells, expected):
    column = {"kind": "category", "categories": categories} if categories else {}
    card = one_column(column, [("in", categories[:1]) if categories else (">", 0), ("missing",)])
    table = pd.DataFrame({"x": cells})
    assert run(card, table) == in_python(card, table) == [(None, c) for c in expected]


def test_a_flag_may_be_spelled_as_the_card_prints_it(run):
    card = one_column({"kind": "boolean"}, [("is", True), ("is", False)])
    table = pd.DataFrame({"x": ["yes", "No ", "TRUE", "0", None]})
    assert run(card, table) == in_python(card, table) == [(None, c) for c in (1, 2, 1, 2, 0)]


@pytest.mark.parametrize("cell", ["<5", "12 mg"])
def test_text_in_a_number_is_an_error_and_not_a_zero(run, cell):
    card, table = one_column({}, [(">", 1), ("missing",)]), pd.DataFrame({"x": ["2", cell]})
    for read in run, in_python:
        with pytest.raises(Exception, match=cell):
            read(card, table)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"dialect": "postgress"}, ValueError, "Unknown dialect"),
        ({"dialect": None}, ValueError, "dialect must be a name"),
        ({"table": ""}, ValueError, "table must be a name"),
        ({"table": "${env:X}", "dialect": "spark"}, ValueError, "can't take the name"),
        ({"bought": ["blood"]}, TypeError, "bought must be a dict"),
        ({"unavailable": ["x-ray"]}, ValueError, "no group 'x-ray'"),
    ],
)
def test_bad_arguments(arguments, error, message):
    with pytest.raises(error, match=message):
        CARDS["guideline"]().to_sql(**{"table": "cases", "dialect": "sqlite"} | arguments)


def test_a_column_may_not_have_the_name_of_an_output():
    card = MultiStageScorecard.from_dict(json.loads(GUIDELINE.replace('"age"', '"Prediction"')))
    with pytest.raises(ValueError, match=r"the table has \['Prediction'"):
        card.to_sql("cases", dialect="sqlite")
