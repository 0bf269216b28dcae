"""Smooth functions of the columns: an additive basis, and kernel ridge in a learned metric."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.linalg import cho_solve

from ..._storage.codec import stored
from ..._tasks.classes import softmax
from ..._typing import Bools, Floats, Ints, Matrix
from ..calibration import Pool, estimate_terms, fit_pool
from ..crossfit import Models, Targets
from ..encoder import row_blocks
from ..kernel import choose_landmarks, matern, squared_distances
from .objective import is_even, sample_of, truth_of

#: With more columns, the additive model is linear and the metric is diagonal.
_WIDE = 100
#: A column's ranks and quartiles are taken from about this many rows, and kept at so many points.
_SAMPLE_ROWS, _RANK_POINTS = 20_000, 200
#: The ridge's penalties, against the summed squared error.
_PENALTIES = 10 * 0.2 ** np.arange(7)
#: The points' typical distance from their centre, in lengths of the kernel. Class indicators have
#: edges. Numbers are mostly smooth, and a longer kernel follows them further into the tails.
_SPREAD, _SPREAD_OF_NUMBERS = 1.2, 0.5
#: The metric is learned in two steps, from a small kernel and its gradients at a few rows.
_METRIC_LANDMARKS, _GRADIENT_ROWS = 150, 600
#: With fewer rows than this for each column, a metric flatters the rows that it was learned on, and
#: the blend would overrate the kernel. Each fold then learns its own, unless many classes make that
#: too slow.
_ROWS_A_COLUMN, _FEW_OUTPUTS = 100, 3
#: This many held-out rows can tell two penalties apart.
_TUNING_ROWS = 600
#: Kernel values are computed in blocks this much smaller than usual, which stay in the cache.
_IN_CACHE = 16
#: Keeps the kernel of landmarks that nearly coincide invertible.
_JITTER = 1e-6


@stored("warp")
class Warp:
    """Tame skew and outliers: the sum of a column's rank and its damped standard score.

    The rank alone would lose real gaps between values, and the score alone lets a heavy tail
    squeeze all other rows together.
    """

    def __init__(self, columns: Floats) -> None:
        sample = columns[:: max(len(columns) // _SAMPLE_ROWS, 1)]
        self.centre, spread = sample.mean(axis=0), sample.std(axis=0)
        self.spread = np.where(spread > 0, spread, 1)
        self.ranks: dict[int, tuple[Floats, Floats]] = {}
        for j, column in enumerate(sample.T):
            values, counts = np.unique(column, return_counts=True)
            if len(values) > 2:
                kept = np.unique(np.linspace(0, len(values) - 1, _RANK_POINTS).astype(int))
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
            warped[:, j] += np.sqrt(12) * np.interp(columns[:, j], values, ranks)  # variance 1
        return warped

    def __call__(self, columns: Floats) -> Floats:
        return (self._unscaled(columns) - self.origin) / self.unit


@stored("additive_basis")
class AdditiveBasis:
    """Each warped column, and a kink at each of its quartiles."""

    def __init__(self, warp: Warp, columns: Floats) -> None:
        self.warp = warp
        warped = warp(columns[:: max(len(columns) // _SAMPLE_ROWS, 1)])
        graded = np.array(list(warp.ranks) if len(warp.ranks) <= _WIDE else [], dtype=int)
        self.knot_column = np.tile(graded, 3)
        self.knots = np.quantile(warped, [0.25, 0.5, 0.75], axis=0)[:, graded].ravel()
        self.origin = np.abs(warped[:, self.knot_column] - self.knots).mean(axis=0)

    def __call__(self, columns: Floats) -> Floats:
        warped = self.warp(columns)
        kinks = np.abs(warped[:, self.knot_column] - self.knots) - self.origin
        return np.hstack([warped, 0.35 * kinks])  # small, so that the penalty favours lines


@stored("ridge_scorer")
@dataclass(frozen=True)
class RidgeScorer:
    """Kernel ridge regression on numbers, or on class indicators that ``pool`` calibrates."""

    warp: Warp
    metric: Matrix
    landmarks: Floats
    coef: Floats
    prior: Floats
    pool: Pool | None
    precision: str = "float64"

    def __call__(self, columns: Floats) -> Floats:
        points = self.warp(columns) @ self.metric
        blocks = row_blocks(len(points), _IN_CACHE * len(self.landmarks))
        kernels = (matern(points[rows], self.landmarks, self.precision) for rows in blocks)
        parts = [kernel.astype(float, copy=False) @ self.coef for kernel in kernels]
        estimate = self.prior + np.vstack(parts)
        return estimate if self.pool is None else softmax(self.pool(estimate_terms(estimate)))


class _Ridge:
    """Ridge regression on the kernel between some rows and the landmarks, for each fold."""

    def __init__(self, points: Floats, landmarks: Floats, target: Floats, targets: Targets) -> None:
        self.root = np.sqrt(targets.weight / targets.weight.mean())[:, None]
        self.folds = targets.folds
        self.solved: dict[tuple[float, int | None], Floats] = {}
        self.design, self.target = np.empty((len(points), len(landmarks))), target * self.root
        for rows in row_blocks(len(points), _IN_CACHE * len(landmarks)):
            np.multiply(matern(points[rows], landmarks), self.root[rows], out=self.design[rows])
        self.norm = matern(landmarks, landmarks) + _JITTER * np.eye(len(landmarks))
        left_out = [np.delete(np.arange(len(points)), train) for train, _ in self.folds]
        self.parts = [self._moments(rows) for rows in left_out]
        is_partition = np.array_equal(np.sort(np.concatenate(left_out)), np.arange(len(points)))
        self.moments = np.sum(self.parts, axis=0) if is_partition else self._moments(slice(None))

    def _moments(self, rows: Ints | slice) -> Floats:
        part = self.design[rows]
        return np.hstack([part.T @ part, part.T @ self.target[rows]])

    def solve(self, penalty: float, fold: int | None = None) -> Floats:
        if (penalty, fold) not in self.solved:
            moments = self.moments if fold is None else self.moments - self.parts[fold]
            gram, moment = np.hsplit(moments, [len(moments)])
            # NumPy's factorisation: SciPy has its own BLAS, and their threads fight in a loop.
            system = gram + penalty * self.norm
            # Enough to outweigh the rounding errors of the subtraction, and no more.
            system.flat[:: len(system) + 1] += 1e-11 * self.moments.diagonal().max()
            upper = np.linalg.cholesky(system).T
            self.solved[penalty, fold] = cho_solve((upper, False), moment, check_finite=False)
        return self.solved[penalty, fold]

    def tune(self, penalties: Floats) -> float:
        """Return the best penalty, judged on as few folds as can tell."""
        errors, n_tested = np.zeros(len(penalties)), 0
        for fold, (_, test) in enumerate(self.folds):
            coefs = np.hstack([self.solve(penalty, fold) for penalty in penalties])
            estimates = (self.design[test] @ coefs).reshape(
                len(test), len(penalties), self.target.shape[1]
            )
            errors += ((estimates - self.target[test, None]) ** 2).sum(axis=(0, 2))
            if (n_tested := n_tested + len(test)) >= _TUNING_ROWS:
                break
        return float(penalties[errors.argmin()])

    def held_out(self, penalty: float, fold: int) -> Floats:
        """Return the estimates for a fold's test rows."""
        test = self.folds[fold][1]
        return self.design[test] @ self.solve(penalty, fold) / self.root[test]


