"""Judge policies on a log that lacks the costly groups of some rows."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from .._data.propensity import check_gaps_were_bought, known_propensities
from .._data.tables import is_pandas
from .._policy.loop import Consult, Trace
from .._policy.prices import Prices
from .._selection.false_propensities import warn_if_contradicted
from .._selection.propensity_model import standard
from .._selection.purchase_log import PurchaseLog
from .._typing import Bools, Cost, Floats, Table
from .evaluation import Evaluation, Outcome
from .lattice import from_complete_rows

#: Fewer purchases than this may lack every rare outcome, so they are not weighted up.
_LEAST_PURCHASES = 20
#: A score is refused if the log can't tell the fate of more than this share of the rows.
_NEGLIGIBLE = 0.005


@dataclass(frozen=True)
class Estimate(Outcome):
    """What a policy would do with each row, as values that are right only on average.

    ``trace`` and ``decision`` go as far as the log lets each row go.
    """

    bill: Floats = field(repr=False)  # at the evaluation's prices
    uncovered: Floats = field(repr=False)
    room: Floats = field(repr=False)  # to the least and the greatest error cost, if uncovered
    indicators: Floats = field(repr=False)

    def spend(self, prices: Prices) -> Floats:
        return self.bill

    def chosen(self, n_classes: int) -> Floats:
        return self.indicators

    def share_uncovered(self, weight: Floats) -> float:
        return float(np.clip(np.average(self.uncovered, weights=weight), 0, 1))

    def slack(self, weight: Floats) -> Floats:
        return np.average(self.room, axis=0, weights=weight)


class LogEvaluation(Evaluation):
    """An evaluation whose policies are estimated, doubly robustly, where a row lacks what they buy.

    Going back from the last step, a regression predicts how each row that wants a group would
    have ended. The rows that have the group correct that prediction, each for as many rows as its
    propensity implies. The mean is right if either the regression or the propensities are.
    """

    def __init__(
        self,
        estimator: Any,
        X: Table,
        y: Any,
        Z: Any,
        sample_weight: Any,
        propensity: Any,
        price: Cost | None,
        bought: Any = None,
    ) -> None:
        super().__init__(estimator, X, y, Z, sample_weight, bought=bought)
        # A fixed model whose loss is in the log was called, even if it gave no output.
        logged = ~np.isnan(self.truth) if self.task.must_buy else self.has
        is_whole = logged[self.weight > 0][:, self.used_groups].all()
        self.is_complete = bool(is_whole)
        if not self.is_complete:
            self.has = self.has & logged
        self.charges, rows = self.prices(price), X if is_pandas(X) else self.purchased.cheap
        counted = self.tried & (self.weight > 0)[:, None]
        self.propensity = known_propensities(propensity, rows, counted, self.policy.groups)
        reads_gaps = self.policy.schema.empty_is_result and not self.task.must_buy
        if self.propensity is not None and reads_gaps and bought is None:
            cells = {group: self.purchased.whole(group) for group in self.used_groups}
            check_gaps_were_bought(self.propensity, cells, self.policy.groups)

    def check_any(self) -> "LogEvaluation":
        """Speak up if there is no purchase to judge, or if no row has one of the groups."""
        if self.is_complete:
            self.check_complete()
        for group in () if self.is_complete else self.used_groups:
            if not self.has[:, group].any():
                raise ValueError(f"{self._gap(group, 0)} Pass rows for which it was bought.")
        return self

    @cached_property
    def log(self) -> PurchaseLog:
        """Of the rows that count. It also reads the groups that only the old rule used."""
        purchased, has, cells = self.purchased, self.tried.copy(), self.cells
        for group in np.flatnonzero(self.policy.trained & ~purchased.on_demand).tolist():
            if group not in self.used_groups:
                came = self.results(group)
                if (own := purchased.whole(group)) is not None:
                    cells[group] = own
                    has[:, group] = came if self.paid is None else came | self.paid[:, group]
        output, log_odds = self.step(0).output, self.step(0).log_odds
        uncertainty = self.task.uncertainty(output)
        hint = standard(np.column_stack([uncertainty.loss, np.arcsinh(log_odds.clip(-50, 50))]))
        outcome = self.task.as_numbers(self.truth)
        log = PurchaseLog.of(purchased, cells, has, outcome, self.weight, self.propensity, hint)
        warn_if_contradicted(log, {g: self.policy.groups[g] for g in cells}, self.task.must_buy)
        return log

    def run(self, consult: Consult | None = None) -> Outcome:
        if self.is_complete:
            return super().run(consult)
        has, trace = self.has, self.walk(consult, retry=False)
        reached = self.judge(served := self.served(trace))
        ends, later = self._values(served), np.full(len(has), -1)
        # No step of the graph can speak for a row that lacks a group on its way round an empty one.
        ends[:, 2] = (served.lacking >= 0) & (served.lacking != trace.lacking)
        if self.lattice:
            ends = from_complete_rows(self, ends, served.lacking >= 0)
        for node, rows, step, _ in () if self.lattice else reversed(trace.visits):
            edges, here = self.graph.edges[node], np.isin(np.arange(len(has)), rows)
            for group, child in edges.items():
                wants = (later == child) | ((trace.node == node) & (trace.lacking == group))
                if (wants := wants & here & (self.weight > 0)).any():
                    outputs, bought = trace.output.copy(), np.zeros_like(has)
                    outputs[rows], bought[:, list(self.graph.nodes[child])] = step.output, True
                    stop = replace(trace, node=np.where(here, node, trace.node), output=outputs)
                    self._step_back(ends, replace(stop, bought=bought), wants, node, group)
            later[rows] = node
        cost, bill, uncovered = ends[:, :3].T
        seen = reached.error_cost[self.weight > 0]
        extremes = [min(seen.min(), 0), max(seen.max(), self._worst_error)]
        room = uncovered[:, None] * (np.array(extremes) - reached.error_cost[:, None])
        return Estimate(served, reached.decision, cost, bill, uncovered, room, ends[:, 3:])

    @property
    def _worst_error(self) -> float:
        ceiling = float(np.max(self.task.ceiling))
        return self.task.unit * ceiling if ceiling < np.inf else 0.0

    def _values(self, trace: Trace) -> Floats:
        """Return each row's error cost, bill, a zero for being uncovered, and its class's mark."""
        outcome = self.judge(trace)
        marks = outcome.chosen(len(self.task.classes)).T if self.task.classes is not None else ()
        bill = outcome.spend(self.charges)
        return np.column_stack([outcome.error_cost, bill, np.zeros(len(bill)), *marks])

    def _step_back(self, ends: Floats, stop: Trace, wants: Bools, node: int, group: int) -> None:
        """Estimate the ends of the rows that want a group. ``stop`` pays for it, and ignores it."""
        came, start = self.tried[wants, group], self._values(stop)[wants]
        if came.all():
            return
        log, among = self.log, wants[self.weight > 0]
        before = self.graph.nodes[node]
        after = self.graph.nodes[self.graph.edges[node][group]]
        rare = log.no_overlap(after)[among] | (came.sum() < min(_LEAST_PURCHASES, len(came) / 2))
        no_overlap = ~came & (rare | self._had_no_propensity(group)[wants])
        change = np.where(came[:, None], ends[wants] - start, 0)
        if came.any():
            weight, inverse = self.weight[wants], np.zeros(len(came))
            inverse[came] = (log.propensity(before) / log.propensity(after))[among][came]
            inverse[came & rare] = 1  # a stray purchase speaks for no other row
            inverse *= weight[~no_overlap].sum() / (weight @ inverse)  # steadier than raw inverses
            uncertainty, lost = self.task.take(wants).uncertainty(stop.output[wants]), start[:, :1]
            records = log.among(before, among)
            known = (
                uncertainty.loss,
                uncertainty.belief,
                lost,
                lost * uncertainty.loss[:, None],
                records.outcome,
            )
            extra = standard(np.column_stack(known))
            scale = np.r_[self.task.unit, self.task.unit, np.ones(change.shape[1] - 2)]
            guess = scale * records.estimate(change / scale, extra, weight * came)
            change = guess + inverse[:, None] * (change - guess)
        change[no_overlap] = np.arange(change.shape[1]) == 2
        ends[wants] = start + change

    def _had_no_propensity(self, group: int) -> Bools:
        """Tell the rows of known propensity zero, unless zero only stands for "not bought"."""
        if self.propensity is None:
            return np.zeros(len(self.has), dtype=bool)
        propensity, has = self.propensity[:, group], self.tried[:, group]
        return (propensity == 0) & (propensity[~has].any() or (propensity[has] == 1).all())


def estimated_losses(
    estimator: Any, X: Table, y: Any, Z: Any, sample_weight: Any, price: Cost | None = None
) -> Floats:
    """Return values whose mean is a router's risk, on a log that lacks some of its losses.

    Raise if the log has no like rows from which to estimate them.
    """
    problem = "The loss of the chosen model is missing"
    remedy = "Score rows that every model answered"
    if callable(Z) or (isinstance(Z, Mapping) and any(map(callable, Z.values()))):
        raise ValueError(f"{problem} in some rows. {remedy}, or pass the logged outputs as Z.")
    evaluation = LogEvaluation(estimator, X, y, Z, sample_weight, None, price)
    outcome = evaluation.run()
    if (share := outcome.share_uncovered(evaluation.weight)) > _NEGLIGIBLE:
        raise ValueError(
            f"{problem} in {share:.0%} of the rows, and the log has too few like them to estimate "
            f"it. {remedy}, or call metrics.estimate_risk, whose interval allows for such rows."
        )
    return outcome.loss(evaluation.charges)
