"""Columns with very many categories, and categories that are spelled in several ways."""

import pickle
import unicodedata

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from sklearn_twostage import MultiStageClassifier, TwoStageClassifier, TwoStageRegressor
from sklearn_twostage._data.columns import OTHER, Column, ColumnReader
from sklearn_twostage.baselines import ConfidenceCascade

SHARED = {"costly_features": ["z"], "random_state": 0}


def shops(rates):
    """Return 1,500 rows to fit and 2,000 to test, and the error of each shop's majority."""
    rng = np.random.default_rng(0)
    rate, shop = rng.choice(rates, 300), rng.integers(300, size=3500)
    y = 1 * (rng.random(3500) < rate[shop])
    table = pd.DataFrame({"shop": [f"s{k}" for k in shop], "z": rng.normal(size=3500)})
    seen = pd.Series(y[:1500]).groupby(shop[:1500]).mean().reindex(shop[1500:]).to_numpy()
    return (table[:1500], y[:1500]), (table[1500:], y[1500:]), np.mean((seen > 0.5) != y[1500:])


@pytest.mark.parametrize(
    "model",
    [
        TwoStageClassifier(**SHARED),
        TwoStageClassifier(kernel="linear", **SHARED),
        MultiStageClassifier(**SHARED),
        TwoStageRegressor(**SHARED),
        ConfidenceCascade(**SHARED),
    ],
    ids=["default", "linear", "sequence", "regressor", "baseline"],
)
def test_hundreds_of_categories_do_as_well_as_a_look_up_table(model):
    train, (table, y), look_up = shops([0.1, 0.9])
    predicted = pickle.loads(pickle.dumps(model.fit(*train))).predict(table)
    assert np.mean((predicted > 0.5) != y) < look_up + 0.02


def test_hundreds_of_categories_that_tell_nothing_are_not_bought():
    train, (table, _), _ = shops([0.5])
    model = TwoStageClassifier(0.02, costly_features=["shop"], random_state=0).fit(*train)
    assert not model.defer(table).any()


def codes(fitted, later):
    reader = ColumnReader().fit(np.array(fitted * 2, dtype=object)[:, None])
    reader.watch = False
    return reader.transform(np.array(later, dtype=object)[:, None])[:, 0]


@pytest.mark.parametrize(
    ("fitted", "later", "expected"),
    [
        (["no", "yes"], ["YES", "No", "nein"], [1, 0, OTHER]),
        (["Straße", "été"], ["STRASSE", unicodedata.normalize("NFD", "Été")], [0, 1]),
        (["a b", "xy"], ["a\xa0 b", "\uff58\uff59"], [0, 1]),
        (["no", "yes", "Yes", "NO", "yes", "no"], ["NO", "no", "Yes", "YES"], [0, 0, 1, 1]),
        (["AA", "Aa", "aa"], ["aa", "Aa", "aA"], [2, 1, OTHER]),
        (["AABB", "AaBb", "AAbb"], ["AABB", "AAbb", "AaBb", "aabb"], [0, 1, 2, OTHER]),
    ],
    ids=["case", "Unicode", "width and spaces", "mixed in fit", "genotypes", "long genotypes"],
)
def test_case_and_form_count_only_where_they_tell_categories_apart(fitted, later, expected):
    assert_array_equal(codes(fitted, later), expected)


def test_a_name_that_a_stored_model_knew_without_a_code_still_has_none():
    column = Column("words", {"paris": 0}, known=frozenset({"paris", "Paris"}))
    assert [column.read(name) for name in ("paris", "Paris")] == [0, OTHER]


@pytest.mark.parametrize("library", ["pandas", "polars"])
@pytest.mark.parametrize("own_stage", [False, True])
def test_a_result_in_capitals_gives_the_same_answers(library, own_stage):
    rng, frame = np.random.default_rng(0), pytest.importorskip(library).DataFrame
    y, x = rng.integers(2, size=200), rng.normal(size=200)
    z = np.where((rng.random(200) < 0.95) == y, "positive", "negative")
    encoder = make_column_transformer((OneHotEncoder(), ["z"]), remainder=StandardScaler())
    stage = make_pipeline(encoder, LogisticRegression()) if own_stage else None
    model = TwoStageClassifier(second_stage=stage, **SHARED).fit(frame({"x": x, "z": z}), y)
    shouted, clean = (model.predict_proba(frame({"x": x, "z": v})) for v in (np.char.upper(z), z))
    assert_array_equal(shouted, clean)
    assert np.mean(clean.argmax(axis=1) == y) > 0.9


def test_spellings_that_are_mixed_in_fit_give_the_model_of_clean_ones():
    y, x = np.arange(200) % 2, np.random.default_rng(0).normal(size=200)
    table = pd.DataFrame({"x": x, "z": np.where(y, "positive", "negative")})
    mixed = table.assign(z=table["z"].mask(table.index < 30, table["z"].str.title()))
    model = TwoStageClassifier(kernel="linear", **SHARED)
    clean, merged = (model.fit(own, y).predict_proba(table) for own in (table, mixed))
    assert_array_equal(merged, clean)
