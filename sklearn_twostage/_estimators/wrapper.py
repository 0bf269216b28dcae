"""Estimators that answer through a fitted one."""

from typing import Any

from .._data.tables import StageInputs
from .._engine.graph import Graph
from .._engine.prices import Prices
from .._state import VersionedEstimator
from .._tasks.base import Task
from .._typing import Cost, Floats, Table
from .one_purchase import TwoStagePredictor


class TwoStageWrapper(TwoStagePredictor, VersionedEstimator):
    """A two-stage estimator that answers through a fitted one.

    A subclass writes its own ``fit`` and ends it with ``_adopt``. To change only the routing,
    it overrides ``_visit`` and shifts the advantage.
    """

    def _adopt(self, fitted: TwoStagePredictor) -> None:
        self._inner_ = fitted
        fitted._fitted_layout().table.publish(self)
        for name in ("classes_", "options_", "costly_features_", "cost_matrix_"):
            setattr(self, name, getattr(fitted, name))
        self._layout_ = fitted._layout_
        self._cost_ = fitted._cost_
        self._trained_ = fitted._trained_

    @property
    def _settings(self) -> Any:
        return self._inner_._settings

    @property
    def _graph(self) -> Graph:
        return self._inner_._graph

    @property
    def stages_(self) -> Any:
        """The fitted stages of the model that answers."""
        self._fitted_layout()
        return self._inner_.stages_

    def _prices(self, cheap: Table, cost: Cost, name: str = "c") -> Prices:
        return self._inner_._prices(cheap, cost, name)

    def _visit(
        self, node: int, inputs: StageInputs, task: Task, prices: Floats
    ) -> tuple[Floats, Floats]:
        return self._inner_._visit(node, inputs, task, prices)

    def _searches_c_without_price(self) -> bool:
        return hasattr(self, "_inner_") and self._inner_._searches_c_without_price()
