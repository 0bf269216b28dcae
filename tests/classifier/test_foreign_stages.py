"""Users' own stages: whatever works in a StackingClassifier, and ``stages_``."""

import joblib
import numpy as np
import pandas as pd
import pytest
from classifier_tasks import assert_same_model, one_table, three_classes
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import AdaBoostClassifier, StackingClassifier, VotingClassifier
from sklearn.exceptions import NotFittedError
from sklearn.feature_selection import RFECV
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import f1_score, make_scorer
from sklearn.model_selection import (
    FixedThresholdClassifier,
    GridSearchCV,
    GroupKFold,
    KFold,
    TunedThresholdClassifierCV,
)
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, TargetEncoder
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from sklearn_twostage import BudgetedDeferral, TwoStageClassifier, TwoStageClassifierCV
from sklearn_twostage._stages.user_estimators import seeded_clone
from sklearn_twostage.baselines import ConfidenceCascade, LearningToDefer

TABLE, Y = one_table(120)
WEIGHT = 1.0 + 3 * Y
SHARES = np.bincount(Y, WEIGHT) / WEIGHT.sum()


def model(stage, **params):
    settings = {"costly_features": [2], "cv": 2, "random_state": 0, **params}
    return TwoStageClassifier(first_stage=GaussianNB(), second_stage=stage, **settings)


def scaled():
    return make_pipeline(StandardScaler(), GaussianNB())


class WantsCodes(GaussianNB):
    """Like XGBoost's classifier, takes only the labels 0, 1, 2..."""

    def fit(self, X, y, sample_weight=None):
        if np.unique(y).tolist() != list(range(len(np.unique(y)))):
            raise ValueError("Invalid classes")
        return super().fit(X, y, sample_weight)


def test_a_stage_that_wants_codes_gets_them_even_where_a_class_is_absent():
    X, Z, y = three_classes(150)
    Z[y == 1] = np.nan
    labels = np.array(["a", "b", "c"])[y]
    with pytest.warns(UserWarning, match="The log is silent on Z"):
        coded, plain = (
            model(stage, costly_features=None).fit(X, Z, labels)
            for stage in (WantsCodes(), GaussianNB())
        )
    assert coded.stages_[1].classes_.tolist() == [0, 1]
    assert_same_model(coded, plain, X, np.nan_to_num(Z))


def test_a_stage_sees_the_labels_that_its_settings_name_and_keeps_its_own_error():
    labels = np.array(["no", "yes"])[Y]
    stage = DecisionTreeClassifier(class_weight={"no": 1, "yes": 3})
    assert model(stage).fit(TABLE, labels).stages_[1].classes_.tolist() == ["no", "yes"]
    with pytest.raises(ValueError, match="'yes'"):
        model(stage.set_params(class_weight={"no": 1, "Yes": 3})).fit(TABLE, labels)


@pytest.mark.parametrize(
    ("stage", "member"),
    [
        (
            VotingClassifier([("a", GaussianNB()), ("b", AdaBoostClassifier(n_estimators=1))]),
            lambda fitted: fitted.estimators_[0],
        ),
        (VotingClassifier([("a", scaled())], voting="soft"), lambda f: f.estimators_[0][-1]),
        (StackingClassifier([("a", GaussianNB())], cv=2), lambda f: f.estimators_[0]),
        (StackingClassifier([("a", scaled())], cv=2), lambda f: f.estimators_[0][-1]),
        (FixedThresholdClassifier(scaled()), lambda f: f.estimator_[-1]),
        (TunedThresholdClassifierCV(GaussianNB(), cv=2, thresholds=3), lambda f: f.estimator_),
    ],
    ids=["voting", "voting pipelines", "stacking", "stacking pipelines", "fixed", "tuned"],
)
def test_weights_reach_the_classifier_inside_a_wrapper(stage, member):
    fitted = model(stage).fit(TABLE, Y, sample_weight=WEIGHT)
    assert_allclose(member(fitted.stages_[1]).class_prior_, SHARES)


