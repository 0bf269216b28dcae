"""What each stage of a fitted classifier says of labelled rows."""

from typing import Any

import numpy as np

from .._data.checks import check_indexes, read_weights
from .._data.tables import is_pandas
from .._engine.loop import Trace, walk
from .._typing import Bools, Ints, Table
from .caller_rows import CallerRows
from .limit import inverse_chances, open_buyer


class Survey:
    """Every node's output and advantages for every row that has the node's groups."""

    def __init__(
        self, estimator: Any, X: Table, y: Any, Z: Any, sample_weight: Any, propensity: Any
    ) -> None:
        unwrapped = open_buyer(estimator)
        self.model = model = unwrapped.model
        self.shelf = shelf = model._shelf(unwrapped.transform(X), Z)
        self.graph, self.task = model._graph, model._task(shelf.cheap)
        rows = X if is_pandas(X) else shelf.cheap
        self.y, self.weight = model._truth(y, rows), read_weights(sample_weight, rows)
        check_indexes(len(self.y), Z=Z, y=y, sample_weight=sample_weight)
        self.propensity = propensity
        self.prices = model._prices(shelf.cheap, model._cost_)
        self.used = sorted({g for node in self.graph.nodes for g in node if model._trained_[g]})
        self.has = np.zeros((shelf.n_rows, self.graph.n_groups), dtype=bool)
        self.cells: dict[int, Table] = {}
        for group in self.used:
            name, everyone = model.options_[group], np.arange(shelf.n_rows)
            cells = shelf.layout.buy(name, shelf.sources[name], shelf.cheap, everyone, shelf.owner)
            if cells is not None:
                shelf.put(group, everyone, cells)
                self.cells[group], self.has[:, group] = cells, shelf.layout.has_result(cells)
        visit = model._visitor(shelf)
        self.outputs = np.zeros((len(self.graph.nodes), shelf.n_rows, len(model.classes_)))
        self.advantages = [np.zeros((shelf.n_rows, len(edges))) for edges in self.graph.edges]
        #: For each node, row and edge, whether training showed nothing of such a purchase.
        self.unknown = [np.zeros(own.shape, dtype=bool) for own in self.advantages]
        for node, seen in enumerate(self.graph.nodes):
            if len(known := np.flatnonzero(self.known(node))):
                self.outputs[node, known], self.advantages[node][known] = visit(node, known)
                for part, inputs in shelf.inputs(seen, known):
                    self.unknown[node][known[part]] = model._unknown(node, inputs)

    @classmethod
    def of(cls, estimator: Any, rows: CallerRows) -> "Survey":
        Z, propensity = map(rows.metadata.get, ("Z", "propensity"))
        return cls(estimator, rows.X, rows.y, Z, rows.weight, propensity)

    def stand_for_all(self, cases: Bools) -> None:
        """Let the rows that have every group stand for those that lack one.

        None of the ``cases`` ends up heavier than it was, so a bound on their weights still holds.
        """
        factor = inverse_chances(self.model, self.shelf, self.y, self.weight, self.propensity)
        self.weight = self.weight * (factor / factor[cases].max())

    def known(self, node: int) -> Bools:
        return np.asarray(self.has[:, list(self.graph.nodes[node])].all(axis=1))

    def hear(self, parts: list[tuple[Ints, "Survey"]]) -> None:
        """Keep only some rows, and take what is said of them from models that did not see them."""
        heard = np.zeros(len(self.y), dtype=bool)
        for rows, other in parts:
            self.outputs[:, rows], heard[rows] = other.outputs, True
            for own, theirs in zip(self.advantages, other.advantages, strict=True):
                own[rows] = theirs
        self.weight = self.weight * heard

    def is_like(self, other: "Survey") -> bool:
        """Tell whether the other's model has the same stages and classes."""
        same_graph = (self.graph.nodes, self.used) == (other.graph.nodes, other.used)
        return same_graph and np.array_equal(self.model.classes_, other.model.classes_)

    def walk(self) -> Trace:
        """Lead the rows through the graph by the present advantages."""
        return walk(
            self.graph,
            len(self.y),
            lambda node, rows: (self.outputs[node, rows], self.advantages[node][rows]),
            lambda group, rows: self.has[rows, group],
        )
