"""What the estimators that buy to predict a number have in common."""

from typing import Any

import numpy as np
from sklearn.base import RegressorMixin, is_regressor

from .._data.checks import MAX_NUMBER, check_choice, read_numbers
from .._learners.crossfit import Targets
from .._learners.regression import plan_numbers
from .._learners.stage import Plan
from .._tasks.numbers import POWERS, Numbers
from .._typing import Floats, Table
from .buyer import Buyer


class Regressing(Buyer, RegressorMixin):
    """y holds numbers, and a stage's output is a location with its expected loss."""

    loss: str

    def _read_y(self, y: Any, X: Table) -> Floats:
        return read_numbers(y, X)

    def _make_task(self, y: Floats, cheap: Table, weight: Floats) -> tuple[Numbers, Floats]:
        check_choice(self.loss, "loss", POWERS)
        if len(y) < 2:
            raise ValueError("Cross-fitting needs two rows of positive weight, but got 1 sample.")
        if 0 < np.ptp(y) < 1 / MAX_NUMBER:
            raise ValueError(f"y varies by less than {1 / MAX_NUMBER:g}. Scale it up.")
        return Numbers.of(y, weight, POWERS[self.loss]), y

    def _keep_task(self, task: Numbers) -> None:
        self._numbers_ = task

    def _task(self, cheap: Table) -> Numbers:
        return self._numbers_

    def _plan(self, template: Any, table: Table, targets: Targets, seed: int) -> Plan:
        return plan_numbers(self._numbers_, template, table, targets, seed)

    def _check_stage(self, name: str) -> None:
        stage = getattr(self, name)
        is_estimator = hasattr(stage, "__sklearn_tags__") and not isinstance(stage, type)
        if stage is not None and not (is_estimator and is_regressor(stage)):
            raise TypeError(f"{name} must be a scikit-learn regressor or None, got {stage!r}.")
