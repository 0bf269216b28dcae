"""Two Gaussian classes with correlated cheap and costly features."""

from numbers import Real
from typing import Any

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import expit, logit, ndtr, ndtri
from sklearn.utils import check_array

from .._data.checks import check_number
from .._typing import Cost, Floats, Ints
from ._integration import Points, midpoint_rule, sobol_replicates
from ._task import TwoStageTask


class GaussianTask(TwoStageTask):
    """Two Gaussian classes that share a covariance, in any number of dimensions.

    X is the first `n_cheap` coordinates and Z the rest. Both log-odds are linear, so
    posteriors and gains are closed forms, and the Bayes risk is a one-dimensional quadrature
    good to about 1e-9. A model's risk comes from randomised quasi-Monte Carlo.

    Parameters
    ----------
    means : array-like of shape (2, n_features)
        The means of classes 0 and 1.
    covariance : array-like of shape (n_features, n_features), default=None
        The covariance within each class, positive definite. By default the identity.
    n_cheap : int
        Number of cheap features, from 1 to ``n_features - 1``.
    prior : float, default=0.5
        Probability of class 1.

    Examples
    --------
    Z has the same mean in both classes, and still pays, because it reveals noise in X:

    >>> from sklearn_twostage.oracles import GaussianTask
    >>> task = GaussianTask([[0, 0], [1, 0]], [[1, 0.8], [0.8, 1]], n_cheap=1)
    >>> round(task.bayes_risk(c=1), 4), round(task.bayes_risk(c=0), 4)
    (0.3085, 0.2023)
    """

    n_classes = 2

    def __init__(
        self, means: Any, covariance: Any = None, *, n_cheap: int, prior: float = 0.5
    ) -> None:
        if np.ndim(means) != 2 or len(means) != 2 or np.shape(means)[1] < 2:
            raise ValueError(
                "means must have one row for each of two classes and at least two columns; "
                f"got shape {np.shape(means)}."
            )
        self.means = check_array(means, dtype=float, copy=True, input_name="means")
        n_features = self.means.shape[1]
        self.covariance, self._factor = _check_covariance(covariance, n_features)
        check_number(n_cheap, "n_cheap", integer=True, at_least=1, below=n_features)
        check_number(prior, "prior", above=0, below=1)
        self.n_cheap, self.prior = n_cheap, prior
        self._widths = (n_cheap, n_features - n_cheap)
        # The factor is triangular, so the first whitened coordinates depend on X alone and
        # the others are what Z adds. `_shift` is the whitened difference of the means.
        self._shift = solve_triangular(self._factor, self.means[1] - self.means[0], lower=True)

    def __repr__(self) -> str:
        return (
            f"GaussianTask(<{self.means.shape[1]} features>, n_cheap={self.n_cheap}, "
            f"prior={self.prior})"
        )

    def _draw(self, n: int, rng: np.random.RandomState) -> tuple[Floats, list[Floats], Ints]:
        y = (rng.uniform(size=n) < self.prior).astype(int)
        return (*self._features(y, rng.standard_normal((n, len(self._shift)))), y)

    def _points(self, n_points: int) -> Points:
        # Each class gets half of the points, however rare it is, and its prior as their weight.
        cube, weights = sobol_replicates(n_points, 1 + len(self._shift))
        y = (cube[:, 0] >= 0.5).astype(int)
        priors = np.where(y, self.prior, 1 - self.prior).reshape(weights.shape)
        return Points(*self._features(y, ndtri(cube[:, 1:])), 2 * priors * weights)

    def _first_posterior(self, X: Floats) -> Floats:
        return _posterior(self._log_odds(X))

    def _second_posterior(self, X: Floats, Z: Floats, option: int) -> Floats:
        return _posterior(self._log_odds(np.hstack([X, Z])))

    def _least_errors(self, X: Floats, costs: Floats) -> Floats:
        return self._least_errors_at(self._log_odds(X), costs)

    def _bayes_risk(self, c: Cost, costs: Floats) -> tuple[float, float]:
        if not isinstance(c, Real):
            return super()._bayes_risk(c, costs)
        prices = self._prices(c, np.zeros((1, self.n_cheap)))
        distance = np.linalg.norm(self._shift[: self.n_cheap])

        def weighted_total(noise: Floats) -> Floats:
            # Within a class, the log-likelihood ratio of X is N(+-distance^2 / 2, distance^2).
            total = np.zeros(len(noise))
            for sign, prior in ((-1, 1 - self.prior), (1, self.prior)):
                log_odds = logit(self.prior) + distance * (noise + sign * distance / 2)
                total += prior * (self._least_errors_at(log_odds, costs) + prices).min(axis=1)
            return total * np.exp(-(noise**2) / 2) / np.sqrt(2 * np.pi)

        return midpoint_rule(weighted_total, -8, 8, 2**17)

    def _features(self, y: Ints, noise: Floats) -> tuple[Floats, list[Floats]]:
        table = self.means[y] + noise @ self._factor.T
        return table[:, : self.n_cheap], [table[:, self.n_cheap :]]

    def _log_odds(self, leading: Floats) -> Floats:
        """Return the log-odds of class 1 given some leading coordinates."""
        d = leading.shape[1]
        coef = solve_triangular(self._factor[:d, :d], self._shift[:d], lower=True, trans="T")
        return logit(self.prior) + (leading - self.means[:, :d].mean(axis=0)) @ coef

    def _least_errors_at(self, log_odds: Floats, costs: Floats) -> Floats:
        posterior = _posterior(log_odds)
        first = (posterior @ costs).min(axis=1)
        distance = np.linalg.norm(self._shift[self.n_cheap :])
        stakes = np.array([costs[0, 1] - costs[0, 0], costs[1, 0] - costs[1, 1]])
        if distance == 0 or np.sign(stakes).prod() <= 0:  # Z cannot change the decision.
            return np.column_stack([first, first])
        # Z adds N(+-distance^2 / 2, distance^2) to the log-odds, and the best prediction
        # changes where they pass log(stakes[0] / stakes[1]).
        margin = (log_odds - np.log(stakes[0] / stakes[1])) / distance
        above = ndtr(margin[:, np.newaxis] + [-distance / 2, distance / 2])
        high = int(stakes[0] > 0)
        second = posterior * (above * costs[:, high] + (1 - above) * costs[:, 1 - high])
        return np.column_stack([first, second.sum(axis=1)])


def _posterior(log_odds: Floats) -> Floats:
    return np.column_stack([expit(-log_odds), expit(log_odds)])


def _check_covariance(covariance: Any, n_features: int) -> tuple[Floats, Floats]:
    """Return the covariance and its lower Cholesky factor."""
    if covariance is None:
        return np.eye(n_features), np.eye(n_features)
    if np.shape(covariance) != (n_features, n_features):
        raise ValueError(
            f"covariance must have shape {(n_features, n_features)} to match means; got "
            f"{np.shape(covariance)}."
        )
    matrix = check_array(covariance, dtype=float, copy=True, input_name="covariance")
    scales = np.sqrt(np.abs(np.diag(matrix)))
    if (np.abs(matrix - matrix.T) > 1e-6 * np.outer(scales, scales)).any():
        raise ValueError("covariance must be symmetric.")
    try:
        return matrix, np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError as error:
        raise ValueError(
            "covariance must be positive definite; remove features that others determine."
        ) from error
