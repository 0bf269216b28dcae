"""The blend's smooth learners: an additive logistic model, and kernel ridge in a learned metric."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from .._data.folds import Folds, restrict_folds
from .._tasks.classes import softmax
from .._typing import Floats, Matrix
from .crossfit import Piece, Targets
from .encoder import row_blocks
from .kernel import choose_landmarks, matern, squared_distances
from .pool import Pool, fit_pool

#: With more columns, the additive model is linear and the metric is diagonal.
_WIDE = 100
_PENALTIES = 10 * 0.2 ** np.arange(7)


class Warp:
    """Tame skew and outliers: the sum of a column's rank and its damped standard score.

    The rank alone would lose real gaps between values, and the score alone lets a heavy tail
    squeeze all other rows together.
    """

    def __init__(self, columns: Floats) -> None:
        sample = columns[:: max(len(columns) // 20_000, 1)]
        self.centre, spread = sample.mean(axis=0), sample.std(axis=0)
        self.spread = np.where(spread > 0, spread, 1)
        self.ranks: dict[int, tuple[Floats, Floats]] = {}
        for j, column in enumerate(sample.T):
            values, counts = np.unique(column, return_counts=True)
            if len(values) > 2:
                kept = np.unique(np.linspace(0, len(values) - 1, 200).astype(int))
                self.ranks[j] = values[kept], ((counts.cumsum() - counts / 2) / len(column))[kept]
        warped = self._unscaled(sample)
        self.origin = warped.mean(axis=0)
        # A flag is not scaled by its frequency, or a rare one would dominate every distance.
        graded = np.isin(np.arange(sample.shape[1]), list(self.ranks))
        unit = np.where(graded, warped.std(axis=0), np.ptp(warped, axis=0) / 1.5)
        self.unit = np.where(unit > 0, unit, np.inf)

    def _unscaled(self, columns: Floats) -> Floats:
        warped = np.arcsinh((columns - self.centre) / self.spread)
        for j, (values, ranks) in self.ranks.items():
            warped[:, j] += np.sqrt(12) * np.interp(columns[:, j], values, ranks)
        return warped

    def __call__(self, columns: Floats) -> Floats:
        return (self._unscaled(columns) - self.origin) / self.unit


class AdditiveBasis:
    """Each warped column, and a kink at each of its quartiles."""

    def __init__(self, warp: Warp, columns: Floats) -> None:
        self.warp = warp
        warped = warp(columns[:: max(len(columns) // 20_000, 1)])
        graded = np.array(list(warp.ranks) if len(warp.ranks) <= _WIDE else [], dtype=int)
        self.knot_column = np.tile(graded, 3)
        self.knots = np.quantile(warped, [0.25, 0.5, 0.75], axis=0)[:, graded].ravel()
        self.origin = np.abs(warped[:, self.knot_column] - self.knots).mean(axis=0)

    def __call__(self, columns: Floats) -> Floats:
        warped = self.warp(columns)
        kinks = np.abs(warped[:, self.knot_column] - self.knots) - self.origin
        return np.hstack([warped, 0.35 * kinks])  # small, so that the penalty favours lines


def _ridge_terms(estimate: Floats) -> list[Floats]:
    return [estimate, np.log(np.maximum(estimate, 0) + 0.02)]


@dataclass(frozen=True)
class RidgeScorer:
    """Kernel ridge regression on the class indicators, calibrated into probabilities."""

    warp: Warp
    metric: Matrix
    landmarks: Floats
    coef: Floats
    prior: Floats
    pool: Pool

    def __call__(self, columns: Floats) -> Floats:
        points = self.warp(columns) @ self.metric
        estimate = self.prior + _expand(points, self.landmarks, self.coef)
        return softmax(self.pool(_ridge_terms(estimate)))


def _expand(points: Floats, landmarks: Floats, coef: Floats) -> Floats:
    blocks = row_blocks(len(points), len(landmarks))
    return np.vstack([matern(points[rows], landmarks) @ coef for rows in blocks])


def _cross_validated_ridge(
    points: Floats, landmarks: Floats, target: Floats, weight: Floats, folds: Folds, grid: Floats
) -> tuple[float, Floats, list[Floats]]:
    """Return the best penalty, the coefficients for all rows, and those of each fold."""
    root = np.sqrt(weight)[:, None]
    design, target = matern(points, landmarks), target * root
    design *= root
    norm = matern(landmarks, landmarks) + 1e-6 * np.eye(len(landmarks))
    gram, moment = design.T @ design, design.T @ target

    def solve(gram: Floats, moment: Floats, penalty: float) -> Floats:
        # Not SciPy's Cholesky: its BLAS is not NumPy's, and their threads fight in a loop.
        return np.linalg.solve(gram + penalty * norm, moment)

    errors, coefs = np.zeros(len(grid)), []
    for train, test in folds:
        left_out = np.delete(np.arange(len(points)), train)
        part = design[left_out]
        fold_gram, fold_moment = gram - part.T @ part, moment - part.T @ target[left_out]
        coefs.append([solve(fold_gram, fold_moment, penalty) for penalty in grid])
        tested = np.searchsorted(left_out, test)
        errors += [(((part @ coef)[tested] - target[test]) ** 2).sum() for coef in coefs[-1]]
    best = int(errors.argmin())
    return grid[best], solve(gram, moment, grid[best]), [fold[best] for fold in coefs]


def _unit_variance(metric: Matrix, warped: Floats) -> Matrix:
    return metric / np.sqrt((warped @ metric).var(axis=0).sum() or 1.0)


def _gradient_metric(points: Floats, landmarks: Floats, coef: Floats, metric: Matrix) -> Matrix:
    """Stretch the directions in which the fitted function varies.

    This is the average outer product of its gradients, as in the recursive feature machines
    of Radhakrishnan et al., shrunk towards its diagonal.
    """
    slope = np.exp(-np.sqrt(squared_distances(points, landmarks)))
    outer = 0.0
    for column in coef.T:
        gradient = (slope @ column)[:, None] * points - slope @ (column[:, None] * landmarks)
        gradient = gradient @ metric.T
        outer += (gradient**2).sum(axis=0) if sparse.issparse(metric) else gradient.T @ gradient
    if not np.any(outer):
        return metric
    if sparse.issparse(metric):
        return sparse.diags(np.sqrt(outer))
    values, vectors = np.linalg.eigh(0.3 * outer + 0.7 * np.diag(np.diag(outer)))
    return vectors * np.sqrt(np.maximum(values, 1e-6 * values.max()))


def fit_kernel_ridge(warp: Warp, columns: Floats, targets: Targets, seed: int) -> Piece:
    """Learn a metric with a small kernel, then cross-fit a larger one in that metric."""
    n_classes = len(targets.classes)
    n_landmarks = int(np.clip(100 * n_classes, 400, 2500))
    warped = warp(columns)
    # At most 25 million kernel values are held at once; further rows are only predicted.
    used = np.random.default_rng(seed).permutation(len(warped)) < 25_000_000 // n_landmarks
    sample, folds = warped[used], restrict_folds(targets.folds, used)
    weight = targets.weight[used] / targets.weight[used].mean()
    indicators = np.eye(n_classes)[targets.y[used]]
    prior = np.average(indicators, axis=0, weights=weight)
    problem = (indicators - prior, weight, folds)

    width = warped.shape[1]
    metric = sparse.identity(width, format="dia") if width > _WIDE else np.eye(width)
    metric = 1.2 * _unit_variance(metric, sample)
    for step in range(2):
        points = sample @ metric
        landmarks = choose_landmarks(points, 150, seed + step)
        penalty, coef, _ = _cross_validated_ridge(points, landmarks, *problem, _PENALTIES)
        probes = points[:: max(len(points) // 1000, 1)]
        metric = 1.2 * _unit_variance(_gradient_metric(probes, landmarks, coef, metric), sample)

    points = warped @ metric
    landmarks = choose_landmarks(points, n_landmarks, seed)
    grid = penalty * np.array([4, 1, 1 / 4])
    _, coef, fold_coefs = _cross_validated_ridge(points[used], landmarks, *problem, grid)
    tests = [test for _, test in targets.folds]
    estimates = [
        prior + _expand(points[test], landmarks, fold_coef)
        for test, fold_coef in zip(tests, fold_coefs, strict=True)
    ]
    rows = np.concatenate(tests)
    terms = _ridge_terms(np.vstack(estimates))
    weight = targets.weight[rows] / targets.weight.mean()
    pool = fit_pool(terms, targets.y[rows], weight, start=[1.0, 0.5], penalty=0.1, bias=False)
    held_out = [
        (test, softmax(pool(_ridge_terms(estimate))))
        for test, estimate in zip(tests, estimates, strict=True)
    ]
    return Piece(held_out, RidgeScorer(warp, metric, landmarks, coef, prior, pool))
