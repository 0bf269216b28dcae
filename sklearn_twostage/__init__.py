"""Two-stage classifiers that buy costly features only where they pay."""

from . import _legacy  # noqa: F401
from ._estimators.acquisition import Acquisition, AcquisitionError
from ._estimators.budget import BudgetedDeferral
from ._estimators.classifier import TwoStageClassifier
from ._estimators.missing import MissingCostlyFeaturesError
from ._estimators.model_router import ModelRouter
from ._estimators.multi_stage import MultiStageClassifier
from ._estimators.path import TwoStageClassifierCV, cost_path
from ._estimators.recall import GuaranteedRecall
from ._estimators.regressors import MultiStageRegressor, TwoStageRegressor
from ._quantizers import OptimalQuantizer, QuantizedClassifier, SurrogateDivergence

__version__ = "0.1.0"

__all__ = [
    "Acquisition",
    "AcquisitionError",
    "BudgetedDeferral",
    "GuaranteedRecall",
    "MissingCostlyFeaturesError",
    "ModelRouter",
    "MultiStageClassifier",
    "MultiStageRegressor",
    "OptimalQuantizer",
    "QuantizedClassifier",
    "SurrogateDivergence",
    "TwoStageClassifier",
    "TwoStageClassifierCV",
    "TwoStageRegressor",
    "cost_path",
]
