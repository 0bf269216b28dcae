"""Show the engine a two-stage classifier that has only the public methods."""

from types import SimpleNamespace
from typing import Any

import numpy as np

from .._data.costs import read_costs
from .._engine.graph import Graph
from .._engine.loop import Visit
from .._engine.prices import Prices
from .._estimators.classifying import Classifying
from .._estimators.unwrap import cheap_columns
from .._typing import Cost, Floats, Ints, Table


class Outsider:
    """Reads a model through ``route`` and ``stage_proba``, and passes on its other attributes."""

    _read_y, _truth, _task = Classifying._read_y, Classifying._truth, Classifying._task
    _decide, _answers = Classifying._decide, Classifying._answers

    def __init__(self, model: Any) -> None:
        self._model, self.groups_, self._cost_ = model, model.options_, 0.0
        self._graph = Graph.star(len(model.options_))
        self._trained_ = np.ones(len(model.options_), dtype=bool)
        self._settings = SimpleNamespace(on_missing="raise")

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)

    def _price(self) -> Cost:
        return self.c if getattr(self, "price", None) is None else self.price

    def _prices(self, cheap: Table, cost: Cost, name: str = "c") -> Prices:
        return Prices(read_costs(cost, cheap, self.options_, name))

    def _shelf(self, X: Table, Z: Any) -> Any:
        """Return a shelf that claims to hold everything. The model itself finds what it lacks."""
        cheap = cheap_columns(self._model, X)
        return SimpleNamespace(
            X=X,
            Z=Z,
            cheap=cheap,
            n_rows=cheap.shape[0],
            sources=dict.fromkeys(self.options_),
            buy=lambda group, rows: np.ones(len(rows), dtype=bool),
        )

    def _visitor(self, shelf: Any) -> Visit:
        def visit(node: int, rows: Ints) -> tuple[Floats, Floats]:
            proba = self.stage_proba(shelf.X, shelf.Z if node else None, option=node)
            edges = 1 + np.arange(len(self._graph.edges[node]))
            chosen = self.route(shelf.X)[rows, None] == edges
            logits = np.log(np.maximum(proba[rows], np.finfo(float).tiny))
            return logits, np.where(chosen, np.inf, -np.inf)

        return visit
