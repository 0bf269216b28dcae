"""Two-stage classifiers that buy costly features only where they pay."""

from ._budget import BudgetedDeferral
from ._classifier import TwoStageClassifier
from ._path import TwoStageClassifierCV, cost_path
from ._predictor import MissingCostlyFeaturesError
from ._quantizers import OptimalQuantizer, QuantizedClassifier, SurrogateDivergence

__version__ = "0.1.0"

__all__ = [
    "BudgetedDeferral",
    "MissingCostlyFeaturesError",
    "OptimalQuantizer",
    "QuantizedClassifier",
    "SurrogateDivergence",
    "TwoStageClassifier",
    "TwoStageClassifierCV",
    "cost_path",
]
