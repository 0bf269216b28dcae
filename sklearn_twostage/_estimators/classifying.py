"""What the estimators that buy to classify have in common."""

from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin

from .._data.checks import encode_labels, label_codes, read_labels
from .._data.costs import CostsByRow, read_error_costs
from .._data.header import listing
from .._data.suspects import warn_if_labels_are_unknown
from .._tasks.classes import Classes, softmax
from .._typing import Floats, Ints, Table
from .buyer import Buyer


class Classifying(Buyer, ClassifierMixin):
    """y holds labels, and the stages' outputs are logits."""

    cost_matrix: Any
    classes_: np.ndarray
    cost_matrix_: Floats | CostsByRow | None

    def _read_y(self, y: Any, X: Table) -> np.ndarray:
        return read_labels(y, X)

    def _make_task(self, y: np.ndarray, cheap: Table, weight: Floats) -> tuple[Classes, Ints]:
        classes, codes = encode_labels(y)
        if callable(self.cost_matrix) and (method := self._needs_one_matrix()):
            raise ValueError(
                f"{method} trains on one cost matrix for all rows, so cost_matrix can't be a "
                "function. Pass a matrix, or use MultiStageClassifier or TwoStageClassifier with "
                "its default router."
            )
        return read_error_costs(self.cost_matrix, classes, codes, cheap, weight), codes

    def _needs_one_matrix(self) -> str | None:
        """Name the method in use, if it can't take costs that differ by row."""
        return None

    def _keep_task(self, task: Classes) -> None:
        self.classes_, self.cost_matrix_ = task.classes, task.cost_matrix
        if callable(self.cost_matrix):
            self.cost_matrix_ = CostsByRow(self.cost_matrix, task.classes, task.unit)

    def _task(self, cheap: Table) -> Classes:
        if isinstance(self.cost_matrix_, CostsByRow):
            return self.cost_matrix_.task(cheap)
        return Classes(self.classes_, self.cost_matrix_)

    def _truth(self, y: Any, X: Table) -> Ints:
        labels = read_labels(y, X)
        codes = label_codes(labels, self.classes_)
        if self.cost_matrix_ is not None and (codes < 0).any():
            raise ValueError(
                f"y holds the classes {listing(np.unique(labels[codes < 0]))}, which were not "
                "seen in fit, so cost_matrix has no row for them."
            )
        if (codes < 0).any():
            warn_if_labels_are_unknown(labels, self.classes_)
        return codes

    def _answers(self, decision: Ints) -> np.ndarray:
        return self.classes_[decision]

    def predict_proba(self, X: Table, Z: Any = None) -> Floats:
        """Return class probabilities from the stage that answers each row.

        Parameters
        ----------
        X : {frame, array-like, sparse matrix} of shape (n_samples, n_features)
            As in :meth:`predict`.
        Z : {frame, array-like, sparse matrix}, callable or dict, default=None
            As in :meth:`predict`.

        Returns
        -------
        proba : ndarray of shape (n_samples, n_classes)
            In the order of ``classes_``.
        """
        return softmax(self._trace(self._shelf(X, Z)).output)

    def decision_function(self, X: Table, Z: Any = None) -> Floats:
        """Return log-odds from the stage that answers each row.

        Parameters
        ----------
        X : {frame, array-like, sparse matrix} of shape (n_samples, n_features)
            As in :meth:`predict`.
        Z : {frame, array-like, sparse matrix}, callable or dict, default=None
            As in :meth:`predict`.

        Returns
        -------
        scores : ndarray of shape (n_samples,) or (n_samples, n_classes)
            With two classes, the log-odds of ``classes_[1]``. With more, log-probabilities,
            whose differences are log-odds.
        """
        logits = self._trace(self._shelf(X, Z)).output
        if len(self.classes_) == 2:
            return logits[:, 1] - logits[:, 0]
        return logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
