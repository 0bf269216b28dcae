"""Two-stage classifiers that buy costly features only where they pay."""

from ._data.warn import TwoStageWarning
from ._estimators.budget import BudgetedDeferral
from ._estimators.classifier import TwoStageClassifier
from ._estimators.classifier_cv import TwoStageClassifierCV
from ._estimators.guaranteed_loss import GuaranteedLoss
from ._estimators.model_router import ModelRouter
from ._estimators.multi_stage import MultiStageClassifier
from ._estimators.path import cost_path
from ._estimators.recall import GuaranteedRecall
from ._estimators.regressors import MultiStageRegressor, TwoStageRegressor
from ._estimators.scorecard import MultiStageScorecard
from ._policy.acquisition import Acquisition, AcquisitionError
from ._policy.errors import GroupUnavailable, MissingCostlyFeaturesError
from ._quantizers import OptimalQuantizer, QuantizedClassifier, SurrogateDivergence
from ._state import publish as _publish
from ._storage import format_1 as _format_1  # noqa: F401

__version__ = "0.3.0"

__all__ = [
    "Acquisition",
    "AcquisitionError",
    "BudgetedDeferral",
    "GroupUnavailable",
    "GuaranteedLoss",
    "GuaranteedRecall",
    "MissingCostlyFeaturesError",
    "ModelRouter",
    "MultiStageClassifier",
    "MultiStageRegressor",
    "MultiStageScorecard",
    "OptimalQuantizer",
    "QuantizedClassifier",
    "SurrogateDivergence",
    "TwoStageClassifier",
    "TwoStageClassifierCV",
    "TwoStageRegressor",
    "TwoStageWarning",
    "cost_path",
]

_publish(__name__, map(globals().get, __all__))
