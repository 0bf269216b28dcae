"""A fitted model on labelled rows: what it does there, and what other policies would do."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from .._data.checks import check_indexes, read_weights
from .._data.header import listing
from .._data.masks import read_mask
from .._data.tables import as_table, is_pandas
from .._data.warn import warn_caller
from .._policy import off_path
from .._policy.batch import Batch
from .._policy.loop import Consult, Trace, lead, walk
from .._policy.policy import Rule, policy_of
from .._policy.prices import Prices
from .._policy.step import Step
from .._stages.view import View
from .._tasks.base import Task
from .._typing import Bools, Cost, Floats, Ints, Table
from .lattice import LatticeSteps, busiest_path
from .node_table import NodeTable

_REMEDY = "Pass held-out rows for which everything was bought, or use estimate_risk."


@dataclass(frozen=True)
class Outcome:
    """What one policy does with each row."""

    trace: Trace
    decision: np.ndarray
    error_cost: Floats  # in the user's money

    @property
    def buys(self) -> Bools:
        return np.asarray(self.trace.bought.any(axis=1))

    def spend(self, prices: Prices) -> Floats:
        return prices.spend(self.trace.bought)

    def loss(self, prices: Prices) -> Floats:
        return self.error_cost + self.spend(prices)

    def chosen(self, n_classes: int) -> Floats:
        """Return 1 in the column of each row's predicted class."""
        return 1.0 * (self.decision[:, None] == np.arange(n_classes))

    def share_uncovered(self, weight: Floats) -> float:
        """Return the share of rows whose fate the data can't tell."""
        return 0.0

    def slack(self, weight: Floats) -> Floats:
        """Return how far those rows could move the risk, down and up."""
        return np.zeros(2)


