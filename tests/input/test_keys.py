"""Results that come in their source's own order reach their rows, if a key shows that order."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from sklearn.linear_model import LogisticRegression

from sklearn_twostage import AcquisitionError, MultiStageClassifier

RNG = np.random.default_rng(0)
Y = RNG.integers(2, size=200)
TABLE = pd.DataFrame({"age": Y + 2 * RNG.normal(size=200), "lab": 3 * Y + RNG.normal(size=200)})
ID = 5000 + RNG.permutation(200)
KEYED = TABLE.assign(id=ID, ward=ID // 10, bed=ID % 10, day="Monday")


def fitted(table, stage=None):
    model = MultiStageClassifier(0.001, costly_features=["lab"], stage=stage, random_state=0)
    return model.fit(table, Y)


@pytest.fixture(scope="module")
def model():
    return fitted(TABLE, LogisticRegression())


def found(rows, *columns, table=KEYED):
    return table.iloc[rows].sort_values("id")[[*columns, "lab"]].reset_index(drop=True)


def assert_in_place(done):
    bought = done.bought[:, 0]
    assert bought.mean() > 0.5
    assert_array_equal(np.asarray(done.table["lab"])[bought], TABLE.lab[bought])


@pytest.mark.parametrize(
    ("X", "query"),
    [
        (KEYED[["id", "age"]], lambda rows: found(rows, "id").rename(columns={"id": "patient"})),
        (KEYED[["id", "age"]], lambda rows: found(rows, "id").set_index("id").rename_axis(None)),
        (KEYED[["age"]].set_axis(ID), lambda rows: pl.from_pandas(found(rows, "id"))),
        (KEYED[["ward", "bed", "age"]], lambda rows: found(rows, "ward", "bed")),
        (KEYED[["day", "id", "age"]], lambda rows: found(rows, "day", "id").assign(day="Friday")),
        (KEYED[["id", "age"]], lambda rows: found(rows, "id", "id")),
    ],
    ids=["renamed", "result's index", "X's index", "two columns", "beside a date", "twice"],
)
def test_a_key_in_any_form_puts_the_results_in_order(model, X, query):
    assert_in_place(model.acquire(X, lambda group, rows: query(rows)))


@pytest.mark.filterwarnings("ignore:.*like an identifier")
def test_an_identifier_that_fit_saw_is_still_a_key():
    table = TABLE.assign(id=[f"P{number}" for number in ID])
    run = fitted(table).acquire(table[["age", "id"]], lambda _, r: found(r, "id", table=table))
    assert_in_place(run)


def test_a_key_that_repeats_can_only_refuse(model):
    with pytest.raises(AcquisitionError, match="'ward'"):
        model.acquire(KEYED[["ward", "age"]], lambda group, rows: found(rows, "ward"))


def test_flags_that_agree_by_chance_are_no_key(model):
    X = pd.DataFrame({"age": [0.4, 0.5], "urgent": [1, 2]})
    done = model.acquire(X, lambda _, rows: pd.DataFrame({"lab": [0.0, 3.0], "rack": [2, 1]}))
    assert done.table["lab"].tolist() == [0, 3]


def test_a_large_arrow_key_with_a_gap_is_not_rounded(model):
    key = [None, *(2**60 + number for number in range(1, 200))]
    X = pa.table({"key": key, "age": TABLE.age})
    done = model.acquire(X, lambda group, rows: TABLE.lab.to_numpy()[rows])
    assert done.table["key"].tolist()[1:] == key[1:]
