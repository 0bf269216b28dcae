"""Quality against spend, over a path of models."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from .._data.warn import warns_once
from .._training.evaluation import Evaluation, Outcome, path_evaluations
from .._typing import Cost, Floats, Table
from ._curve import CurveDisplay
from ._plotting import REFERENCE, as_percent, as_text
from ._references import fixed_policies


class SpendCurveDisplay(CurveDisplay):
    """Quality against spend: a point for each of several models, beside the fixed policies.

    For a :class:`~sklearn_twostage.ModelRouter` the fixed policies are the single models. For
    any other estimator they are never buying and always buying. Create it with :meth:`from_path`.

    Parameters
    ----------
    spend : ndarray of shape (n_models,)
        Each model's mean spend a row, in rising order.
    loss : ndarray of shape (n_models,)
        The mean cost of its answers, without the spend.
    fixed : dict, default=None
        From the name of each fixed policy to its spend and its loss.
    quality : str, default=None
        What 1 minus the loss is called, such as "Accuracy", to draw that in percent. None draws
        the loss itself.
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
    >>> from sklearn_twostage import TwoStageClassifier, cost_path
    >>> from sklearn_twostage.inspection import SpendCurveDisplay
    >>> from sklearn_twostage.oracles import SlantedSigmoidTask
    >>> X, Z, y = SlantedSigmoidTask(2).sample(400, random_state=0)
    >>> model = TwoStageClassifier(price=20, random_state=0)
    >>> path = cost_path(model, X[:200], Z[:200], y[:200], cs=[0.01, 0.05, 0.2])
    >>> list(SpendCurveDisplay.from_path(path, X[200:], y[200:], Z=Z[200:]).fixed)
    ['never buy', 'always buy']
    """

    _style: ClassVar = {"marker": "o"}

    def __init__(
        self,
        *,
        spend: Floats,
        loss: Floats,
        fixed: dict[str, tuple[float, float]] | None = None,
        quality: str | None = None,
        name: str | None = None,
    ) -> None:
        self.spend = spend
        self.loss = loss
        self.fixed = fixed
        self.quality = quality
        self.name = name

    def _height(self, loss: Any) -> Any:
        return 1 - np.asarray(loss) if self.quality else loss

    def _points(self) -> tuple[Floats, Floats]:
        return self.spend, self._height(self.loss)

    def _finish(self, ax: Any, label: str, references: bool) -> None:
        fixed = self.fixed if references and self.fixed else {}
        middle = max([*self.spend, *(spend for spend, _ in fixed.values())]) / 2
        for name, (spend, loss) in fixed.items():
            point = spend, self._height(loss)
            ax.plot(*point, "D", **REFERENCE)
            # Labels go on the worse side of their points, away from the curve.
            place = {"xytext": (0, -14 if self.quality else 8), "textcoords": "offset points"}
            side = "left" if spend < middle else "right"
            ax.annotate(as_text(name), point, ha=side, color="0.3", **place)
        ax.margins(y=0.1)
        ax.set(xlabel="Mean spend a row", ylabel=self.quality or "Mean loss (lower is better)")
        if self.quality:
            as_percent(ax.yaxis)
        ax.legend(loc="best")

    @classmethod
    @warns_once
    def from_path(
        cls,
        estimators: Sequence[Any],
        X: Table,
        y: Any,
        *,
        Z: Any = None,
        price: Cost | None = None,
        sample_weight: Any = None,
        name: str | None = None,
        references: bool = True,
        ax: Any = None,
        **kwargs: Any,
    ) -> "SpendCurveDisplay":
        """Draw what each of several models spends and achieves on held-out rows.

        The height is the accuracy of classifiers without a cost matrix, 1 minus the loss of
        routers whose losses lie between 0 and 1, and otherwise the loss. Where the models'
        stages differ, a fixed policy uses the best of them.

        Parameters
        ----------
        estimators : list of estimators
            Fitted models, such as the result of ``cost_path``, or one model under many budgets.
        X : {frame, array-like, sparse matrix} of shape (n_samples, n_features)
            Rows that the models have not seen, as their ``predict`` takes them.
        y : array-like of shape (n_samples,) or (n_samples, n_models)
            The true answers, or the losses of the fixed models, as in ``fit``.
        Z : {frame, array-like, sparse matrix} or dict, default=None
            The costly columns of all rows, unless X holds them.
        price : float, callable or dict, default=None
            What the purchases really cost, in any unit, such as dollars. By default the models'
            ``price``, or else their ``c``, which must then be the same for all.
        sample_weight : array-like of shape (n_samples,), default=None
            Weights of the rows.
        name : str, default=None
            The curve's name in the legend.
        references : bool, default=True
            Whether to draw the fixed policies too.
        ax : matplotlib Axes, default=None
            Where to draw. By default in a new figure.
        **kwargs : dict
            Passed to matplotlib's ``plot`` for the curve.

        Returns
        -------
        display : SpendCurveDisplay
            The drawn display.
        """
        evaluations = path_evaluations(estimators, X, y, Z, sample_weight)
        first, prices = evaluations[0], evaluations[0].prices(price)
        if not all(
            np.array_equal(evaluation.prices(price).own, prices.own) for evaluation in evaluations
        ):
            raise ValueError(
                "The models charge different prices, so their spends don't belong on one axis. "
                "Pass what the purchases really cost as price."
            )

        def point(outcome: Outcome) -> tuple[float, float]:
            return first.mean(outcome.spend(prices)), first.mean(outcome.error_cost)

        fixed: dict[str, tuple[float, float]] = {}
        for evaluation in evaluations:
            for label, outcome in fixed_policies(evaluation, evaluation.main_paths()).items():
                own, label = (
                    point(outcome),
                    label.removeprefix("always " * evaluation.task.must_buy),
                )
                fixed[label] = min(own, fixed.get(label, own), key=lambda place: place[::-1])
        spend, loss = np.transpose(sorted(point(evaluation.run()) for evaluation in evaluations))
        display = cls(spend=spend, loss=loss, fixed=fixed, quality=_quality(first), name=name)
        return display.plot(ax, references=references, **kwargs)


def _quality(evaluation: Evaluation) -> str | None:
    if evaluation.task.classes is not None:
        return "Accuracy" if evaluation.task.error_costs is None else None
    if evaluation.task.must_buy and 0 <= np.nanmin(evaluation.y) <= np.nanmax(evaluation.y) <= 1:
        return "Quality (1 minus the loss)"
    return None