class Evaluation:
    """Rows with known answers, ready to be led through a model's graph by any policy.

    Here a policy is a ``Consult``. :meth:`run` and :meth:`along` buy each group once for all rows,
    and consult each node once, however many policies are tried. Scores, reports and the
    calibration of rules all evaluate on it.
    """

    #: Whether policies are followed as they are, with nothing estimated.
    is_complete = True

    def __init__(
        self,
        estimator: Any,
        X: Table,
        y: Any,
        Z: Any,
        sample_weight: Any,
        *,
        bought: Any = None,
        needs_y: bool = True,
    ) -> None:
        self.policy = policy_of(estimator)
        self.batch = Batch.read(self.policy, X, Z)
        self.graph, self.purchased = self.policy.graph, self.batch.purchased
        self.n_rows, self.used_groups = self.batch.n_rows, self.policy.used_groups
        rows = X if is_pandas(X) else self.purchased.cheap
        if needs_y or y is not None:
            self.y = self.task.read_y(y, rows)
            self.truth = self.task.code(self.y)
        self.weight = read_weights(sample_weight, rows)
        check_indexes(self.n_rows, Z=Z, y=y, sample_weight=sample_weight)
        self.paid = (
            None if bought is None else read_mask(bought, "bought", rows, self.policy.groups)
        )
        #: By node, the step of all rows. Those that lack one of its groups hold placeholders.
        self.steps: dict[int, Step] = {}
        self.lattice = LatticeSteps(self.batch) if self.batch.lattice else None
        self._unused: dict[int, Bools] = {}  # like ``has``, for groups that no stage reads

    @property
    def task(self) -> Task:
        return self.batch.task

    def prices(self, price: Cost | None = None) -> Prices:
        """Return each row's prices. By default they are those that ``score`` charges."""
        return self.policy.price_list.bills(self.purchased.cheap, price)

    def mean(self, values: np.ndarray) -> float:
        return float(np.average(values, weights=self.weight))

    def judge(self, trace: Trace) -> Outcome:
        decision = self.batch.decide(trace.output)
        return Outcome(trace, decision, self.cost(decision))

    def cost(self, decision: np.ndarray) -> Floats:
        """Return what each row's answer costs, in the user's money."""
        cost = self.task.cost(self.truth, decision)
        if len(silent := np.flatnonzero(np.isnan(cost) & (self.weight > 0))):
            raise ValueError(
                f"The loss of a model that is being judged is missing in {len(silent)} row(s), at "
                f"positions {listing(silent)}. Pass held-out rows that every model answered."
            )
        return np.where(np.isnan(cost), 0, cost)

    @cached_property
    def has(self) -> Bools:
        """For each row and group, whether its cells are there. Unused groups are not read."""
        purchased = self.purchased
        has = np.zeros((purchased.n_rows, self.graph.n_groups), dtype=bool)
        for group in self.used_groups:
            source = purchased.sources[self.policy.schema.options[group]]
            if source is not None and not callable(source):
                n_given = as_table(source, "Z", allow_1d=True, allow_empty=True).shape[0]
                if n_given < purchased.n_rows:
                    raise ValueError(f"{self._gap(group, n_given)} {_REMEDY}")
            has[:, group] = self.batch.fetch(group, self.paid)
        return has

    @property
    def tried(self) -> Bools:
        """Like ``has``, but with the purchases that are known to have come back empty."""
        if self.paid is None or self.task.must_buy:
            return self.has
        return self.has | self.paid & np.isin(np.arange(self.graph.n_groups), list(self.cells))

    @property
    def cells(self) -> dict[int, Table]:
        """The costly cells of all rows, for each used group that was given."""
        _ = self.has  # which fetches them
        found = {group: self.purchased.whole(group) for group in self.used_groups}
        return {group: cells for group, cells in found.items() if cells is not None}

    def check_complete(self) -> "Evaluation":
        """Speak up if there is no purchase to judge, or if some rows lack a group."""
        if not self.graph.n_groups:
            raise ValueError(
                "estimator was fitted without costly features, so there is no purchase to judge. "
                "Refit it with Z or costly_features."
            )
        for group in self.used_groups:
            if (n_given := int(self.has[:, group].sum())) == self.n_rows:
                continue
            if n_given == 0 or self.policy.on_missing == "raise":
                raise ValueError(f"{self._gap(group, n_given)} {_REMEDY}")
            warn_caller(
                f"{self._gap(group, n_given)} They count as purchases that never came: charged, "
                "and answered from what the row had before. To estimate what they would have "
                "done, use estimate_risk or compare_policies."
            )
        return self

    def _gap(self, group: int, n_given: int) -> str:
        return (
            "Judging a purchase needs the costly features of every row, deferred or not, but "
            f"{self.n_rows - n_given} of {self.n_rows} rows lack those of option "
            f"{self.policy.schema.options[group]!r}."
        )

    def known(self, node: int) -> Bools:
        """Tell which rows have all of a node's groups."""
        return np.asarray(self.has[:, list(self.graph.nodes[node])].all(axis=1))

    def step(self, node: int) -> Step:
        """Return the model's own step at a node that some row can reach, for all rows."""
        if node not in self.steps:
            known = self.known(node)
            place = np.maximum(np.cumsum(known) - 1, 0)
            self.steps[node] = self.batch.step(node, np.flatnonzero(known)).take(place)
        return self.steps[node]

    def consult(self, node: int, rows: Ints, trace: Trace) -> Step:
        """The model's own policy."""
        return self.lattice(node, rows, trace) if self.lattice else self.step(node).take(rows)

    def node_table(self, weight: Floats, folds: Any, duplicates: Ints) -> NodeTable:
        """Return what new routers would learn from: the rows of positive ``weight``."""
        rows, views, weights = np.flatnonzero(weight), {}, {}
        for node, seen in enumerate(self.graph.nodes):
            output = self.step(node if self.known(node).any() else 0).output[rows]
            views[seen] = View(output, np.zeros((len(rows), 1)))
            weights[seen] = (weight * self.known(node))[rows]
        task, y = self.task.take(rows), self.truth[rows]
        return NodeTable(task, y, views, weights, folds, duplicates, flexible=False)

    def walk(self, consult: Consult | None = None, *, retry: bool = True) -> Trace:
        """Follow a policy, by default the model's."""
        return walk(
            self.batch.start(),
            self.graph,
            consult or self.consult,
            lambda group, rows: self.has[rows, group],
            retry and self.task.must_buy,
        )

    def served(self, trace: Trace, rule: Rule | None = None) -> Trace:
        """Let the rows whose result came back empty go on as in service, under one more rule.

        Afterwards a row is ``lacking`` only a group that was never bought for it.
        """
        stopped = np.flatnonzero(trace.lacking >= 0)
        if self.paid is None or not len(
            rows := stopped[self.tried[stopped, trace.lacking[stopped]]]
        ):
            return trace
        batch = Batch(rule.applied_to(self.policy), self.purchased) if rule else self.batch
        onward, paid = trace.fork(), self.paid
        onward.lacking[rows] = -1
        lead(
            onward,
            rows,
            partial(off_path.advance, batch, onward),
            lambda group, buyers: self.results(group)[buyers],
            lambda group, buyers: paid[buyers, group],
        )
        return replace(onward, visits=trace.visits)

    def results(self, group: int) -> Bools:
        """Tell which rows have a group's cells, even if no stage reads them."""
        if group not in self.used_groups and group not in self._unused:
            self._unused[group] = self.batch.fetch(group, self.paid)
        return self._unused.get(group, self.has[:, group])

    def run(self, consult: Consult | None = None) -> Outcome:
        return self.judge(self.served(self.walk(consult)))

    def along(self, path: Sequence[int]) -> Outcome:
        """Buy the groups of a path in turn."""
        return self.choose([path], np.zeros(self.n_rows, dtype=np.intp))

    def choose(self, paths: Sequence[Sequence[int]], choice: Ints) -> Outcome:
        """Lead each row along the path of its ``choice``, or as far as the model's cap allows."""
        longest = max(map(len, paths)) + 1
        routes = np.array([[*path, *[-1] * (longest - len(path))] for path in paths])[choice]

        def consult(node: int, rows: Ints, trace: Trace) -> Step:
            step = self.consult(node, rows, trace)
            wanted = routes[rows, trace.has[rows].sum(axis=1), None]
            goes = (wanted == step.groups) & (step.price < np.inf)
            return replace(step, net=np.where(goes, np.inf, -np.inf))

        return self.run(consult)

    def main_paths(self) -> list[list[int]]:
        """Return each single purchase if no row can make two, and otherwise the longest path.

        Among equally long paths it is the one that the model's rows follow most.
        """
        if self.lattice:
            return busiest_path(self.walk(), self.weight)
        graph, used = self.graph, self.used_groups
        if len(graph.nodes[-1]) < 2:
            return [[group] for group in graph.edges[0] if group in used]
        traffic = np.zeros(len(graph.nodes))
        for visit in self.walk().visits:
            traffic[visit.node] += self.weight[visit.rows].sum()
        best: dict[int, tuple[float, list[int]]] = {0: (0.0, [])}  # a node's busiest way there
        for node, edges in enumerate(graph.edges):
            for group, child in edges.items():
                if node in best and group in used:
                    way = best[node][0] + traffic[child], [*best[node][1], group]
                    best[child] = max(way, best.get(child, way))
        _, longest = max(best.values(), key=lambda way: (len(way[1]), way[0]))
        return [longest] if longest else []

    def uncertainty(self, outcome: Outcome) -> Floats:
        """Return the loss that each row's last stage expects. Rounding lets equal rows tie."""
        return self.task.uncertainty(outcome.trace.output).loss.round(12)


def path_evaluations(
    estimators: Any, X: Table, y: Any, Z: Any, sample_weight: Any
) -> list[Evaluation]:
    """Return a complete evaluation of each of several models."""
    if not isinstance(estimators, list | tuple) or not estimators:
        raise TypeError("estimators must be a list of fitted models, as cost_path returns.")
    return [Evaluation(model, X, y, Z, sample_weight).check_complete() for model in estimators]
