"""Input that once gave a wrong answer without a word gives the right one, or names its fault."""

import warnings
from contextlib import contextmanager

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn import config_context
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_twostage import (
    MultiStageClassifier,
    OptimalQuantizer,
    QuantizedClassifier,
    TwoStageClassifier,
)
from sklearn_twostage._data.columns import ColumnReader
from sklearn_twostage._tasks.cost_matrix import read_cost_matrix
from sklearn_twostage.inspection import predict_on_demand
from sklearn_twostage.metrics import two_stage_risk
from sklearn_twostage.oracles import FiniteTask, excess_risk_bound

N, RNG = 200, np.random.default_rng(0)
Y = RNG.integers(2, size=N)
CHEAP, COSTLY = ["age", "pulse"], ["lab", "salt"]
TABLE = pd.DataFrame(RNG.normal(size=(N, 4)) + np.outer(Y, [1, 0, 3, 0]), columns=CHEAP + COSTLY)
SHUFFLED = TABLE.sample(frac=1, random_state=0)


def make(**params):
    quick = {"costly_features": COSTLY, "kernel": "linear", "cv": 2, "max_rounds": 0, "alpha": 0.01}
    return TwoStageClassifier(0.2, **quick | params, random_state=0)


@pytest.fixture(scope="module")
def model():
    return make().fit(TABLE, Y)


@contextmanager
def warns_once(text):
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        yield
    assert [text in str(warning.message) for warning in seen] == [True]


def in_the_labs_order(rows):
    return TABLE.loc[TABLE.index.isin(SHUFFLED.index[rows]), COSTLY]


def test_a_purchase_is_aligned_by_its_index(model):
    expected, X = model.predict(SHUFFLED), SHUFFLED[CHEAP]
    assert (model.predict(X, in_the_labs_order) == expected).all()
    assert (model.acquire(X, lambda _, rows: in_the_labs_order(rows)).predictions == expected).all()
    pipeline = make_pipeline(StandardScaler(), make(costly_features=[2, 3])).fit(TABLE, Y)
    assert (predict_on_demand(pipeline, X, in_the_labs_order) == pipeline.predict(SHUFFLED)).all()
    apart = make_pipeline(StandardScaler(), make(costly_features=None))
    apart.fit(TABLE[CHEAP], Y, twostageclassifier__Z=TABLE[COSTLY])
    expected = apart.predict(X, Z=SHUFFLED[COSTLY])
    assert (predict_on_demand(apart, X, in_the_labs_order) == expected).all()


def test_an_index_that_names_no_row_leaves_the_order(model):
    expected, X, Z = model.predict(SHUFFLED), SHUFFLED[CHEAP], SHUFFLED[COSTLY]
    assert (model.predict(X, lambda rows: Z.iloc[rows].reset_index(drop=True)) == expected).all()
    assert (model.predict(X, lambda rows: Z.reset_index(drop=True).iloc[rows]) == expected).all()
    with warns_once("another index"):
        assert (model.predict(X, lambda rows: Z.rename(index=str).iloc[rows]) == expected).all()
    with warns_once("another index"):
        model.predict(pl.from_pandas(X), lambda rows: TABLE[COSTLY].iloc[rows[::-1]])


@pytest.mark.parametrize("stage", [None, "own"])
def test_a_gap_that_fit_never_saw_is_named_once(model, stage):
    if stage:
        model = make(second_stage=make_pipeline(SimpleImputer(), LogisticRegression())).fit(
            TABLE, Y
        )
    lost, kept = TABLE.assign(lab=np.nan), ~model.defer(TABLE)
    with warns_once("Column 'lab' of X is missing in 1 of 1 rows"):
        model.predict(lost[~kept][:1])
    with warns_once("Column 'pulse' of X is missing"):
        model.predict(TABLE.assign(pulse=np.nan))
    model.predict(lost[kept])
    model.predict(TABLE.assign(pulse=TABLE.pulse.mask(TABLE.index < 5)))


def test_a_gap_that_fit_saw_is_ordinary():
    gappy = TABLE.assign(lab=TABLE.lab.mask(TABLE.index % 10 == 0))
    assert make().fit(gappy, Y).score(gappy, Y) > 0.75


@pytest.mark.parametrize("library", [pd.DataFrame, pl.from_pandas], ids=["pandas", "polars"])
def test_a_declared_category_is_a_value_whatever_it_spells(library):
    def table(name):
        return TABLE[CHEAP].assign(lab=pd.Categorical(np.array([name, "EU"])[Y]))

    fitted = make(costly_features=["lab"]).fit(library(table("NA")), Y)
    expected = make(costly_features=["lab"]).fit(table("US"), Y).predict_proba(table("US"))
    text = table("NA").astype({"lab": object})
    np.testing.assert_allclose(fitted.predict_proba(library(table("NA"))), expected)
    np.testing.assert_allclose(fitted.predict_proba(library(text)), expected)
    done = fitted.acquire(library(text[CHEAP]), lambda _, rows: text.lab.to_numpy()[rows])
    assert (fitted.predict(done.table) == expected.argmax(axis=1)).all()


def towns(*names):
    return TABLE.assign(age=np.where(TABLE.age > 0.5, *names))


