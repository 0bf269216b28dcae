import numpy as np
import pandas as pd
import polars as pl
import pytest
from decision_models import CHEAP, COSTLY, OPTIONS, Dictated, by_age, patients
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    MaxAbsScaler,
    OneHotEncoder,
    OrdinalEncoder,
    StandardScaler,
)

from sklearn_twostage import AcquisitionError, TwoStageClassifier, inspection
from sklearn_twostage.inspection import check_pipeline, defer, predict_on_demand

TABLE, Y = patients(120)
TABLE = 10 * TABLE + 3  # so that a value which skips the scaler is noticed
UNBOUGHT = TABLE.assign(blood=np.nan, scan=np.nan)


def fitted(*steps, table=TABLE, costly_features=(2, 3), **params):
    return make_pipeline(*steps, Dictated(costly_features=costly_features, **params)).fit(table, Y)


class Lab:
    """Sells rows of a table, and keeps the orders."""

    def __init__(self, stock):
        self.stock, self.orders = stock, []

    def __call__(self, rows):
        self.orders.append(rows.tolist())
        return self.stock.iloc[rows] if hasattr(self.stock, "iloc") else self.stock[rows]


class Sampler(BaseEstimator):
    def fit_resample(self, X, y):
        return X, y


def test_defer_through_every_nesting():
    plain = fitted(StandardScaler())
    expected = plain[-1].defer(plain[0].transform(TABLE))
    assert 0 < expected.mean() < 1
    inner = GridSearchCV(make_pipeline("passthrough", plain[-1]), {}, cv=2)
    search = GridSearchCV(make_pipeline(StandardScaler(), None, inner), {}, cv=2).fit(TABLE, Y)
    sampled = Pipeline([("sampler", Sampler()), *plain.steps])
    for estimator in (plain, search, FrozenEstimator(search), sampled):
        np.testing.assert_array_equal(defer(estimator, UNBOUGHT), expected)
        np.testing.assert_array_equal(defer(estimator, TABLE[CHEAP]), expected)


def test_defer_never_makes_up_a_cheap_column():
    with pytest.raises(ValueError, match="pulse"):
        defer(fitted(StandardScaler()), TABLE.drop(columns="pulse"))


def test_defer_refuses_what_holds_no_fitted_model():
    with pytest.raises(NotFittedError):
        defer(make_pipeline(StandardScaler(), Dictated()), TABLE)
    with pytest.raises(TypeError, match="ends in a LogisticRegression"):
        defer(LogisticRegression().fit(TABLE, Y), TABLE)
    with pytest.raises(TypeError, match="ends in a DataFrame"):
        defer(TABLE, TABLE)
    search = GridSearchCV(Dictated(costly_features=COSTLY), {}, cv=2, refit=False).fit(TABLE, Y)
    with pytest.raises(ValueError, match="refit=True"):
        defer(search, TABLE)


def polars(frame):
    return pl.DataFrame(frame.to_dict("list"))


@pytest.mark.parametrize(
    ("whole", "unbought", "stock"),
    [
        (TABLE, UNBOUGHT, TABLE[COSTLY]),
        (TABLE, TABLE[CHEAP], TABLE[COSTLY[::-1]]),
        (TABLE, TABLE.assign(blood=None, scan=0), TABLE[COSTLY].to_numpy()),
        (TABLE, UNBOUGHT, polars(TABLE[COSTLY])),
        (TABLE, UNBOUGHT, sparse.csr_array(TABLE[COSTLY])),
        (polars(TABLE), polars(TABLE[CHEAP]), polars(TABLE[COSTLY])),
        (polars(TABLE), polars(UNBOUGHT), TABLE[COSTLY]),
        (TABLE.to_numpy(), UNBOUGHT.to_numpy().tolist(), TABLE[COSTLY]),
        (sparse.csr_array(TABLE), sparse.csr_array(UNBOUGHT.fillna(0)), TABLE[COSTLY].to_numpy()),
    ],
)
def test_buying_gives_the_predictions_of_the_whole_table(whole, unbought, stock):
    pipeline, lab = fitted(MaxAbsScaler(), table=whole, c=0.2), Lab(stock)
    before = repr(unbought)
    proba = predict_on_demand(pipeline, unbought, lab, method="predict_proba")
    np.testing.assert_allclose(proba, pipeline.predict_proba(whole))
    assert lab.orders == [np.flatnonzero(defer(pipeline, whole)).tolist()]
    assert 0 < len(lab.orders[0]) < len(Y)
    assert repr(unbought) == before
    check_pipeline(pipeline, whole)


@pytest.mark.parametrize("convert", [pd.DataFrame, polars])
@pytest.mark.parametrize("kind", ["str", "category", "Int64"])
def test_bought_columns_keep_their_type(convert, kind):
    table = TABLE.assign(scan=(TABLE.scan > 3).astype(int).astype(kind))
    if kind != "Int64":
        table["scan"] = table.scan.map(lambda cell: f"grade {cell}").astype(kind)
    table = convert(table.set_axis([0] * len(table)))
    model = Dictated(costly_features="scan").fit(table, Y)
    cheap = table[[*CHEAP, "blood"]]
    for stock in (table["scan"], table["scan"].to_numpy()):
        bought = predict_on_demand(model, cheap, Lab(stock), method="decision_function")
        np.testing.assert_allclose(bought, model.decision_function(table))


