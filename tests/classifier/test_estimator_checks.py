"""scikit-learn's own checks.

They fit an estimator about a hundred times, so each takes two folds and few kernel components,
which runs the same code as the defaults.
"""

import pytest
from sklearn.base import clone
from sklearn.datasets import make_blobs
from sklearn.utils.estimator_checks import estimator_checks_generator

from sklearn_twostage import TwoStageClassifier, TwoStageClassifierCV

SMALL = {"cv": 2, "n_components": 20, "max_rounds": 1}
ONE_TABLE = {"costly_features": [-1], "on_missing": "first_stage", **SMALL}
PAPER = {"router": "surrogate", "alpha": 0.01}
MODELS = {
    "default": TwoStageClassifier(**ONE_TABLE),
    "paper": TwoStageClassifier(kernel="rbf", **PAPER, **ONE_TABLE),
    "without Z": TwoStageClassifier(kernel="linear", **PAPER, **SMALL),
    "linear": TwoStageClassifier(kernel="linear", **ONE_TABLE),
    "rbf": TwoStageClassifier(kernel="rbf", **ONE_TABLE),
    "search": TwoStageClassifierCV(
        [0.05], price=0.05, kernel="linear", **PAPER, **ONE_TABLE | {"max_rounds": 0}
    ),
}
FORM_CHECKS = [
    "check_dtype_object",
    "check_estimator_sparse_array",
    "check_estimator_sparse_matrix",
]

# The default uses n_components only on the checks' smallest tables.
pytestmark = pytest.mark.filterwarnings("ignore:.*ignores n_components")


def is_needed(name, check):
    """Leave out what only repeats, for another model, a check of the layer that reads tables."""
    compares_weights = "sample_weight_equivalence" in check.func.__name__
    if name in ("linear", "rbf"):
        return compares_weights
    if name == "default" and compares_weights:
        # Its learners depend on the number of rows, as boosted trees do. test_gain_router.py
        # tests instead that rows of weight zero change nothing.
        return False
    tries_forms = check.keywords.get("readonly_memmap") or check.func.__name__ in FORM_CHECKS
    return name == "paper" or not tries_forms


@pytest.mark.filterwarnings("ignore:No costly features were given")
@pytest.mark.parametrize(
    ("estimator", "check"),
    [
        pytest.param(estimator, check, id=f"{name}-{check.func.__name__}")
        for name, model in MODELS.items()
        for estimator, check in estimator_checks_generator(model)
        if is_needed(name, check)
    ],
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("name", ["default", "paper", "search"])
def test_the_checks_reach_the_router_in_the_one_table_form(name):
    X, y = make_blobs(n_samples=100, random_state=0)  # as in check_classifiers_train
    assert clone(MODELS[name]).set_params(random_state=0).fit(X, y).defer(X).any()


@pytest.mark.parametrize("params", [SMALL, {"kernel": "rbf", **PAPER, **SMALL}], ids=str)
def test_without_z_fit_warns_and_nothing_is_deferred(params):
    X, y = make_blobs(n_samples=100, random_state=0)
    with pytest.warns(UserWarning, match="No costly features"):
        fitted = TwoStageClassifier(random_state=0, **params).fit(X, y)
    assert not fitted.defer(X).any()
    assert fitted.score(X, y) > 0.83
