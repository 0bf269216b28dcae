"""An imputer or encoder before the model must not make up results that were never bought."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

from sklearn_twostage import (
    BudgetedDeferral,
    MissingCostlyFeaturesError,
    MultiStageClassifier,
    TwoStageClassifier,
    TwoStageClassifierCV,
    inspection,
)
from sklearn_twostage.baselines import ConfidenceCascade

RNG = np.random.default_rng(0)
Y = RNG.integers(2, size=600)
FULL = pd.DataFrame({"x": Y + RNG.normal(size=600), "z": 3 * Y + RNG.normal(size=600)})
LOG = FULL.assign(z=FULL.z.mask(RNG.random(600) < 0.5))


def imputer():
    return SimpleImputer().set_output(transform="pandas")


def two_stage(costly="z"):
    stages = {"first_stage": LogisticRegression(), "second_stage": LogisticRegression()}
    return TwoStageClassifier(0.02, costly_features=[costly], **stages, random_state=0)


def sequence():
    stage = LogisticRegression()
    return MultiStageClassifier(0.02, costly_features=["z"], stage=stage, random_state=0)


def budget():
    return BudgetedDeferral(two_stage(), 0.5, random_state=0)


def tuned():
    return TwoStageClassifierCV(
        [0.02, 0.05], price=0.02, costly_features=["z"], kernel="linear", cv=2, random_state=0
    )


def cascade():
    stages = {"first_stage": LogisticRegression(), "second_stage": LogisticRegression()}
    return ConfidenceCascade(c=0.02, costly_features=["z"], **stages, random_state=0)


@pytest.mark.parametrize("make", [two_stage, sequence, budget, tuned, cascade])
@pytest.mark.parametrize("nested", [False, True])
def test_an_imputer_changes_nothing_where_only_results_are_missing(make, nested):
    pipeline = make_pipeline(imputer(), make_pipeline(make()) if nested else make()).fit(LOG, Y)
    assert_allclose(pipeline.predict_proba(FULL), make().fit(LOG, Y).predict_proba(FULL))
    with pytest.raises(MissingCostlyFeaturesError):
        pipeline.predict(LOG)
    assert LOG.z.isna().any()


def test_on_arrays_and_inside_a_wrapper():
    log, full = LOG.to_numpy(), FULL.to_numpy()
    pipeline = make_pipeline(SimpleImputer(), StandardScaler(), two_stage(1))
    wrapped = BudgetedDeferral(pipeline, 1.0, random_state=0).fit(log, Y)
    assert (wrapped.predict(full) != Y).mean() < 0.08
    with pytest.raises(MissingCostlyFeaturesError):
        wrapped.predict(log)


def test_an_encoder_does_not_make_a_category_of_an_unbought_result():
    full = FULL.assign(z=np.where(FULL.z > 1.5, "high", "low"))
    encoder = make_column_transformer(
        (
            OneHotEncoder(
                sparse_output=False, categories=[["high", "low"]], handle_unknown="ignore"
            ),
            ["z"],
        ),
        remainder="passthrough",
        verbose_feature_names_out=False,
    ).set_output(transform="pandas")
    model = two_stage().set_params(costly_features=["z_high", "z_low"])
    pipeline = make_pipeline(encoder, model).fit(full, Y)
    with pytest.raises(MissingCostlyFeaturesError):
        pipeline.predict(full.assign(z=full.z.mask(LOG.z.isna())))


def test_serving_still_orders_what_the_imputer_would_fill():
    pipeline = make_pipeline(imputer(), sequence()).fit(LOG, Y)
    done = inspection.acquire(pipeline, LOG, lambda group, rows: FULL.z.iloc[rows])
    assert done.bought.any()
    assert LOG.z[done.bought[:, 0]].isna().all()


def test_a_search_after_the_imputer_is_refused():
    search = GridSearchCV(two_stage(), {"cv": [2]}, cv=2, error_score="raise")
    with pytest.raises(ValueError, match="fill in the costly columns"):
        make_pipeline(imputer(), search).fit(LOG, Y)


def test_lists_of_rows_are_tables_too():
    pipeline = make_pipeline(SimpleImputer(), two_stage(1)).fit(FULL.to_numpy(), Y)
    with pytest.raises(MissingCostlyFeaturesError):
        pipeline.predict(LOG.to_numpy().tolist())


@pytest.mark.parametrize("form", [pd.DataFrame, np.asarray])
def test_a_step_that_gives_no_names_is_seen_through(form):
    pipeline = make_pipeline(FunctionTransformer(np.nan_to_num), two_stage(1)).fit(form(LOG), Y)
    assert_allclose(pipeline.predict_proba(form(FULL)), two_stage().fit(LOG, Y).predict_proba(FULL))
    with pytest.raises(MissingCostlyFeaturesError):
        pipeline.predict(form(LOG))


def test_a_gap_in_a_cheap_column_that_a_step_moves_is_no_missing_result():
    swap = FunctionTransformer(lambda table: np.nan_to_num(table)[:, ::-1])
    pipeline = make_pipeline(swap, two_stage(1)).fit(FULL[["z", "x"]].to_numpy(), Y)
    assert_allclose(pipeline.predict_proba([[3, np.nan]]), pipeline.predict_proba([[3, 0]]))


@pytest.mark.parametrize("make", [two_stage, sequence, budget])
def test_an_indicator_of_what_was_bought_is_no_cheap_column(make):
    marking = imputer().set_params(add_indicator=True)
    with pytest.raises(ValueError, match=r"\['missingindicator_z'\] mark the gaps of costly"):
        make_pipeline(marking, make()).fit(LOG, Y)
    make_pipeline(marking, make()).fit(FULL.assign(x=FULL.x.mask(LOG.z.isna())), Y)


def test_an_indicator_among_the_costly_columns_is_no_result():
    model = two_stage().set_params(costly_features=["z", "missingindicator_z"])
    pipeline = make_pipeline(imputer().set_params(add_indicator=True), model).fit(LOG, Y)
    with pytest.raises(MissingCostlyFeaturesError):
        pipeline.predict(LOG)
