"""scikit-learn's own checks.

They fit each estimator about a hundred times, so the estimators take two folds and few kernel
components. That runs the same code as the defaults.
"""

import pytest
from sklearn.base import clone
from sklearn.datasets import make_blobs
from sklearn.utils.estimator_checks import parametrize_with_checks

from sklearn_twostage import TwoStageClassifier, TwoStageClassifierCV

SMALL = {"cv": 2, "n_components": 20, "max_rounds": 1}
ONE_TABLE = {"costly_features": [-1], "on_missing": "first_stage", **SMALL}
PAPER = {"router": "surrogate", "alpha": 0.01}

WITHOUT_Z = [
    TwoStageClassifier(kernel="linear", **SMALL),
    TwoStageClassifier(kernel="rbf", **PAPER, **SMALL),
]
WITH_Z = [
    TwoStageClassifier(kernel="linear", **ONE_TABLE),
    TwoStageClassifier(kernel="linear", **PAPER, **ONE_TABLE),
    TwoStageClassifier(kernel="rbf", router="surrogate", **ONE_TABLE),
    TwoStageClassifier(kernel="rbf", **ONE_TABLE),
    TwoStageClassifier(kernel="auto", **ONE_TABLE),
    TwoStageClassifierCV([0.05], price=0.05, kernel="linear", **PAPER, **ONE_TABLE),
]

pytestmark = pytest.mark.filterwarnings("ignore:No costly features were given")


def expected_failures(estimator):
    """test_gain_router.py tests instead that rows of weight zero change nothing."""
    if estimator.kernel != "auto":
        return {}
    reason = "The default's learners depend on the number of rows, as boosted trees do."
    return {
        f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in ("dense", "sparse")
    }


@parametrize_with_checks(WITHOUT_Z + WITH_Z, expected_failed_checks=expected_failures)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("estimator", WITH_Z, ids=repr)
def test_the_checks_reach_the_router_in_the_one_table_form(estimator):
    X, y = make_blobs(n_samples=100, random_state=0)  # as in check_classifiers_train
    assert clone(estimator).set_params(random_state=0).fit(X, y).defer(X).any()


@pytest.mark.parametrize("estimator", WITHOUT_Z, ids=repr)
def test_without_z_fit_warns_and_nothing_is_deferred(estimator):
    X, y = make_blobs(n_samples=100, random_state=0)
    with pytest.warns(UserWarning, match="No costly features"):
        fitted = clone(estimator).set_params(random_state=0).fit(X, y)
    assert not fitted.defer(X).any()
    assert fitted.score(X, y) > 0.83
