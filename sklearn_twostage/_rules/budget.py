"""The rules that keep a budget: a share of the rows, or a mean spend."""

from dataclasses import dataclass, field, replace

import numpy as np

from .._data.input_warnings import MIN_ROWS
from .._policy.loop import Trace
from .._policy.policy import Policy, Rows, Rule
from .._policy.step import Step
from .._storage.codec import stored
from .._typing import Ints
from .loss import PriceFactor
from .price_multiplier import beyond_cheapest, multiplied
from .recall import MinRecall
from .threshold import Cutoff

#: The shares of exploring rows for which a budget is calibrated too.
EXPLORING_RATES = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0)


@dataclass(frozen=True)
class Budget(Rule):
    """``exploring`` has, by share of exploring rows, the cut-off that leaves room for them."""

    cutoff: Cutoff
    exploring: tuple[tuple[float, Cutoff], ...] = field(default=(), kw_only=True)

    def in_service(self, policy: Policy, explore: float, n_rows: int) -> Rule:
        cutoff = self._with_room_for(explore, policy) if explore else self.cutoff
        if cutoff.share and n_rows < MIN_ROWS:  # too few rows to take turns
            cutoff = replace(cutoff, phase=np.random.default_rng().random())
        return replace(self, cutoff=cutoff)

    def as_served(self, served: Rule) -> Rule:
        if isinstance(served, Budget):
            for cutoff in self.cutoff, *(own for _, own in self.exploring):
                if replace(cutoff, phase=served.cutoff.phase) == served.cutoff:
                    return replace(self, cutoff=served.cutoff)
        return self

    def _with_room_for(self, explore: float, policy: Policy) -> Cutoff:
        if not self.exploring:
            raise ValueError(
                f"explore={explore:g} would break the budget, which was fitted with no room for "
                "exploring. Fit it anew, and raise its amount only if this error stays."
            )
        cutoff = next((own for rate, own in self.exploring if rate >= explore), None)
        if cutoff is None:
            most = max(rate for rate, _ in self.exploring)
            raise ValueError(
                f"explore={explore:g} would break the budget, which has room for at most "
                f"explore={most:g}. Explore less, or fit the budget anew with a larger amount."
            )
        if cutoff != self.cutoff and policy.has_rule(MinRecall | PriceFactor):
            promise = "recall" if policy.has_rule(MinRecall) else "loss"
            raise ValueError(
                f"Exploring would take purchases from the budget that the {promise} rests on. "
                "Explore on other rows with the model in estimator_, which keeps only one of the "
                "two."
            )
        return cutoff


@stored("share_budget")
@dataclass(frozen=True)
class ShareBudget(Budget):
    """A row makes its first purchase only if the log-odds of that pass the cut-off."""

    def adjust(self, step: Step, batch: Rows, rows: Ints, trace: Trace | None) -> Step:
        paid = np.full(len(rows), bool(step.seen))
        if trace is not None:
            paid = np.asarray(trace.bought[rows].any(axis=1))
        if paid.all():
            return step
        log_odds = self.cutoff.shift(step.log_odds, batch.purchased.cheap, rows)
        return replace(step, net=np.where(paid[:, None], step.net, step.softness * log_odds))


@stored("spend_budget")
@dataclass(frozen=True)
class SpendBudget(Budget):
    """Every price is multiplied. Where prices vary by row, a promise also bounds each bill."""

    largest_bill: float
    #: Whether a row may buy more than it must after an empty result.
    goes_round: bool = True

    def adjust(self, step: Step, batch: Rows, rows: Ints, trace: Trace | None) -> Step:
        bills = batch.bills.take(rows)
        paid = step.seen if trace is None else trace.bought[rows]
        is_open = step if trace is None else step.barring(trace.closed[rows][:, step.groups])
        extra = beyond_cheapest(is_open, replace(bills, cap=np.inf).ahead(paid, step.groups))
        too_dear = np.isinf(replace(bills, cap=self.largest_bill).ahead(paid, step.groups))
        if trace is not None and not self.goes_round:
            too_dear[(trace.bought[rows] & ~trace.has[rows]).any(axis=1)] = True
        step = step.barring(too_dear & (extra > 0))
        return multiplied(step, self.cutoff, extra / batch.task.unit, batch.purchased.cheap, rows)