def test_columns_are_traced_through_a_column_transformer():
    mover = make_column_transformer((StandardScaler(), ["scan", "blood"]), remainder="passthrough")
    pipeline = fitted(mover, costly_features=[0, 1])
    predicted = predict_on_demand(pipeline, UNBOUGHT, Lab(TABLE[["scan", "blood"]].to_numpy()))
    np.testing.assert_array_equal(predicted, pipeline.predict(TABLE))
    check_pipeline(pipeline, TABLE[TABLE.columns[::-1]])


@pytest.mark.parametrize("steps", [[], [StandardScaler()]])
@pytest.mark.parametrize("named", [None, COSTLY])
def test_an_array_is_read_in_the_order_of_costly_features(steps, named):
    pipeline = fitted(*steps, costly_features=[3, 2])
    lab = Lab(TABLE[named or COSTLY[::-1]].to_numpy())
    proba = predict_on_demand(
        pipeline, UNBOUGHT, lab, costly_features=named, method="predict_proba"
    )
    np.testing.assert_allclose(proba, pipeline.predict_proba(TABLE))


def test_columns_are_traced_through_a_function_that_keeps_their_names():
    pipeline = fitted(FunctionTransformer(lambda table: table / 10), costly_features=COSTLY)
    predicted = predict_on_demand(pipeline, UNBOUGHT, Lab(TABLE[COSTLY]))
    np.testing.assert_array_equal(predicted, pipeline.predict(TABLE))


def test_renamed_columns_must_be_named():
    pipeline = fitted(FunctionTransformer(lambda table: table.to_numpy() / 10))
    with pytest.raises(ValueError, match="Name them with costly_features"):
        predict_on_demand(pipeline, UNBOUGHT, Lab(TABLE[COSTLY]))
    predicted = predict_on_demand(pipeline, UNBOUGHT, Lab(TABLE[COSTLY]), costly_features=COSTLY)
    np.testing.assert_array_equal(predicted, pipeline.predict(TABLE))


def test_each_option_is_bought_for_its_own_rows():
    pipeline = fitted(
        StandardScaler().set_output(transform="pandas"), costly_features=OPTIONS, gain=by_age
    )
    labs = {option: Lab(TABLE[option]) for option in OPTIONS}
    predicted = predict_on_demand(pipeline, TABLE[CHEAP], labs)
    np.testing.assert_array_equal(predicted, pipeline.predict(TABLE))
    routes = pipeline[-1].route(pipeline[0].transform(TABLE))
    for route, lab in enumerate(labs.values(), start=1):
        assert lab.orders == [np.flatnonzero(routes == route).tolist()]
    check_pipeline(pipeline, TABLE, costly_features=OPTIONS)
    with pytest.raises(ValueError, match="a function for each of"):
        predict_on_demand(pipeline, UNBOUGHT, labs["scan"])
    with pytest.raises(ValueError, match="a dict with the keys"):
        check_pipeline(pipeline, TABLE, costly_features=COSTLY)


def test_nothing_is_ordered_if_nothing_is_deferred():
    lab = Lab(TABLE[COSTLY])
    assert len(predict_on_demand(fitted(StandardScaler(), c=0.9), UNBOUGHT, lab)) == len(Y)
    assert lab.orders == []


def test_a_separate_z_skips_the_steps():
    X, Z = TABLE[CHEAP], TABLE[COSTLY]
    pipeline = make_pipeline(StandardScaler(), Dictated()).fit(X, Y, dictated__Z=Z)
    np.testing.assert_array_equal(predict_on_demand(pipeline, X, Lab(Z)), pipeline.predict(X, Z=Z))
    check_pipeline(pipeline, X)
    with pytest.raises(ValueError, match="Set costly_features on the model"):
        check_pipeline(pipeline, X, costly_features=["age"])


@pytest.mark.parametrize("convert", [pd.DataFrame, polars])
def test_a_purchase_that_never_came(convert):
    table, nothing = convert(TABLE), Lab(np.full((len(Y), 2), np.nan))
    imputing = fitted(SimpleImputer(), table=table)
    for pipeline in fitted(StandardScaler(), table=table), imputing:
        with pytest.warns(UserWarning, match="came back empty"):
            proba = predict_on_demand(pipeline, table, nothing, method="predict_proba")
        np.testing.assert_allclose(proba, pipeline[-1].stage_proba(pipeline[:-1].transform(table)))
    predicted = predict_on_demand(imputing, convert(UNBOUGHT), Lab(TABLE[COSTLY]))
    np.testing.assert_array_equal(predicted, imputing.predict(table))


