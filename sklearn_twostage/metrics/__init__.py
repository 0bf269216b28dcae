"""The risk of a model that buys: what its errors cost, plus what it spends."""

from ._estimate import estimate_risk
from ._risk import two_stage_risk
from ._scorer import _RiskScorer as _RiskScorer  # stored searches look for it here
from ._scorer import make_risk_scorer

__all__ = ["estimate_risk", "make_risk_scorer", "two_stage_risk"]
