"""The synthetic task of Regol et al."""

from functools import partial
from numbers import Real

import numpy as np
from scipy.special import expit, logit

from .._data.checks import check_number
from .._typing import Cost, Floats, Ints
from ._integration import Points, midpoint_rule, sobol_replicates
from ._task import TwoStageTask


class SlantedSigmoidTask(TwoStageTask):
    """The synthetic task of Regol et al., for any number of classes.

    X and Z are independent and uniform on [-1, 1]. The range of X is cut into ``K - 1``
    equal bins, and in bin ``i`` only the classes ``i`` and ``i + 1`` occur:
    ``P(y = i | x, z) = sigmoid(u + z)``, where ``u`` runs from -1 to 1 across the bin.
    Z pays in a strip around the middle of each bin. With equal error costs, no Bayes risk
    depends on K.

    Posteriors and gains are closed forms, and the Bayes risk is a quadrature good to about
    1e-9. A model's risk comes from randomised quasi-Monte Carlo.

    Parameters
    ----------
    n_classes : int, default=5
        Number of classes, K.

    Examples
    --------
    >>> from sklearn_twostage.oracles import SlantedSigmoidTask
    >>> task = SlantedSigmoidTask(n_classes=5)
    >>> X, Z, y = task.sample(1000, random_state=0)
    >>> round(task.bayes_risk(c=0.05), 8)
    0.37623246
    >>> task.bayes_defer([[0.0], [0.25]], c=0.05)
    array([False,  True])
    """

    _widths = (1, 1)

    def __init__(self, n_classes: int = 5) -> None:
        check_number(n_classes, "n_classes", integer=True, at_least=2)
        self.n_classes = int(n_classes)

    def __repr__(self) -> str:
        return f"SlantedSigmoidTask(n_classes={self.n_classes})"

    def _draw(self, n: int, rng: np.random.RandomState) -> tuple[Floats, list[Floats], Ints]:
        X, Z = rng.uniform(-1, 1, size=(2, n, 1))
        bins, u = self._locate(X)
        return X, [Z], bins + (rng.uniform(size=n) >= expit(u + Z[:, 0]))

    def _points(self, n_points: int) -> Points:
        cube, weights = sobol_replicates(n_points, 2)
        return Points(2 * cube[:, :1] - 1, [2 * cube[:, 1:] - 1], weights)

    def _check_support(self, values: Floats, block: int, name: str) -> None:
        if (np.abs(values) > 1).any():
            raise ValueError(f"{name} has values outside [-1, 1], where the task is not defined.")

    def _first_posterior(self, X: Floats) -> Floats:
        bins, u = self._locate(X)
        return self._spread(bins, _mean_sigmoid(u))

    def _second_posterior(self, X: Floats, Z: Floats, option: int) -> Floats:
        bins, u = self._locate(X)
        return self._spread(bins, expit(u + Z[:, 0]))

    def _least_errors(self, X: Floats, costs: Floats) -> Floats:
        bins, u = self._locate(X)
        errors = np.empty((len(X), 2))
        for i in np.unique(bins):
            errors[bins == i] = _least_errors_in_bin(u[bins == i], costs[i], costs[i + 1])
        return errors

    def _bayes_risk(self, c: Cost, costs: Floats) -> tuple[float, float]:
        if not isinstance(c, Real):
            return super()._bayes_risk(c, costs)
        prices = self._prices(c, np.zeros((1, 1)))

        def least_total(i: int, u: Floats) -> Floats:
            return (_least_errors_in_bin(u, costs[i], costs[i + 1]) + prices).min(axis=1) / 2

        bins = range(self.n_classes - 1)
        risk, error = np.mean(
            [midpoint_rule(partial(least_total, i), -1, 1, 2**14) for i in bins], axis=0
        )
        return float(risk), float(error)

    def _locate(self, X: Floats) -> tuple[Ints, Floats]:
        """Return each row's bin and its place `u` within it."""
        position = (X[:, 0] + 1) * (self.n_classes - 1) / 2
        bins = np.minimum(position.astype(int), self.n_classes - 2)
        return bins, 2 * (position - bins) - 1

    def _spread(self, bins: Ints, p: Floats) -> Floats:
        """Give probability `p` to each bin's lower class and the rest to its upper class."""
        posterior, rows = np.zeros((len(p), self.n_classes)), np.arange(len(p))
        posterior[rows, bins], posterior[rows, bins + 1] = p, 1 - p
        return posterior


def _mean_sigmoid(u: Floats) -> Floats:
    """Average sigmoid(u + z) over z; the sigmoid's antiderivative is log(1 + exp(s))."""
    return (np.logaddexp(0, u + 1) - np.logaddexp(0, u - 1)) / 2


def _least_errors_in_bin(u: Floats, lower: Floats, upper: Floats) -> Floats:
    """Return both stages' least error costs, given the cost rows of the bin's two classes.

    Predicting class k costs ``upper[k] + slope[k] * p`` when the lower class has probability
    p. The second stage follows the lower envelope of these lines, piece by piece in z.
    """
    slope, mean_p = lower - upper, _mean_sigmoid(u)
    first, second = np.full(len(u), np.inf), np.zeros(len(u))
    k, start = np.lexsort((slope, upper))[0], 0.0
    while start < 1:
        flatter = np.flatnonzero(slope < slope[k])
        crossings = (upper[flatter] - upper[k]) / (slope[k] - slope[flatter])
        stop = max(start, crossings.min(initial=1.0))
        a, b = (np.clip(logit(p), u - 1, u + 1) for p in (start, stop))
        second += (upper[k] * (b - a) + slope[k] * (np.logaddexp(0, b) - np.logaddexp(0, a))) / 2
        first = np.minimum(first, upper[k] + slope[k] * mean_p)
        k, start = (flatter[crossings.argmin()] if stop < 1 else k), stop
    return np.column_stack([first, second])
