"""Use and judge a fitted model that buys: pipelines, reports and plots."""

from ._compare import compare_policies
from ._cost_curve import CostCurveDisplay
from ._deferral_curve import DeferralCurveDisplay
from ._explain import explain_purchases
from ._flow import PurchaseFlowDisplay
from ._group_values import group_values
from ._pipelines import check_pipeline, predict_on_demand
from ._report import PolicyReport
from ._routing import RoutingDisplay
from ._spend_curve import SpendCurveDisplay
from ._unwrap import acquire, defer, next_purchase

__all__ = [
    "CostCurveDisplay",
    "DeferralCurveDisplay",
    "PolicyReport",
    "PurchaseFlowDisplay",
    "RoutingDisplay",
    "SpendCurveDisplay",
    "acquire",
    "check_pipeline",
    "compare_policies",
    "defer",
    "explain_purchases",
    "group_values",
    "next_purchase",
    "predict_on_demand",
]
