"""The risk of a model that buys: what its errors cost, plus what it spends."""

from .._state import publish as _publish
from ._estimate import estimate_risk
from ._risk import two_stage_risk
from ._scorer import make_risk_scorer

__all__ = ["estimate_risk", "make_risk_scorer", "two_stage_risk"]

_publish(__name__, [make_risk_scorer])