def test_unseen_categories_are_named_once_by_any_estimator():
    clean = towns("Zürich", "Genève")
    chain = MultiStageClassifier(0.01, costly_features=COSTLY, cv=2, random_state=0)
    for fitted in (make(), chain, OptimalQuantizer()):
        fitted.fit(clean, Y)
        ask = getattr(fitted, "predict", None) or fitted.transform
        for dirty in (towns("ZURICH", "Geneve")[:1], pd.concat([towns("ZH", "GE")] * 25)):
            with warns_once("Column 'age' of X holds categories that fit never saw"):
                ask(dirty)
        ask(towns("Bern", "Bern")[:5])


def test_new_levels_of_a_column_with_many_are_ordinary():
    levels = np.char.add("t", RNG.integers(600, size=(400, 1)).astype(str))
    assert (ColumnReader().fit(levels[:200]).transform(levels[200:]) < 0).mean() > 0.7


@pytest.mark.parametrize("form", ["CHF {}", "R$ {}", "¥{}", "pH {}.5", "{} mg / dl", "{} m2"])
def test_amounts_read_as_categories_are_named(form):
    with warns_once("Column 0 of X looks like numbers with a currency or a unit"):
        ColumnReader().fit(np.array([[form.format(k % 40)] for k in range(N)]))


@pytest.mark.parametrize("form", ["ward {}", "E{}.9", "t{}", "{0} Elm{0} Street"])
def test_codes_and_addresses_are_plain_categories(form):
    reader = ColumnReader().fit(np.array([[form.format(k % 40)] for k in range(N)]))
    assert len(reader.columns[0].codes) == 40


def test_a_row_number_is_named_only_if_it_predicts_y():
    numbered = TABLE.assign(id=np.argsort(np.argsort(Y)))
    for estimator in (make(), QuantizedClassifier(n_restarts=0)):
        with warns_once("Column 'id' of X looks like a row number"):
            estimator.fit(numbered[::2], Y[::2])
    make().fit(TABLE.assign(id=np.arange(N), years=(40 + 10 * TABLE.age).round()), Y)


@pytest.mark.parametrize("codes", [[999], [-999, 999, 9999], [999] * 6])
def test_wild_values_leave_the_rest_of_their_column_readable(model, codes):
    dirty = TABLE.copy()
    dirty.loc[np.flatnonzero(Y == 0)[: len(codes)], "lab"] = codes
    assert make().fit(dirty, Y).score(TABLE, Y) > model.score(TABLE, Y) - 0.04


def test_labels_that_look_alike_or_match_no_class_are_named(model):
    words = np.array(["no", "yes"])[Y]
    with warns_once("'no' differs from 'no '"):
        make().fit(TABLE, np.where(np.arange(N) % 7, words, "no "))
    fitted = make().fit(TABLE, words)
    assert fitted.score(TABLE, np.char.title(words)) == fitted.score(TABLE, words)
    with warns_once("'nó' differs from 'no'"):
        fitted.score(TABLE[:1], ["nó"])
    with warns_once("y holds [''], which is learned as a class"):
        make().fit(TABLE, np.where(np.arange(N) % 7, words, ""))
    with warns_once("'No' differs from 'no'"):
        two_stage_risk(["No", "yes"], ["no", "yes"], [False, False], c=0.1)
    with warns_once("the labels [2], which match none of the classes"):
        model.score(TABLE, Y + 1)
    model.score(TABLE, np.r_[2, Y[1:]])
    OptimalQuantizer().fit(TABLE, np.array(["a", "A"])[Y])


def test_a_polars_cost_matrix_is_read_by_its_names():
    def read(**columns):
        return read_cost_matrix(pl.DataFrame(columns), np.array(["no", "yes"])).tolist()

    assert read(yes=[0, 1], no=[9, 0]) == [[0, 1], [9, 0]]
    assert read(true=["no", "yes"], yes=[1, 0], no=[0, 9]) == [[0, 1], [9, 0]]
    assert read(column_0=[0, 9], column_1=[1, 0]) == [[0, 1], [9, 0]]
    with warns_once("rows of cost_matrix are taken to follow"):
        read(yes=[1, 0], no=[0, 9])
    with warns_once("don't name the classes"):
        read(Yes=[0, 1], No=[9, 0])
    with pytest.raises(ValueError, match="one row for each of its columns"):
        read(true=["no", "maybe"], yes=[1, 0], no=[0, 9])


def test_a_dict_of_frames_follows_the_folds():
    options = {name: [name] for name in COSTLY}
    expected = cross_val_score(make(costly_features=options), TABLE, Y, cv=2)

    def scores(Z):
        apart = make(costly_features=None)
        return cross_val_score(apart, TABLE[CHEAP], Y, cv=2, params={"Z": Z}, error_score="raise")

    with config_context(enable_metadata_routing=True):
        np.testing.assert_allclose(scores({name: TABLE[[name]] for name in COSTLY}), expected)
        with pytest.raises(ValueError, match="does not split a dict"):
            scores({name: TABLE[[name]].to_numpy() for name in COSTLY})


def test_the_bound_is_offered_only_where_it_holds():
    task = FiniteTask(np.random.default_rng(0).dirichlet(np.ones(48)).reshape(4, 4, 3))
    X, Z, y = task.sample(100, random_state=0)
    gain = task.evaluate(make(costly_features=None, kernel="rbf", alpha=10).fit(X, Z, y), c=0.05)
    with warns_once("gain router"):
        excess_risk_bound(gain.hinge_excess, 3)
    paper = task.evaluate(make(costly_features=None, router="surrogate").fit(X, Z, y), c=0.05)
    assert paper.excess <= excess_risk_bound(paper.hinge_excess, 3)