def test_a_member_that_takes_no_weights_is_warned_of():
    stage = VotingClassifier([("a", GaussianNB()), ("b", KNeighborsClassifier())])
    with pytest.warns(UserWarning, match="VotingClassifier takes no sample_weight"):
        model(stage).fit(TABLE, Y, sample_weight=WEIGHT)


def test_a_sampler_inside_a_stage_resamples_and_the_weights_are_warned_of():
    imblearn = pytest.importorskip("imblearn")
    sampler = imblearn.under_sampling.RandomUnderSampler()
    stage = imblearn.pipeline.make_pipeline(sampler, GaussianNB())
    with pytest.warns(UserWarning, match="takes no sample_weight.*sampler"):
        fitted = model(stage).fit(TABLE, TABLE[:, 2] > 0.5, sample_weight=WEIGHT)
    assert_allclose(fitted.stages_[1][-1].class_prior_, 0.5)


@pytest.mark.parametrize("weight", [None, WEIGHT], ids=["plain", "weighted"])
@pytest.mark.parametrize(
    "stage",
    [
        make_pipeline(StandardScaler(), GridSearchCV(GaussianNB(), {}, cv=GroupKFold(2))),
        CalibratedClassifierCV(GaussianNB(), cv=GroupKFold(2)),
    ],
    ids=["search", "calibration"],
)
def test_groups_reach_a_stage_that_splits_by_them(stage, weight):
    fitted = model(stage).fit(TABLE, Y, groups=np.arange(120) // 10, sample_weight=weight)
    assert np.mean(fitted.stages_[1].predict(TABLE) == Y) > 0.7


def searched(classifier, **params):
    return GridSearchCV(classifier, {}, cv=GroupKFold(2), **params)


ADA_BOOST, F1 = AdaBoostClassifier(n_estimators=2), make_scorer(f1_score)


@pytest.mark.parametrize("weight", [None, WEIGHT], ids=["plain", "weighted"])
@pytest.mark.parametrize(
    "stage",
    [
        searched(ADA_BOOST),
        make_pipeline(StandardScaler(), searched(ADA_BOOST)),
        searched(GaussianNB(), scoring=F1),
        VotingClassifier([("a", searched(GaussianNB(), scoring={"f1": F1}, refit="f1"))]),
    ],
    ids=["no routing", "in a pipeline", "own scorer", "routed scorer"],
)
def test_groups_need_no_more_routing_than_in_scikit_learn(stage, weight):
    fitted = model(stage).fit(TABLE, Y, groups=np.arange(120) // 10, sample_weight=weight)
    assert np.mean(fitted.stages_[1].predict(TABLE) == Y) > 0.6


def test_groups_reach_a_selector_whose_estimator_has_no_routing():
    # With weights for the last step, scikit-learn 1.10 itself refuses this pipeline.
    stage = make_pipeline(RFECV(ADA_BOOST, cv=GroupKFold(2)), GaussianNB())
    fitted = model(stage).fit(TABLE, Y, groups=np.arange(120) // 10)
    assert np.mean(fitted.stages_[1].predict(TABLE) == Y) > 0.6


def test_weights_that_only_routing_could_bring_to_adaboost_are_warned_of():
    stage = VotingClassifier([("a", scaled()), ("b", ADA_BOOST)])
    with pytest.warns(UserWarning, match="takes no sample_weight"):
        model(stage).fit(TABLE, Y, sample_weight=WEIGHT)


def test_a_seeded_target_encoder_keeps_its_folds_stratified():
    table, y = np.zeros((100, 1)), np.arange(100) < 10
    stage = seeded_clone(make_pipeline(TargetEncoder(), GaussianNB()), 0)
    assert_allclose(stage[0].fit_transform(table, y), 0.1)


@pytest.mark.parametrize("n_classes", [3, 4])
def test_an_svc_that_scores_pairs_answers_like_one_that_scores_classes(n_classes):
    y = np.digitize(TABLE[:, 0] + TABLE[:, 2], np.linspace(-1, 1, n_classes - 1))
    pairs, classes = (
        model(GridSearchCV(make_pipeline(SVC(decision_function_shape=shape)), {}, cv=2)).fit(
            TABLE, y
        )
        for shape in ("ovo", "ovr")
    )
    assert_same_model(pairs, classes, TABLE)


class WantsCategories(GaussianNB):
    """Like LightGBM's classifier, reads the codes of categorical columns."""

    def fit(self, X, y):
        return super().fit(X.assign(z=X.z.cat.codes), y)

    def predict_proba(self, X):
        return super().predict_proba(X.assign(z=X.z.cat.codes))


def test_plain_values_become_the_categories_that_they_were_in_fit():
    values = np.where(TABLE[:, 2] > 0, 3, 7)
    X, Z = pd.DataFrame({"x": TABLE[:, 0]}), pd.DataFrame({"z": pd.Categorical(values, [7, 3])})
    fitted = model(WantsCategories(), costly_features=None).fit(X, Z, Y)
    expected = fitted.stage_proba(X, Z, option=1)
    assert_array_equal(fitted.stage_proba(X, 1.0 * values, option=1), expected)
    with_new_level = fitted.stage_proba(X, np.r_[5, values[1:]], option=1)
    assert_array_equal(with_new_level[1:], expected[1:])


@pytest.mark.parametrize(
    "stage",
    [
        make_pipeline(TargetEncoder(cv=2), GaussianNB()),
        CalibratedClassifierCV(GaussianNB(), cv=KFold(2, shuffle=True)),
    ],
    ids=["target encoder", "splitter"],
)
def test_random_state_also_seeds_the_folds_inside_a_stage(stage):
    table = TABLE.round()
    assert_same_model(model(stage).fit(table, Y), model(stage).fit(table, Y), table, atol=0)


def test_a_stage_that_buys_is_refused_however_it_is_wrapped():
    inner = model(GaussianNB())
    for stage in inner, make_pipeline(StandardScaler(), FrozenEstimator(inner)):
        with pytest.raises(TypeError, match=r"TwoStageClassifier.*MultiStageClassifier"):
            model(stage).fit(TABLE, Y)


@pytest.mark.parametrize(
    "estimator",
    [
        model(GaussianNB()),
        model(GaussianNB(), router="surrogate", max_rounds=0),
        TwoStageClassifierCV(
            [0.1], price=0.1, costly_features=[2], second_stage=GaussianNB(), cv=2
        ),
        BudgetedDeferral(model(GaussianNB(), c=0.01), 0.1, cv=2, random_state=0),
        ConfidenceCascade(costly_features=[2], second_stage=GaussianNB()),
        LearningToDefer(costly_features=[2], second_stage=GaussianNB()),
    ],
    ids=["default", "paper", "search", "budget", "cascade", "defer"],
)
def test_stages_holds_the_users_classifier_fitted_on_all_rows(estimator):
    with pytest.raises(NotFittedError):
        _ = estimator.stages_
    _, second = estimator.fit(TABLE, Y).stages_
    assert_allclose(second.theta_, GaussianNB().fit(TABLE, Y).theta_)


def test_stages_holds_a_transformer_and_none_for_an_option_never_bought():
    Z = {"seen": TABLE[:, 2:], "never": np.full((120, 1), np.nan)}
    with pytest.warns(UserWarning, match="never"):
        fitted = model(StandardScaler(), costly_features=None, kernel="linear").fit(
            TABLE[:, :2], Z, Y
        )
    assert_allclose(fitted.stages_[1].mean_, TABLE.mean(axis=0))
    assert fitted.stages_[2] is None


def test_the_multiprocessing_backend_gives_the_same_model():
    with joblib.parallel_config("multiprocessing"):
        fitted = model(GaussianNB()).fit(TABLE, Y)
    assert_same_model(fitted, model(GaussianNB()).fit(TABLE, Y), TABLE)
