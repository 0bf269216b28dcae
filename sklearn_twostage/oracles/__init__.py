"""Tasks whose optimum is known, to measure a model without sampling noise."""

from ._bound import excess_risk_bound
from ._finite import FiniteTask
from ._gaussian import GaussianTask
from ._multi_stage import MultiStageTask
from ._report import RiskReport
from ._slanted import SlantedSigmoidTask

__all__ = [
    "FiniteTask",
    "GaussianTask",
    "MultiStageTask",
    "RiskReport",
    "SlantedSigmoidTask",
    "excess_risk_bound",
]
