"""Net benefit, after the spend, against the risk at which one would act."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._data.arrays import as_finite
from .._data.checks import check_number
from .._data.header import listing
from .._data.warn import warns_once
from .._policy.policy import policy_of
from .._tasks.classes import softmax
from .._training.evaluation import Evaluation, Outcome
from .._typing import Bools, Cost, Floats, Table
from ..metrics._draws import own_columns
from ._curve import CurveDisplay
from ._plotting import REFERENCE, as_percent, as_text
from ._references import fixed_policies
from ._statistics import running_totals

_N_THRESHOLDS = 100


class DecisionCurveDisplay(CurveDisplay):
    """A decision curve: net benefit, after the spend, against the threshold for acting.

    Whoever treats a patient from a probability of *t* on holds that a needless treatment does
    ``t / (1 - t)`` times the harm of a missed case. The net benefit is the share of rows that are
    cases found, less that many times the share of false alarms, less the mean spend over what
    finding a case is worth. The curve shows for which such views the model is the best policy,
    without agreeing on one. The purchases are the model's own at every threshold. Create it with
    :meth:`from_estimator`.

    Parameters
    ----------
    thresholds : ndarray of shape (n_thresholds,)
        Probabilities, in rising order.
    net_benefit : ndarray of shape (n_thresholds,)
        The model's, in cases found a row.
    prevalence : float
        The share of rows that are cases, which gives the net benefit of treating all.
    fixed : dict, default=None
        The net benefit of each fixed policy, such as never buying, by name.
    operating_point : tuple of (float, float), default=None
        The threshold that the model's error costs imply, and the net benefit there.
    name : str, default=None
        The curve's name in the legend.

    Attributes
    ----------
    line_ : matplotlib Line2D
        The model's curve.
    ax_ : matplotlib Axes
        The axes with the curve.
    figure_ : matplotlib Figure
        Their figure.

    See Also
    --------
    compare_policies : The same comparison at the model's own error costs, with intervals.

    Examples
    --------
    >>> from sklearn_twostage import TwoStageClassifier
    >>> from sklearn_twostage.inspection import DecisionCurveDisplay
    >>> from sklearn_twostage.oracles import SlantedSigmoidTask
    >>> X, Z, y = SlantedSigmoidTask(2).sample(400, random_state=0)
    >>> model = TwoStageClassifier(random_state=0).fit(X[:200], Z[:200], y[:200])
    >>> display = DecisionCurveDisplay.from_estimator(model, X[200:], y[200:], Z=Z[200:])
    >>> list(display.fixed), display.operating_point[0]
    (['never buy', 'always buy'], 0.5)
    """

    def __init__(
        self,
        *,
        thresholds: Floats,
        net_benefit: Floats,
        prevalence: float,
        fixed: dict[str, Floats] | None = None,
        operating_point: tuple[float, float] | None = None,
        name: str | None = None,
    ) -> None:
        self.thresholds = thresholds
        self.net_benefit = net_benefit
        self.prevalence = prevalence
        self.fixed = fixed
        self.operating_point = operating_point
        self.name = name

    def _points(self) -> tuple[Floats, Floats]:
        return self.thresholds, self.net_benefit

    def _finish(self, ax: Any, label: str, references: bool) -> None:
        if self.operating_point is not None:
            self._mark(self.operating_point, f"{label} at its own costs")
        if references:
            t = np.asarray(self.thresholds)
            for k, (name, curve) in enumerate((self.fixed or {}).items()):
                dashes = "--" if k == 0 else (0, (6, 2, *[1, 2] * k))
                ax.plot(t, curve, linestyle=dashes, label=as_text(name), **REFERENCE)
            everyone = self.prevalence - (1 - self.prevalence) * t / (1 - t)
            ax.plot(t, everyone, ":", label="treat all", **REFERENCE)
            ax.plot(t, 0 * t, color="black", linewidth=0.8, label="treat none")
        # Far below treating none, a policy is of no interest.
        lowest = min(-0.15 * self.prevalence, 1.3 * np.max(self.net_benefit))
        ax.set_ylim(lowest, 1.05 * self.prevalence)
        ax.set(xlabel="Probability from which to treat", ylabel="Net benefit (cases found a row)")
        as_percent(ax.xaxis)
        ax.legend(loc="best")

    @classmethod
    @warns_once
    def from_estimator(
        cls,
        estimator: Any,
        X: Table,
        y: Any,
        *,
        Z: Any = None,
        pos_label: Any = None,
        benefit: float | None = None,
        price: Cost | None = None,
        thresholds: ArrayLike | None = None,
        sample_weight: Any = None,
        name: str | None = None,
        references: bool = True,
        ax: Any = None,
        **kwargs: Any,
    ) -> "DecisionCurveDisplay":
        """Draw the decision curve of a fitted classifier on held-out rows.

        Parameters
        ----------
        estimator : estimator
            A fitted classifier that buys, or a pipeline or fitted search that ends in one.
        X : {frame, array-like, sparse matrix} of shape (n_samples, n_features)
            Rows that the model has not seen, as ``estimator.predict`` takes them.
        y : array-like of shape (n_samples,)
            True classes.
        Z : {frame, array-like, sparse matrix}, callable or dict, default=None
            The costly columns of all rows, unless X holds them.
        pos_label : label or list of labels, default=None
            The classes that are cases. None is the second of two classes.
        benefit : float, default=None
            What finding a case is worth, in the money of the prices. By default the mean by which
            the model's cost of missing one exceeds that of finding it.
        price : float, callable or dict, default=None
            What a purchase is charged. By default the model's ``price``, or else its ``c``.
        thresholds : array-like of shape (n_thresholds,), default=None
            Probabilities below 1. By default up to three times the greater of the model's own
            threshold and the share of cases, and at most 0.9.
        sample_weight : array-like of shape (n_samples,), default=None
            Weights of the rows.
        name : str, default=None
            The curve's name in the legend.
        references : bool, default=True
            Whether to draw never buying, always buying, treating all and treating none too.
        ax : matplotlib Axes, default=None
            Where to draw. By default in a new figure.
        **kwargs : dict
            Passed to matplotlib's ``plot`` for the curve.

        Returns
        -------
        display : DecisionCurveDisplay
            The drawn display.
        """
        check_number(benefit, "benefit", above=0, also=[None])
        if (classes := (policy := policy_of(estimator)).task.classes) is None:
            raise TypeError(
                f"A decision curve needs classes, but a {policy.owner} has none. Use "
                "SpendCurveDisplay."
            )
        codes = _case_codes(pos_label, classes.tolist())
        table = own_columns(policy, X)
        evaluation = Evaluation(estimator, table, y, Z, sample_weight).check_complete()
        is_case, prices = np.isin(evaluation.truth, codes), evaluation.prices(price)
        if not 0 < (prevalence := evaluation.mean(is_case)) < 1:
            raise ValueError("y must hold both cases and other rows. Check it, and pos_label.")
        missed, harm = _stakes(evaluation, codes, is_case)
        if not (worth := benefit or missed) > 0:
            raise ValueError("By the model's costs, finding a case is worth nothing. Pass benefit.")
        own = harm / (harm + missed) if harm > 0 < missed else np.nan
        if thresholds is None:
            highest = np.fmax(min(3 * np.fmax(own, prevalence), 0.9), own)
            thresholds = np.linspace(0, highest, _N_THRESHOLDS + 1)[1:]
        grid = np.sort(as_finite(thresholds, "thresholds"), axis=None)
        if len(grid) < 2 or grid[0] < 0 or grid[-1] >= 1:
            raise ValueError("thresholds must list at least two probabilities, all below 1.")
        hits = np.c_[is_case, ~is_case] * (evaluation.weight / evaluation.weight.sum())[:, None]

        def net_benefit(outcome: Outcome, t: Floats) -> Floats:
            chance = softmax(outcome.trace.output)[:, codes].sum(axis=1)
            ranked, totals = running_totals(chance, hits)
            found, false = totals[np.searchsorted(-ranked, -t, side="right") - 1].T
            return found - false * t / (1 - t) - evaluation.mean(outcome.spend(prices)) / worth

        model, fixed = evaluation.run(), fixed_policies(evaluation, evaluation.main_paths())
        is_shown = grid[0] <= own <= grid[-1]
        display = cls(
            thresholds=grid,
            net_benefit=net_benefit(model, grid),
            prevalence=prevalence,
            fixed={label: net_benefit(outcome, grid) for label, outcome in fixed.items()},
            operating_point=(own, net_benefit(model, np.r_[own]).item()) if is_shown else None,
            name=name,
        )
        return display.plot(ax, references=references, **kwargs)


def _case_codes(pos_label: Any, classes: list[Any]) -> list[int]:
    if pos_label is None and len(classes) == 2:
        return [1]
    wanted = (
        list(pos_label) if isinstance(pos_label, list | tuple | set | np.ndarray) else [pos_label]
    )
    codes = [code for code, label in enumerate(classes) if label in wanted]
    if not 0 < len(codes) == len(set(wanted)) < len(classes):
        raise ValueError(
            f"pos_label must be one or some of the classes {listing(classes)}, but not all; got "
            f"{pos_label!r}."
        )
    return codes


def _stakes(evaluation: Evaluation, codes: list[int], is_case: Bools) -> tuple[float, float]:
    """Return by how much, on average, the wrong side costs more: for a case, and for another."""
    task, n_rows = evaluation.task, evaluation.n_rows
    costs = np.array(
        [task.cost(evaluation.truth, np.full(n_rows, k)) for k in range(task.n_outputs)]
    )
    saving = np.delete(costs, codes, axis=0).min(axis=0) - costs[codes].min(axis=0)
    missed = np.average(saving, weights=evaluation.weight * is_case)
    return float(missed), -float(np.average(saving, weights=evaluation.weight * ~is_case))