def _rescaled(metric: Matrix, warped: Floats, targets: Targets) -> Matrix:
    spread = _SPREAD_OF_NUMBERS if targets.classes is None else _SPREAD
    return spread * metric / np.sqrt((warped @ metric).var(axis=0).sum() or 1.0)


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


def ridge_size(targets: Targets) -> int:
    """Return the number of landmarks. More rows support more, and each class needs its own."""
    least = np.clip(len(targets.y) // 16, 200, 400)
    return int(np.clip(100 * targets.n_outputs, least, 2500))


def _learn_metric(
    warped: Floats, target: Floats, targets: Targets, rows: Bools, seed: int
) -> tuple[Matrix, float]:
    """Return a metric from small kernels on these rows, and the last kernel's penalty."""
    width = warped.shape[1]
    metric = sparse.identity(width, format="dia") if width > _WIDE else np.eye(width)
    metric = _rescaled(metric, warped, targets)
    # The metric has few parameters, and the final kernel mends its errors.
    few, known = sample_of(targets.where(rows), max(2500, len(rows) // 4), seed)
    sample, target = warped[rows][few], target[rows][few]
    for step in range(2):
        points = sample @ metric
        landmarks = choose_landmarks(points, _METRIC_LANDMARKS, seed + step)
        ridge = _Ridge(points, landmarks, target, known)
        penalty = ridge.tune(_PENALTIES)
        probes = points[:: max(len(points) // _GRADIENT_ROWS, 1)]
        metric = _gradient_metric(probes, landmarks, ridge.solve(penalty), metric)
        metric = _rescaled(metric, sample, targets)
    return metric, penalty


def fit_kernel_ridge(columns: Floats, targets: Targets, warp: Warp, seed: int) -> Models:
    """Learn a metric with a small kernel, then fit a larger one in that metric."""
    warped, target, every = warp(columns), truth_of(targets), np.arange(len(columns))
    prior = np.average(target, axis=0, weights=targets.weight)
    target -= prior

    def learn(rows: Ints) -> tuple[Matrix, Floats, _Ridge, float]:
        metric, penalty = _learn_metric(warped, target, targets, np.isin(every, rows), seed)
        points = warped @ metric
        landmarks = choose_landmarks(points, ridge_size(targets), seed)
        return metric, landmarks, _Ridge(points, landmarks, target, targets), penalty

    metric, landmarks, ridge, penalty = shared = learn(every)
    penalty = ridge.tune(penalty * np.array([4, 1, 1 / 4]))
    is_flattered = len(every) < _ROWS_A_COLUMN * len(warp.ranks) and len(prior) <= _FEW_OUTPUTS
    parts, estimates = [], []
    for fold, (train, _) in enumerate(targets.folds):
        *space, own, _ = learn(train) if is_flattered and is_even(targets) else shared
        parts.append((*space, own.solve(penalty, fold)))
        estimates.append(own.held_out(penalty, fold))
    parts.append((metric, landmarks, ridge.solve(penalty)))
    estimate, pool = prior + np.vstack(estimates), None
    if targets.classes is not None:
        if len(prior) == 1:  # only the second of two classes was fitted
            estimate, prior = np.c_[1 - estimate, estimate], np.r_[1 - prior, prior]
            parts = [(*space, np.c_[-coef, coef]) for *space, coef in parts]
        rows = np.concatenate([test for _, test in targets.folds])
        y, weight = targets.y[rows], targets.weight[rows] / targets.weight.mean()
        pool = fit_pool(
            estimate_terms(estimate), y, weight, start=[1.0, 0.5], penalty=0.1, bias=False
        )
    *models, final = (
        RidgeScorer(warp, metric, landmarks, coef, prior, pool, "float32")
        for metric, landmarks, coef in parts
    )
    return models, final
