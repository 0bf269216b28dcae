import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

from sklearn_twostage import TwoStageClassifier, TwoStageClassifierCV

ONE_TABLE = {"costly_features": [-1], "on_missing": "first_stage"}

pytestmark = pytest.mark.filterwarnings("ignore:No costly features were given")


@parametrize_with_checks(
    [
        *(TwoStageClassifier(kernel=kernel) for kernel in ("linear", "rbf")),
        *(TwoStageClassifier(kernel=kernel, **ONE_TABLE) for kernel in ("linear", "rbf", "auto")),
        TwoStageClassifier(kernel="rbf", router="surrogate", alpha=0.01, **ONE_TABLE),
        TwoStageClassifierCV(
            [0.02, 0.1], price=0.05, kernel="linear", router="surrogate", alpha=0.01, **ONE_TABLE
        ),
    ]
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)