@pytest.mark.parametrize(
    ("X", "buy", "error", "message"),
    [
        (UNBOUGHT, TABLE[COSTLY], TypeError, "buy must be a function"),
        (UNBOUGHT, lambda rows: TABLE[COSTLY], AcquisitionError, "one row for each position"),
        (
            UNBOUGHT,
            Lab(TABLE[CHEAP]),
            AcquisitionError,
            r"must have the columns \[.blood., .scan.\]",
        ),
        (TABLE[["age"]], Lab(TABLE[COSTLY]), ValueError, r"lacks the cheap columns \['pulse'\]"),
        (TABLE[CHEAP].to_numpy(), Lab(TABLE[COSTLY]), ValueError, "the whole raw table"),
    ],
)
def test_bad_purchases(X, buy, error, message):
    with pytest.raises(error, match=message):
        predict_on_demand(fitted(StandardScaler()), X, buy)


def test_check_names_the_step_that_hides_gaps():
    with pytest.raises(ValueError, match=r"^The step 'simpleimputer' hides.*second_stage\.$"):
        check_pipeline(fitted(StandardScaler(), SimpleImputer(), MaxAbsScaler()), TABLE)
    table = sparse.csr_array(TABLE)
    with pytest.raises(ValueError, match="'simpleimputer' hides"):
        check_pipeline(fitted(SimpleImputer(), table=table), table)


@pytest.mark.parametrize(("unknown", "fault"), [("ignore", "hides cells"), ("error", "fails on")])
def test_check_finds_an_encoder_of_costly_columns(unknown, fault):
    table = TABLE[CHEAP].assign(scan=np.where(TABLE.scan > 3, "dark", "clear"))
    encoder = OneHotEncoder(handle_unknown=unknown, sparse_output=False)
    encode = make_column_transformer((encoder, ["scan"]), remainder="passthrough")
    with pytest.raises(ValueError, match=f"'columntransformer' {fault}"):
        check_pipeline(
            fitted(encode, table=table, costly_features=[0, 1]), table, costly_features="scan"
        )


def test_check_passes_text_columns_and_an_imputer_of_cheap_columns():
    table = TABLE.assign(age=np.where(TABLE.age > 3, "old", "young"), scan=["a", "b", None] * 40)
    impute = make_column_transformer((SimpleImputer(), ["pulse"]), remainder="passthrough")
    assert check_pipeline(fitted(impute.set_output(transform="pandas"), table=table), table) is None


@pytest.mark.parametrize(
    ("step", "leaked"),
    [
        (PCA(), r"\[0, 1\]"),
        (FunctionTransformer(lambda t: t.assign(pulse=t.pulse / t.scan)), r"\['pulse'\]"),
        (FunctionTransformer(lambda t: t.assign(age=t.scan.isna())), r"\['age'\]"),
        (FunctionTransformer(lambda t: t[["scan", "age", "pulse", "blood"]]), r"\['scan'\]"),
        (KNNImputer(), r"\[0\]"),
    ],
)
def test_check_finds_leaks(step, leaked):
    table = TABLE.assign(age=TABLE.age.where(TABLE.pulse > 0)) if "KNN" in repr(step) else TABLE
    with pytest.raises(
        ValueError, match=f"leaks costly features: the model's cheap columns {leaked}"
    ):
        check_pipeline(fitted(step, table=table), table, costly_features=COSTLY)


def test_check_finds_a_leak_between_options():
    mix = FunctionTransformer(lambda table: table.assign(blood=table.blood + table.scan))
    with pytest.raises(ValueError, match=r"option 'blood' \['blood'\] change with \['scan'\]"):
        check_pipeline(fitted(mix, costly_features=OPTIONS), TABLE)


def test_buying_notices_a_leak():
    mix = FunctionTransformer(lambda table: table.assign(pulse=table.pulse + table.scan.fillna(0)))
    with pytest.raises(ValueError, match="routes changed"):
        predict_on_demand(fitted(mix, costly_features=COSTLY), UNBOUGHT, Lab(TABLE[COSTLY]))


def test_check_needs_bought_rows():
    with pytest.raises(ValueError, match="missing in every row of X"):
        check_pipeline(fitted(StandardScaler()), UNBOUGHT)


@pytest.mark.parametrize("library", [pd, pl])
def test_an_encoder_of_costly_text_gets_its_gaps_as_text(library):
    columns = {name: TABLE[name].to_numpy() for name in TABLE}
    table = library.DataFrame(columns | {"scan": np.where(TABLE.scan > 3, "dark", "clear")})
    encoder = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=np.nan)
    step = make_column_transformer(("passthrough", [0, 1, 2]), (encoder, ["scan"]))
    pipeline = fitted(step, table=table)
    np.testing.assert_array_equal(defer(pipeline, table[CHEAP]), defer(pipeline, table))


@pytest.mark.parametrize("columns", [["a"], ["a", "b"]])
def test_an_empty_batch_passes_a_pipeline(columns):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 2)), columns=["a", "b"])
    model = TwoStageClassifier(costly_features=[1], kernel="linear")
    pipeline = make_pipeline(StandardScaler(), model).fit(table, table.b > 0)
    done = inspection.acquire(pipeline, table[columns][:0], pytest.fail)
    assert (done.finished, done.predictions.shape, done.table.shape) == (True, (0,), (0, 2))
