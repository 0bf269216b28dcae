"""Judge policies on a log that lacks the costly groups of some rows."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from .._data.propensity import check_gaps_were_bought, known_chances
from .._data.tables import is_pandas
from .._engine.loop import Trace, Visit, walk
from .._engine.prices import Prices
from .._learners.chances import standard
from .._learners.purchase_log import PurchaseLog
from .._typing import Bools, Cost, Floats, Ints, Table
from ._outsider import Outsider
from ._trial import Outcome, Trial, has_classes

#: Fewer purchases than this may lack every rare outcome, so they can't stand for many other rows.
_LEAST_PURCHASES = 20


@dataclass(frozen=True)
class Estimate(Outcome):
    """What a policy would do with each row, as values that are right only on average.

    ``trace`` and ``decision`` go as far as the log lets each row go.
    """

    bill: Floats = field(repr=False)  # at the trial's prices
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


class LogTrial(Trial):
    """A trial whose policies are estimated, doubly robustly, where a row lacks what they buy.

    Going back from the last step, a regression predicts how each row that wants a group would
    have ended. The rows that have the group correct that prediction, each for as many rows as its
    chance implies. The mean is right if either the regression or the chances are.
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
    ) -> None:
        super().__init__(estimator, X, y, Z, sample_weight)
        # A fixed model whose loss is in the log was called, even if it gave no output.
        logged = ~np.isnan(self.truth) if self.graph.must_buy else self.has
        is_whole = logged[self.weight > 0][:, self.used_groups].all()
        self.is_complete = bool(is_whole) or isinstance(self.model, Outsider)
        if not self.is_complete:
            self.has = self.has & logged
        self.charges, rows = self.prices(price), X if is_pandas(X) else self.shelf.cheap
        counted = self.has & (self.weight > 0)[:, None]
        self.known = known_chances(propensity, rows, counted, self.model.groups_)
        reads_cells = not (self.graph.must_buy or isinstance(self.model, Outsider))
        if self.known is not None and reads_cells and self.shelf.layout.empty_is_result:
            cells = {group: self.shelf.whole(group) for group in self.used_groups}
            check_gaps_were_bought(self.known, cells, self.model.groups_)

    def check_any(self) -> "LogTrial":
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
        shelf, rows = self.shelf, np.arange(len(self.has))
        has, cells = self.has.copy(), {}
        for group, name in enumerate(self.model.options_):
            source, own = shelf.sources[name], None
            if group in self.used_groups:
                own = shelf.whole(group)
            elif not callable(source) and self.model._trained_[group]:
                own = shelf.layout.buy(name, source, shelf.cheap, rows, shelf.owner)
                has[:, group] = own is not None and shelf.layout.has_result(own)
            if own is not None:
                cells[group] = own
        output, advantage = self.visit(0, rows)
        doubt = self.task.doubt(output)
        hint = standard(np.column_stack([doubt.loss, np.arcsinh(advantage.clip(-50, 50))]))
        outcome = self.task.as_numbers(self.truth)
        return PurchaseLog.of(shelf, cells, has, outcome, self.weight, self.known, hint)

    def run(self, visit: Visit | None = None) -> Outcome:
        if self.is_complete:
            return super().run(visit)
        has, visit, steps = self.has, visit or self.visit, []

        def record(node: int, rows: Ints) -> tuple[Floats, Floats]:
            output, advantage = visit(node, rows)
            steps.append((node, rows, output))
            return output, advantage

        trace = walk(self.graph, len(has), record, lambda group, rows: has[rows, group])
        reached = self.judge(trace)
        ends, later = self._values(trace), np.full(len(has), -1)
        for node, rows, output in reversed(steps):
            edges, here = self.graph.edges[node], np.isin(np.arange(len(has)), rows)
            for group, child in edges.items():
                wants = (later == child) | ((trace.node == node) & (trace.lacking == group))
                if (wants := wants & here & (self.weight > 0)).any():
                    outputs, bought = trace.output.copy(), np.zeros_like(has)
                    outputs[rows], bought[:, list(self.graph.nodes[child])] = output, True
                    stop = replace(trace, node=np.where(here, node, trace.node), output=outputs)
                    self._step_back(ends, replace(stop, bought=bought), wants, node, group)
            later[rows] = node
        cost, bill, uncovered = ends[:, :3].T
        seen = reached.error_cost[self.weight > 0]
        extremes = [min(seen.min(), 0), max(seen.max(), self._worst_error)]
        room = uncovered[:, None] * (np.array(extremes) - reached.error_cost[:, None])
        return Estimate(trace, reached.decision, cost, bill, uncovered, room, ends[:, 3:])

    @property
    def _worst_error(self) -> float:
        ceiling = float(np.max(self.task.ceiling))
        return self.task.unit * ceiling if ceiling < np.inf else 0.0

    def _values(self, trace: Trace) -> Floats:
        """Return each row's error cost, bill, a zero for being uncovered, and its class's mark."""
        outcome = self.judge(trace)
        marks = outcome.chosen(len(self.task.classes)).T if has_classes(self.task) else ()
        bill = outcome.spend(self.charges)
        return np.column_stack([outcome.error_cost, bill, np.zeros(len(bill)), *marks])

    def _step_back(self, ends: Floats, stop: Trace, wants: Bools, node: int, group: int) -> None:
        """Estimate the ends of the rows that want a group. ``stop`` pays for it, and ignores it."""
        came, start = self.has[wants, group], self._values(stop)[wants]
        if came.all():
            return
        log, among = self.log, wants[self.weight > 0]
        before = self.graph.nodes[node]
        after = self.graph.nodes[self.graph.edges[node][group]]
        rare = log.silent(after)[among] | (came.sum() < min(_LEAST_PURCHASES, len(came) / 2))
        silent = ~came & (rare | self._had_no_chance(group)[wants])
        change = np.where(came[:, None], ends[wants] - start, 0)
        if came.any():
            weight, inverse = self.weight[wants], np.zeros(len(came))
            inverse[came] = (log.chance(before) / log.chance(after))[among][came]
            inverse[came & rare] = 1  # a stray purchase speaks for no other row
            inverse *= weight[~silent].sum() / (weight @ inverse)  # steadier than raw inverses
            doubt, lost = self.task.take(wants).doubt(stop.output[wants]), start[:, :1]
            records = log.among(before, among)
            known = doubt.loss, doubt.belief, lost, lost * doubt.loss[:, None], records.outcome
            extra = standard(np.column_stack(known))
            scale = np.r_[self.task.unit, self.task.unit, np.ones(change.shape[1] - 2)]
            guess = scale * records.estimate(change / scale, extra, weight * came)
            change = guess + inverse[:, None] * (change - guess)
        change[silent] = np.arange(change.shape[1]) == 2
        ends[wants] = start + change

    def _had_no_chance(self, group: int) -> Bools:
        """Tell the rows whose known chance is zero, unless zero only stands for "not bought"."""
        if self.known is None:
            return np.zeros(len(self.has), dtype=bool)
        chance, has = self.known[:, group], self.has[:, group]
        return (chance == 0) & (chance[~has].any() or (chance[has] == 1).all())
