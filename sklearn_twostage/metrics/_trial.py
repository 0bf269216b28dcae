"""A fitted model on labelled rows: what it does there, and what other policies would do."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from .._data.checks import check_indexes, read_weights
from .._data.header import listing
from .._data.tables import as_table, is_pandas
from .._data.warn import warn_caller
from .._engine.graph import Graph
from .._engine.loop import Trace, Visit, walk
from .._engine.prices import Prices
from .._estimators.unwrap import unwrap
from .._tasks.base import Task
from .._tasks.classes import Classes
from .._typing import Bools, Cost, Floats, Ints, Table
from ._outsider import Outsider

_REMEDY = "Pass held-out rows for which everything was bought, or use estimate_risk."


def has_classes(task: Task) -> bool:
    """Tell whether outputs are logits, and answers are either right or wrong."""
    return isinstance(task, Classes)


def innermost(model: Any) -> Any:
    """Return the model that learnt the stages, inside any wrappers."""
    return innermost(model._inner_) if hasattr(model, "_inner_") else model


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


class Trial:
    """Rows with known answers, ready to be walked through a model's graph by any policy.

    A policy is a ``Visit``. :meth:`run` and :meth:`along` buy each group once for all rows, and
    consult each node once, however many policies are tried.
    """

    #: Whether policies are followed as they are, with nothing estimated.
    is_complete = True

    def __init__(
        self, estimator: Any, X: Table, y: Any, Z: Any, sample_weight: Any, *, needs_y: bool = True
    ) -> None:
        unwrapped = unwrap(estimator)
        given = unwrapped.model
        self.model: Any = given if hasattr(given, "_shelf") else Outsider(given)
        model: Any = self.model
        self.table = unwrapped.transform(X)  # as the model receives it
        self.shelf = model._shelf(self.table, Z)
        self.graph: Graph = model._graph
        self.task: Task = model._task(self.shelf.cheap)
        rows = X if is_pandas(X) else self.shelf.cheap
        if needs_y or y is not None:
            self.y, self.truth = model._read_y(y, rows), model._truth(y, rows)
        self.weight = read_weights(sample_weight, rows)
        check_indexes(self.shelf.n_rows, Z=Z, y=y, sample_weight=sample_weight)
        self._visits: dict[int, tuple[Floats, Floats]] = {}

    def prices(self, price: Cost | None = None) -> Prices:
        """Return each row's prices. By default they are those that ``score`` charges."""
        price = self.model._price() if price is None else price
        return self.model._prices(self.shelf.cheap, price, "price")

    def mean(self, values: np.ndarray) -> float:
        return float(np.average(values, weights=self.weight))

    def judge(self, trace: Trace) -> Outcome:
        decision = self.model._decide(self.shelf.cheap, trace)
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
        shelf = self.shelf
        has = np.zeros((shelf.n_rows, self.graph.n_groups), dtype=bool)
        for group in self.used_groups:
            source = shelf.sources[self.model.options_[group]]
            if source is not None and not callable(source):
                n_given = as_table(source, "Z", allow_1d=True, allow_empty=True).shape[0]
                if n_given < shelf.n_rows:
                    raise ValueError(f"{self._gap(group, n_given)} {_REMEDY}")
            has[:, group] = shelf.buy(group, np.arange(shelf.n_rows))
        return has

    @property
    def used_groups(self) -> list[int]:
        """The groups that some stage of the model reads."""
        return sorted({g for node in self.graph.nodes for g in node if self.model._trained_[g]})

    def check_complete(self) -> "Trial":
        """Speak up if there is no purchase to judge, or if some rows lack a group."""
        if not self.graph.n_groups:
            raise ValueError(
                "estimator was fitted without costly features, so there is no purchase to judge. "
                "Refit it with Z or costly_features."
            )
        for group in self.used_groups:
            if (n_given := int(self.has[:, group].sum())) == self.shelf.n_rows:
                continue
            if n_given == 0 or self.model._settings.on_missing == "raise":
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
            f"{self.shelf.n_rows - n_given} of {self.shelf.n_rows} rows lack those of option "
            f"{self.model.options_[group]!r}."
        )

    def visit(self, node: int, rows: Ints) -> tuple[Floats, Floats]:
        """The model's own policy."""
        known = np.flatnonzero(self.has[:, list(self.graph.nodes[node])].all(axis=1))
        if node not in self._visits:
            self._visits[node] = self.model._visitor(self.shelf)(node, known)
        output, advantage = self._visits[node]
        places = np.searchsorted(known, rows)
        return output[places], advantage[places]

    def run(self, visit: Visit | None = None) -> Outcome:
        """Follow a policy, by default the model's."""

        def buy(group: int, rows: Ints) -> Bools:
            return self.has[rows, group]

        return self.judge(walk(self.graph, self.shelf.n_rows, visit or self.visit, buy, final=True))

    def along(self, path: Sequence[int]) -> Outcome:
        """Buy the groups of a path in turn."""
        return self.choose([path], np.zeros(self.shelf.n_rows, dtype=np.intp))

    def choose(self, paths: Sequence[Sequence[int]], choice: Ints) -> Outcome:
        """Lead each row along the path of its ``choice``, or as far as the model's cap allows."""
        longest = max(map(len, paths)) + 1
        routes = np.array([[*path, *[-1] * (longest - len(path))] for path in paths])[choice]
        prices = self.model._prices(self.shelf.cheap, self.model._cost_)

        def visit(node: int, rows: Ints) -> tuple[Floats, Floats]:
            seen, groups = self.graph.nodes[node], list(self.graph.edges[node])
            goes = routes[rows, len(seen), None] == groups
            goes &= np.isfinite(prices.take(rows).ahead(seen, groups))
            return self.visit(node, rows)[0], np.where(goes, np.inf, -np.inf)

        return self.run(visit)

    def main_paths(self) -> list[list[int]]:
        """Return each single purchase if no row can make two, and otherwise the longest path.

        Among equally long paths it is the one that the model's rows follow most.
        """
        graph, used = self.graph, self.used_groups
        if len(graph.nodes[-1]) < 2:
            return [[group] for group in graph.edges[0] if group in used]
        traffic = np.zeros(len(graph.nodes))

        def visit(node: int, rows: Ints) -> tuple[Floats, Floats]:
            traffic[node] += self.weight[rows].sum()
            return self.visit(node, rows)

        self.run(visit)
        best: dict[int, tuple[float, list[int]]] = {0: (0.0, [])}  # a node's busiest way there
        for node, edges in enumerate(graph.edges):
            for group, child in edges.items():
                if node in best and group in used:
                    way = best[node][0] + traffic[child], [*best[node][1], group]
                    best[child] = max(way, best.get(child, way))
        _, longest = max(best.values(), key=lambda way: (len(way[1]), way[0]))
        return [longest] if longest else []

    def doubt(self, outcome: Outcome) -> Floats:
        """Return the loss that each row's last stage expects. Equal rows tie despite rounding."""
        return self.task.doubt(outcome.trace.output).loss.round(12)


def path_trials(estimators: Any, X: Table, y: Any, Z: Any, sample_weight: Any) -> list[Trial]:
    """Return a complete trial of each of several models."""
    if not isinstance(estimators, list | tuple) or not estimators:
        raise TypeError("estimators must be a list of fitted models, as cost_path returns.")
    return [Trial(model, X, y, Z, sample_weight).check_complete() for model in estimators]
