"""Use and judge a fitted model that buys: pipelines, reports and plots."""

from .._state import publish as _publish
from ._compare import compare_policies
from ._cost_curve import CostCurveDisplay
from ._decision_curve import DecisionCurveDisplay
from ._deferral_curve import DeferralCurveDisplay
from ._explain import explain_purchases
from ._flow import PurchaseFlowDisplay
from ._group_values import group_values
from ._monitoring.monitor import Monitor
from ._monitoring.report import MonitorReport
from ._pipelines import check_pipeline
from ._report import PolicyReport
from ._routing import RoutingDisplay
from ._serving import acquire, defer, next_purchase, predict_on_demand, start
from ._spend_curve import SpendCurveDisplay

__all__ = [
    "CostCurveDisplay",
    "DecisionCurveDisplay",
    "DeferralCurveDisplay",
    "Monitor",
    "MonitorReport",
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
    "start",
]

_publish(__name__, [Monitor, MonitorReport])
