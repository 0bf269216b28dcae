"""Accuracy against the share of rows deferred."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit

from .._data.arrays import as_finite
from .._data.checks import check_choice, read_labels, read_weights
from .._data.vectors import common_length, same_labels
from .._data.warn import warns_once
from .._training.evaluation import Evaluation, Outcome
from .._typing import Floats, Table
from ._curve import CurveDisplay
from ._plotting import REFERENCE, as_percent, check_two_stage
from ._references import by_route, pick
from ._statistics import running_totals


def _curve(
    priority: Floats, first: np.ndarray, second: np.ndarray, weight: Floats
) -> tuple[Floats, Floats]:
    """Return share and mean as rows move, by priority, from one stage's values to another's."""
    share = weight / weight.sum()
    totals = running_totals(
        priority, share[:, None] * np.c_[np.ones(len(share)), 1.0 * second - first]
    )[1]
    return totals[:, 0], share @ first + totals[:, 1]


class DeferralCurveDisplay(CurveDisplay):
    """Accuracy, or the loss, against the share of rows deferred.

    The curve defers rows in the router's order, from none to all. The straight line between
    its ends is what deferring at random gives. Create it with :meth:`from_estimator` or
    :meth:`from_predictions`.

    Parameters
    ----------
    share_deferred : ndarray of shape (n_points,)
        Rising from 0 to 1.
    accuracy : ndarray of shape (n_points,), default=None
        The accuracy at each share.
    loss : ndarray of shape (n_points,), default=None
        The mean cost of the answers at each share. It is drawn if there is no `accuracy`, and
        then stands for the accuracy in the next two parameters as well.
    operating_point : tuple of (float, float), default=None
        The share and the accuracy at the model's own threshold.
    confidence_curve : tuple of (ndarray, ndarray), default=None
        Shares and accuracies if the least confident rows are deferred first.
    name : str, default=None
        The curve's name in the legend.

    Attributes
    ----------
    line_ : matplotlib Line2D
        The curve.
    ax_ : matplotlib Axes
        The axes with the curve.
    figure_ : matplotlib Figure
        Their figure.

    See Also
    --------
    CostCurveDisplay : Risk against price.

    Examples
    --------
    >>> from sklearn_twostage.inspection import DeferralCurveDisplay
    >>> y, first, second = [0, 1, 1, 0], [0, 0, 1, 1], [0, 1, 1, 0]
    >>> display = DeferralCurveDisplay.from_predictions(y, first, second, [0.1, 0.9, 0.2, 0.7])
    >>> display.accuracy.tolist()
    [0.5, 0.75, 1.0, 1.0, 1.0]
    """

    def __init__(
        self,
        *,
        share_deferred: Floats,
        accuracy: Floats | None = None,
        loss: Floats | None = None,
        operating_point: tuple[float, float] | None = None,
        confidence_curve: tuple[Floats, Floats] | None = None,
        name: str | None = None,
    ) -> None:
        self.share_deferred = share_deferred
        self.accuracy = accuracy
        self.loss = loss
        self.operating_point = operating_point
        self.confidence_curve = confidence_curve
        self.name = name

    def _points(self) -> tuple[Floats, Floats]:
        heights = self.loss if self.accuracy is None else self.accuracy
        if heights is None:
            raise ValueError("There is no curve to draw. Pass accuracy or loss.")
        return self.share_deferred, heights

    def _finish(self, ax: Any, label: str, references: bool) -> None:
        if self.operating_point is not None:
            self._mark(self.operating_point, f"{label} defers {self.operating_point[0]:.0%}")
        if references:
            if self.confidence_curve is not None:
                ax.plot(*self.confidence_curve, "--", label="least confident first", **REFERENCE)
            ends = np.take(self._points()[1], [0, -1])
            ax.plot([0, 1], ends, ":", label="at random", **REFERENCE)
        is_loss = self.accuracy is None
        ax.set(xlabel="Share deferred", ylabel="Mean loss" if is_loss else "Accuracy")
        for axis in [ax.xaxis] if is_loss else [ax.xaxis, ax.yaxis]:
            as_percent(axis)
        ax.legend(loc="upper right" if is_loss else "lower right")

    @classmethod
    @warns_once
    def from_estimator(
        cls,
        estimator: Any,
        X: Table,
        y: Any,
        *,
        Z: Any = None,
        metric: str = "auto",
        sample_weight: Any = None,
        name: str | None = None,
        references: bool = True,
        ax: Any = None,
        **kwargs: Any,
    ) -> "DeferralCurveDisplay":
        """Draw the curve of a fitted model on held-out rows.

        With several options, a deferred row goes to the one that the router prefers for it.

        Parameters
        ----------
        estimator : estimator
            A fitted two-stage model, or a pipeline or fitted search that ends in one.
        X : {frame, array-like, sparse matrix} of shape (n_samples, n_features)
            Rows that the model has not seen, as ``estimator.predict`` takes them.
        y : array-like of shape (n_samples,)
            The true answers.
        Z : {frame, array-like, sparse matrix}, callable or dict, default=None
            The costly columns of all rows, unless X holds them.
        metric : {"auto", "accuracy", "loss"}, default="auto"
            The loss is the mean cost of the answers, without the spend. "auto" draws it for a
            regressor and for error costs that differ by row, and otherwise the accuracy.
        sample_weight : array-like of shape (n_samples,), default=None
            Weights of the rows.
        name : str, default=None
            The curve's name in the legend.
        references : bool, default=True
            Whether to draw deferral at random and by confidence too.
        ax : matplotlib Axes, default=None
            Where to draw. By default in a new figure.
        **kwargs : dict
            Passed to matplotlib's ``plot`` for the curve.

        Returns
        -------
        display : DeferralCurveDisplay
            The drawn display.
        """
        check_choice(metric, "metric", ("auto", "accuracy", "loss"))
        check_two_stage(estimator, cls)
        evaluation = Evaluation(estimator, X, y, Z, sample_weight).check_complete()
        weight, own, stops = evaluation.weight, evaluation.run(), by_route(evaluation)
        if metric == "accuracy" and evaluation.task.classes is None:
            raise ValueError('A regressor has no accuracy. Use metric="loss".')
        if metric == "auto":
            task = evaluation.task
            counts_errors = task.classes is not None and not callable(task.error_costs)
            metric = "accuracy" if counts_errors else "loss"

        def heights(outcome: Outcome) -> np.ndarray:
            return outcome.error_cost if metric == "loss" else outcome.decision == evaluation.truth

        route, log_odds = 1 + evaluation.step(0).choice(), evaluation.step(0).log_odds
        route = np.where(route > 0, route, log_odds.argmax(axis=1) + 1)
        ends = heights(stops[0]), heights(pick(evaluation, stops, route))
        share, curve = _curve(expit(log_odds.max(axis=1)), *ends, weight)
        display = cls(
            share_deferred=share,
            accuracy=curve if metric == "accuracy" else None,
            loss=curve if metric == "loss" else None,
            operating_point=(evaluation.mean(own.buys), evaluation.mean(heights(own))),
            confidence_curve=_curve(evaluation.uncertainty(stops[0]), *ends, weight),
            name=name,
        )
        return display.plot(ax, references=references, **kwargs)

    @classmethod
    def from_predictions(
        cls,
        y_true: ArrayLike,
        y_first: ArrayLike,
        y_second: ArrayLike,
        priority: ArrayLike,
        *,
        sample_weight: ArrayLike | None = None,
        name: str | None = None,
        references: bool = True,
        ax: Any = None,
        **kwargs: Any,
    ) -> "DeferralCurveDisplay":
        """Draw the curve of any two classifiers and a ranking of the rows.

        Parameters
        ----------
        y_true : array-like of shape (n_samples,)
            True classes.
        y_first : array-like of shape (n_samples,)
            Predictions from the cheap columns.
        y_second : array-like of shape (n_samples,)
            Predictions from all columns.
        priority : array-like of shape (n_samples,)
            Rows of higher priority are deferred first, such as by ``defer_proba``.
        sample_weight : array-like of shape (n_samples,), default=None
            Weights of the rows.
        name : str, default=None
            The curve's name in the legend.
        references : bool, default=True
            Whether to draw deferral at random too.
        ax : matplotlib Axes, default=None
            Where to draw. By default in a new figure.
        **kwargs : dict
            Passed to matplotlib's ``plot`` for the curve.

        Returns
        -------
        display : DeferralCurveDisplay
            The drawn display.
        """
        n_rows = common_length(
            {"y_true": y_true, "y_first": y_first, "y_second": y_second, "priority": priority},
            {"sample_weight": sample_weight},
        )
        rows = np.empty((n_rows, 0))
        truth = read_labels(y_true, rows)
        hits = [
            same_labels(truth, read_labels(labels, rows), label)
            for label, labels in (("y_first", y_first), ("y_second", y_second))
        ]
        weight = read_weights(sample_weight, rows)
        share, accuracy = _curve(as_finite(priority, "priority"), hits[0], hits[1], weight)
        display = cls(share_deferred=share, accuracy=accuracy, name=name)
        return display.plot(ax, references=references, **kwargs)
