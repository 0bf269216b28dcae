"""scikit-learn's own checks of the three estimators."""

import pytest
from sklearn.utils import estimator_checks
from sklearn.utils.estimator_checks import parametrize_with_checks

from sklearn_twostage import OptimalQuantizer, QuantizedClassifier, SurrogateDivergence

ESTIMATORS = [
    SurrogateDivergence(),
    OptimalQuantizer(),
    QuantizedClassifier(max_cells=9, n_restarts=0),
]


@parametrize_with_checks(ESTIMATORS)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
@pytest.mark.parametrize(
    "estimator",
    [
        SurrogateDivergence(),
        OptimalQuantizer(encode="onehot-dense"),
        QuantizedClassifier(max_cells=2, n_restarts=0),
    ],
    ids=repr,
)
@pytest.mark.parametrize(
    "check",
    [
        "check_dataframe_column_names_consistency",
        "check_get_feature_names_out_error",
        "check_transformer_get_feature_names_out",
        "check_transformer_get_feature_names_out_pandas",
        "check_set_output_transform_pandas",
        "check_set_output_transform_polars",
        "check_global_output_transform_pandas",
    ],
)
def test_feature_name_checks(estimator, check):
    getattr(estimator_checks, check)(type(estimator).__name__, estimator)
