"""Use and judge a fitted two-stage model: pipelines, reports and plots."""

from ._compare import compare_policies
from ._cost_curve import CostCurveDisplay
from ._deferral_curve import DeferralCurveDisplay
from ._pipelines import check_pipeline, predict_on_demand
from ._report import PolicyReport
from ._routing import RoutingDisplay
from ._unwrap import acquire, defer, next_purchase

__all__ = [
    "CostCurveDisplay",
    "DeferralCurveDisplay",
    "PolicyReport",
    "RoutingDisplay",
    "acquire",
    "check_pipeline",
    "compare_policies",
    "defer",
    "next_purchase",
    "predict_on_demand",
]
