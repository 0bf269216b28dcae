"""Buying on demand, together with users' own stages, pipelines and names."""

from contextlib import nullcontext

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from sequence_data import Lab, ward
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from sklearn_twostage import (
    AcquisitionError,
    ModelRouter,
    MultiStageClassifier,
    MultiStageRegressor,
    inspection,
)

TABLE, Y = ward(200)
TABLE = TABLE[["age", "iron"]].reset_index(drop=True)
CHEAP, IRON = TABLE[["age"]], {"iron": ["iron"]}
TEXTS = pd.Series(np.where(TABLE.age > 0, "a hard proof", "an easy sum"))
LOSSES = pd.DataFrame({"small": 1.0 * (TABLE.age > 0), "large": 0.0})
PRICES = {"small": 0.01, "large": 0.3}


def make(**params):
    return MultiStageClassifier(0.02, stage=LogisticRegression(), cv=2, random_state=0, **params)


def typed_as(table, last):
    """Return a stage that insists on the types of the table, as boosting libraries do."""

    def check(X):
        assert (X.dtypes == table.dtypes[X.columns]).all()
        return X.astype(float)

    return make_pipeline(FunctionTransformer(check), last)


@pytest.fixture(scope="module")
def model():
    return make(costly_features=IRON).fit(TABLE, Y)


@pytest.mark.parametrize(
    ("kind", "last"), [(MultiStageClassifier, LogisticRegression()), (MultiStageRegressor, Ridge())]
)
def test_an_own_stage_gets_booleans_back_from_a_table_with_gaps(kind, last):
    table = TABLE.assign(iron=TABLE.iron > 0)
    model = kind(0.02, costly_features=IRON, stage=typed_as(table, last), cv=2, random_state=0)
    model.fit(table, 1 * (Y == "ill"))
    done = model.acquire(CHEAP, Lab(table.astype(object), IRON))
    assert done.bought.any()
    assert_array_equal(done.predictions, model.predict(table))
    gaps = table.assign(iron=table.iron.where(done.bought[:, 0]))
    assert_array_equal(model.predict(gaps), done.predictions)
    filled = model.acquire(CHEAP, Lab(table, IRON)).table
    assert filled.iron.dtype == "boolean"
    assert_array_equal(model.predict(filled), done.predictions)


@pytest.mark.parametrize("kind", [pl.Enum(["low", "high"]), pl.Categorical])
def test_an_own_stage_gets_polars_categories_back(kind):
    plain = pl.from_pandas(TABLE.assign(iron=np.where(TABLE.iron > 0, "high", "low")))
    table = plain.cast({"iron": kind})

    def codes(X):
        assert all(X.schema[name] == table.schema[name] for name in X.columns)
        return X.select(pl.all().to_physical()).to_numpy()

    model = make(costly_features=IRON)
    model.set_params(stage=make_pipeline(FunctionTransformer(codes), model.stage)).fit(table, Y)
    assert model.purchases(table).any()
    assert_array_equal(model.predict(plain), model.predict(table))


def test_a_stage_that_wants_codes_still_tells_what_else_is_wrong():
    class Choosy(LogisticRegression):
        def fit(self, X, y, sample_weight=None):
            raise ValueError("no text in X" if y.dtype.kind == "i" else "y must be codes")

    with pytest.raises(ValueError, match=r"(?s)y must be codes.*no text in X"):
        make(costly_features=IRON).set_params(stage=Choosy()).fit(TABLE, Y)


def test_a_routers_own_stage_gets_its_categories_back():
    plain = (CHEAP > 0).astype(int)
    query = plain.astype("category")
    router = ModelRouter(PRICES, stage=typed_as(query, Ridge()), cv=2).fit(query, LOSSES)
    assert_array_equal(router.predict(plain), router.predict(query))


def test_the_table_of_a_separate_z_can_be_predicted_and_scored():
    Z = {"iron": TABLE[["iron"]]}
    model = make().fit(CHEAP, Z, Y)
    done = model.acquire(CHEAP, Lab(TABLE, IRON))
    assert_array_equal(model.predict(done.table), done.predictions)
    assert model.score(done.table, Y) == model.score(CHEAP, Z, Y)
    with pytest.raises(ValueError, match="feature names should match"):
        model.predict(done.table.iloc[:, ::-1])


