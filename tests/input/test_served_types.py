"""The table of an acquisition has the costly types of fit, whatever came and in whichever form."""

import datetime as dt

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OrdinalEncoder, StandardScaler

from sklearn_twostage import (
    BudgetedDeferral,
    ModelRouter,
    MultiStageClassifier,
    TwoStageClassifier,
    inspection,
)

pl = pytest.importorskip("polars")
pytestmark = pytest.mark.filterwarnings("ignore:Column .* of [XZ] (is missing|holds)")

Y = np.arange(80) % 2
DAY, LARGE = dt.datetime(2024, 3, 1, tzinfo=dt.timezone.utc), 2**60 + 1
CELLS = {
    "x": np.r_[np.zeros(40), 9 * Y[40:] - 4.5],  # 0 tells nothing, and the others all
    "level": Y + 0.5,
    "count": 3 * Y,
    "flag": Y == 1,
    "note": ["ab"[k] for k in Y],
    "grade": ["uv"[k] for k in Y],
    "day": [DAY + dt.timedelta(days=int(k)) for k in Y],
}
TABLES = {
    "pandas": pd.DataFrame(CELLS).astype({"grade": "category", "level": "float32"}),
    "polars": pl.DataFrame(CELLS).cast({"grade": pl.Enum(["u", "v"]), "level": pl.Float32}),
}
RESULTS = [[2, "N/A", 1, "a", "u", "2024-03-01"], [1.5, LARGE, "false", None, "v", DAY]]


@pytest.fixture(scope="module")
def models():
    template = {"costly_features": list(CELLS)[1:], "kernel": "linear", "random_state": 0}
    return {name: TwoStageClassifier(**template).fit(table, Y) for name, table in TABLES.items()}


def served(model, library, x, results):
    frame = {"pandas": pd, "polars": pl}[library].DataFrame({"x": x})
    return model.acquire(frame, lambda group, rows: results).table


def values(table, column):
    return [None if pd.isna(cell) else cell for cell in table[column].to_list()]


@pytest.mark.parametrize("library", TABLES)
@pytest.mark.parametrize("fitted_on", TABLES)
def test_batches_stack_and_keep_what_was_paid_for(models, fitted_on, library):
    model = models[fitted_on]
    batches = [
        served(model, library, [4.5, -4.5], None),
        served(model, library, [0.0, 0.0, 4.0], RESULTS),
        served(model, library, [0.0, 0.0], TABLES[fitted_on][:2][list(CELLS)[1:]]),
    ]
    types = [list(batch.dtypes) for batch in batches]
    assert types[0] == types[1] == types[2]
    if fitted_on == library:
        nullable = {"count": "Int64", "flag": "boolean"}
        like = TABLES[library] if library == "polars" else TABLES[library].astype(nullable)
        assert types[0] == list(like.dtypes)
    table = (pl if library == "polars" else pd).concat(batches)
    for column, expected in {
        "level": [2, 1.5, None, 0.5, 1.5],
        "count": [None, LARGE, None, 0, 3],
        "flag": [True, False, None, False, True],
        "note": ["a", None, None, "a", "b"],
        "grade": ["u", "v", None, "u", "v"],
    }.items():
        assert values(table, column) == [None, None, *expected], column
    assert [day and day.day for day in values(table, "day")] == [None, None, 1, 1, None, 1, 2]


@pytest.mark.parametrize("library", TABLES)
def test_a_type_widens_for_a_value_that_it_cannot_hold(models, library):
    results = [[1.5, 2.5, 0.5, "c", "w", DAY], [1.5, 3, True, "c", "U", DAY]]
    table = served(models[library], library, [0.0, 0.0], results)
    paid = [values(table, column) for column in ("count", "flag", "grade")]
    assert paid == [[2.5, 3], [0.5, 1], ["w", "u"]]


@pytest.mark.parametrize("library", TABLES)
def test_batches_of_a_pipeline_stack(library):
    frame, costly = {"pandas": pd, "polars": pl}[library], ["level", "note", "grade"]
    steps = make_column_transformer(
        (StandardScaler(), ["level"]),
        (OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=np.nan), ["note"]),
        remainder="passthrough",
        verbose_feature_names_out=False,
    ).set_output(transform=library)
    model = TwoStageClassifier(costly_features=costly, kernel="linear", random_state=0)
    pipeline = make_pipeline(steps, model).fit(TABLES[library][["x", *costly]], Y)
    batches = [
        inspection.acquire(pipeline, frame.DataFrame({"x": [x]}), lambda *_, r=result: [r]).table
        for x, result in [(4.5, None), (0.0, [2, "a", "u"]), (0.0, [1.5, None, "v"])]
    ]
    assert list(batches[0].dtypes) == list(batches[1].dtypes) == list(batches[2].dtypes)
    paid = [values(frame.concat(batches), column) for column in costly]
    assert paid == [[None, 2, 1.5], [None, "a", None], [None, "u", "v"]]


@pytest.mark.parametrize("kind", ["sequence", "budget", "separate Z", "router"])
def test_polars_batches_of_every_kind_of_model_stack(kind):
    table = TABLES["polars"][["x", "level", "note"]]
    shared = {"costly_features": {"lab": ["level", "note"]}, "random_state": 0}
    if kind == "separate Z":
        model = TwoStageClassifier(kernel="linear").fit(table[["x"]], table.drop("x"), Y)
    elif kind == "router":
        losses = pd.DataFrame({"lab": 0 * Y, "other": 1 + 0 * Y})
        model = ModelRouter(0.01, **shared).fit(table, losses)
    else:
        model = MultiStageClassifier(**shared)
        model = BudgetedDeferral(model, 1.0, random_state=0) if kind == "budget" else model
        model.fit(table.with_columns(x=0.0), Y)
    batches = [
        model.start(pl.DataFrame({"x": [4.5]})).table,
        served(model, "polars", [0.0], [[2, None]]),
        served(model, "polars", [0.0, 0.0], [[2, "a"], [1.5, "b"]]),
    ]
    expected = [(4.5, None, None), (0, 2, None), (0, 2, "a"), (0, 1.5, "b")]
    assert pl.concat(batches).rows() == expected


def test_large_arrow_integers_are_numbers():
    pytest.importorskip("pyarrow")
    large = pd.array([None, *(2**60 + 2**40 * Y[1:])], dtype="int64[pyarrow]")
    table = pd.DataFrame({"x": large, "z": large})
    model = TwoStageClassifier(costly_features=["z"], kernel="linear", empty_means="result")
    assert_array_equal(model.fit(table, Y).predict(table)[1:], Y[1:])
