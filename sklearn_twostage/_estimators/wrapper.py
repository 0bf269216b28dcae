"""Estimators that answer through a fitted one."""

from typing import Any

import numpy as np

from .._data.tables import StageInputs
from .._engine.graph import Graph
from .._engine.loop import Trace
from .._engine.prices import Prices
from .._state import VersionedEstimator
from .._tasks.base import Task
from .._typing import Bools, Cost, Floats, Table
from .buyer import Buyer
from .one_purchase import TwoStagePredictor


class Wrapper(Buyer):
    """An estimator that buys and answers as a fitted one does, whatever its task and graph.

    A subclass writes its own ``fit`` and ends it with ``_adopt``. It overrides ``_visit`` to
    change what is bought, and ``_decide`` to change the answers.
    """

    def _adopt(self, fitted: Buyer) -> None:
        self._inner_ = fitted
        fitted._fitted_layout().table.publish(self)
        for name in ("classes_", "options_", "costly_features_", "cost_matrix_"):
            if hasattr(fitted, name):
                setattr(self, name, getattr(fitted, name))
        self._layout_ = fitted._layout_
        self._cost_ = fitted._cost_
        self._trained_ = fitted._trained_

    @property
    def stages_(self) -> Any:
        """The fitted stages of the wrapped model."""
        self._fitted_layout()
        return self._inner_.stages_

    @property
    def _settings(self) -> Any:
        return self._inner_._settings

    @property
    def _ON_MISSING(self) -> Any:  # type: ignore[override]
        return self._inner_._ON_MISSING

    @property
    def _graph(self) -> Graph:
        return self._inner_._graph

    def _read_y(self, y: Any, X: Table) -> np.ndarray:
        return self._inner_._read_y(y, X)

    def _truth(self, y: Any, X: Table) -> np.ndarray:
        return self._inner_._truth(y, X)

    def _task(self, cheap: Table) -> Task:
        return self._inner_._task(cheap)

    def _prices(self, cheap: Table, cost: Cost, name: str = "c") -> Prices:
        return self._inner_._prices(cheap, cost, name)

    def _visit(
        self, node: int, inputs: StageInputs, task: Task, prices: Floats
    ) -> tuple[Floats, Floats]:
        return self._inner_._visit(node, inputs, task, prices)

    def _unknown(self, node: int, inputs: StageInputs) -> Bools:
        return self._inner_._unknown(node, inputs)

    def _decide(self, cheap: Table, trace: Trace) -> np.ndarray:
        return self._inner_._decide(cheap, trace)

    def _answers(self, decision: np.ndarray) -> np.ndarray:
        return self._inner_._answers(decision)

    def _searches_c_without_price(self) -> bool:
        return hasattr(self, "_inner_") and self._inner_._searches_c_without_price()


class TwoStageWrapper(Wrapper, TwoStagePredictor, VersionedEstimator):  # type: ignore[misc]
    """A wrapper that always holds a two-stage classifier."""