def test_a_router_takes_its_outputs_between_x_and_the_losses():
    Z = {"small": TABLE[["iron"]]}
    router = ModelRouter(PRICES, cv=2, random_state=0).fit(CHEAP, Z, LOSSES)
    assert router.score(CHEAP, Z, LOSSES) == router.score(CHEAP, LOSSES, Z=Z) > 0.8


@pytest.mark.parametrize(
    ("step", "X"),
    [
        (TfidfVectorizer(), TEXTS),
        (TfidfVectorizer(), TEXTS.tolist()),
        (FunctionTransformer(lambda texts: [["hard" in text] for text in texts]), TEXTS),
        (StandardScaler(), CHEAP),
    ],
)
def test_a_pure_router_serves_queries_through_a_transformer(step, X):
    pipeline = make_pipeline(step, ModelRouter(PRICES, cv=2, random_state=0)).fit(X, LOSSES)
    assert_array_equal(inspection.next_purchase(pipeline, X), pipeline.predict(X))
    done = inspection.acquire(pipeline, X, lambda model, rows: None)
    assert_array_equal(done.predictions, pipeline.predict(X))
    assert_array_equal(done.predictions, pipeline.predict(done.table))
    inspection.check_pipeline(pipeline, X)


@pytest.mark.parametrize("X", [TEXTS, TEXTS.tolist()])
def test_buying_resumes_through_a_text_vectorizer(X):
    Z, lab = TABLE[["iron"]], Lab(TABLE, {"Z": ["iron"]})
    pipeline = make_pipeline(TfidfVectorizer(), make()).fit(X, Y, multistageclassifier__Z=Z)
    done = inspection.acquire(pipeline, X, lab)
    again = inspection.acquire(pipeline, done.table, lab, bought=done.bought)
    assert lab.asked.max() == 1
    assert_array_equal(again.predictions, pipeline.predict(X, Z=Z))


@pytest.mark.parametrize("name", ["costly", ("blood", "iron")])
def test_a_group_keeps_any_name(name):
    groups = {name: ["iron"]}
    model = make(costly_features=groups, shared_costs={(name,): 0.01}, requires={name: []})
    assert model.fit(TABLE, Y).groups_ == [name]
    assert model.acquire(CHEAP, Lab(TABLE, groups)).spend.max() == pytest.approx(0.03)


def test_an_unreadable_cell_is_kept_and_buying_resumes_once_it_is_mended(model):
    row, cells = model.purchases(TABLE)[:, 0].argmax(), TABLE.astype(object)
    cells.iloc[row, 1] = "spilled"
    lab = Lab(cells, IRON)
    with pytest.raises(AcquisitionError, match=r"(?s)'spilled'.*correct or blank") as caught:
        model.acquire(CHEAP, lab)
    so_far = caught.value.acquisition
    so_far.table.iloc[row, 1] = TABLE.iloc[row, 1]
    done = model.acquire(so_far.table, lab, bought=so_far.bought)
    assert_array_equal(done.predictions, model.predict(TABLE))
    assert lab.asked.max() == 1


def test_errors_name_what_to_use_instead(model):
    with pytest.raises(TypeError, match=r"inspection\.next_purchase"):
        inspection.defer(model, TABLE)
    with pytest.raises(TypeError, match=r"inspection\.acquire"):
        inspection.predict_on_demand(model, TABLE, print)
    with pytest.raises(AcquisitionError, match="result of the function buy"):
        model.acquire(CHEAP, lambda group, rows: None)
    with pytest.raises(TypeError, match=r"dict\(prices\)"):
        MultiStageClassifier(pd.Series({"iron": 0.1}), costly_features=IRON).fit(TABLE, Y)


@pytest.mark.parametrize(("price", "spend"), [(0.1, 0), (0.005, 0.005)])
@pytest.mark.parametrize("c", [0.005, 0.1])
def test_the_cap_is_on_the_real_price_whatever_c_steers_by(c, price, spend):
    model = make(costly_features=IRON, price=price, max_spend=0.05).set_params(c=c)
    with nullcontext() if spend else pytest.warns(UserWarning, match="nothing is ever bought"):
        model.fit(TABLE, Y)
    assert model.acquire(CHEAP, Lab(TABLE, IRON)).spend.max() == spend
