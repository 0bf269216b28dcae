"""Calibration: combine several tables of class scores into one set of log-probabilities."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .._data.sampling import sample_rows, sampling_weights
from .._storage.codec import stored
from .._typing import Floats, Ints

#: Keeps a coefficient positive, so that a temperature alone never changes the argmax.
_SMALLEST = 1e-6
#: A pool has few parameters, so it is fitted on at most this many rows times parameters.
_MAX_CELLS = 2 * 10**7
#: Added to a classifier's probabilities, as a part of the smallest one that matters. Among
#: several, a higher floor stops the zero of one from vetoing a class.
_FLOOR_ALONE, _FLOOR = 1e-3, 0.01
#: The pull towards equal weights. Several learners' weights are alike, and hard to tell apart.
_PULL_ALONE, _PULL = 5.0, 8.0
#: A learner with less weight than this changes next to nothing, and is not worth storing.
_LEAST_WEIGHT = 0.07


def class_shares(y: Ints, weight: Floats, n_classes: int) -> Floats:
    """Return the share of each class, smoothed so that none is zero."""
    mass = np.bincount(y, weight, n_classes) + 0.5
    return mass / mass.sum()


def telling_chances(y: Ints, weight: Floats, n_classes: int, regret: Floats | None) -> Floats:
    """Return for each class the smallest probability that matters, which a floor must stay under.

    That is its share of the rows or, if its miss is dear, the odds at which a decision turns.
    """
    shares = class_shares(y, weight, n_classes)
    if regret is None:
        return shares
    stakes = regret.max(axis=1)
    cheapest = regret[regret > 0].min(initial=stakes.max() or 1.0)
    return np.minimum(shares, cheapest / np.maximum(stakes, cheapest))


@stored("pool")
@dataclass(frozen=True)
class Pool:
    """``logits = sum_j coef[j] * terms[j] + terms[0] @ mixing + bias``."""

    coef: Floats
    bias: Floats
    mixing: Floats | None

    def __call__(self, terms: Sequence[Floats]) -> Floats:
        logits = self.bias + sum(coef * term for coef, term in zip(self.coef, terms, strict=True))
        return logits if self.mixing is None else logits + terms[0] @ self.mixing


class _LogLoss:
    """The weighted log loss of a pool, with parameters ``[coef, shared weights by class]``.

    Arrays have rows on their last axis, which makes sums over few classes fast.
    """

    def __init__(self, stack: Floats, shared: Floats, y: Ints, weight: Floats) -> None:
        self.stack, self.shared, self.weight = stack, shared, weight
        self.n_terms, self.n_classes, n_rows = stack.shape
        self.truth = (y, np.arange(n_rows))

    def split(self, theta: Floats) -> tuple[Floats, Floats]:
        return theta[: self.n_terms], theta[self.n_terms :].reshape(self.n_classes, -1)

    def __call__(self, theta: Floats) -> tuple[float, Floats]:
        """Return the loss and the probabilities."""
        coef, by_class = self.split(theta)
        logits = np.tensordot(coef, self.stack, 1) + by_class @ self.shared
        logits -= logits.max(axis=0)
        proba = np.exp(logits)
        total = proba.sum(axis=0)
        return float(self.weight @ (np.log(total) - logits[self.truth])), proba / total

    def derivatives(self, proba: Floats) -> tuple[Floats, Floats]:
        shared, mass = self.shared, proba * self.weight
        residual = mass.copy()
        residual[self.truth] -= self.weight
        gradient = np.r_[np.tensordot(self.stack, residual, 2), (residual @ shared.T).ravel()]
        # The Hessian is the covariance, under proba, of each class's regressors.
        centred = self.stack - (self.stack * proba).sum(axis=1, keepdims=True)
        weighted = centred * mass
        cross = (weighted @ shared.T).reshape(self.n_terms, -1)
        means = (proba[:, None] * (shared * np.sqrt(self.weight))).reshape(-1, proba.shape[1])
        within = -(means @ means.T)
        for k, own in enumerate(np.split(np.arange(len(within)), self.n_classes)):
            within[np.ix_(own, own)] += (shared * mass[k]) @ shared.T
        among_terms = np.tensordot(weighted, centred, ((1, 2), (1, 2)))
        return gradient, np.block([[among_terms, cross], [cross.T, within]])


def fit_pool(
    terms: Sequence[Floats],
    y: Ints,
    weight: Floats,
    *,
    start: Sequence[float],
    penalty: float,
    bias: bool = True,
    mixing: bool = False,
) -> Pool:
    """Minimise the log loss, plus a ridge towards ``coef = start`` and no bias or mixing.

    ``penalty`` is the precision of a Gaussian prior, so its pull fades as the weights add up.
    Projected Newton steps reach the optimum to rounding error, so that the result doesn't
    depend on the order of the rows or on whether a weight stands for repeated rows.
    """
    n_classes = terms[0].shape[1]
    rows = np.flatnonzero(weight)
    size = n_classes * (len(terms) + bias + mixing * n_classes)
    drawn = sample_rows(y[rows], _MAX_CELLS // size, seed=0)
    weight, rows = weight[rows[drawn]] * sampling_weights(y[rows], drawn), rows[drawn]
    stack = np.array([term[rows].T for term in terms])
    shared = np.vstack([np.ones((int(bias), len(rows))), stack[0, : mixing * n_classes]])
    log_loss = _LogLoss(stack, shared, y[rows], weight)
    prior = np.r_[start, np.zeros(n_classes * len(shared))]
    lowest = np.where(np.arange(len(prior)) < len(terms), _SMALLEST, -np.inf)

    def evaluate(theta: Floats) -> tuple[Floats, float, Floats]:
        theta = np.maximum(theta, lowest)
        loss, proba = log_loss(theta)
        return theta, loss + penalty / 2 * ((theta - prior) ** 2).sum(), proba

    theta, value, proba = evaluate(prior)
    for _ in range(50 if len(rows) else 0):
        gradient, hessian = log_loss.derivatives(proba)
        gradient += penalty * (theta - prior)
        free = (theta > lowest) | (gradient < 0)
        step = np.zeros(len(theta))
        system = hessian[np.ix_(free, free)] + (penalty + 1e-12 * value) * np.eye(free.sum())
        step[free] = np.linalg.solve(system, -gradient[free])
        if -gradient @ step < 1e-9 * value:
            theta = np.maximum(theta + step, lowest)
            break
        trials = (evaluate(theta + step / 2**halvings) for halvings in range(30))
        better = next((trial for trial in trials if trial[1] < value), None)
        if better is None:
            break
        theta, value, proba = better
    coef, by_class = log_loss.split(theta)
    offsets = by_class[:, 0] if bias else np.zeros(n_classes)
    return Pool(coef, offsets, by_class[:, int(bias) :].T if mixing else None)


def estimate_terms(estimate: Floats) -> list[Floats]:
    """Return the terms of a pool for least-squares estimates of the class indicators.

    The offset keeps the logarithm of a negative estimate from vetoing a class. The estimate itself
    tells the unlikely from the nearly impossible, as a discriminant does.
    """
    return [estimate, np.log(np.maximum(estimate, 0) + 0.02)]


def pool_probabilities(
    held_out: Sequence[Floats], y: Ints, weight: Floats, regret: Floats | None = None
) -> tuple[list[int], Floats, Pool]:
    """Pool classifiers' out-of-fold probabilities, as ``log(proba + floor)``.

    Return which classifiers are worth keeping, the floor, and the pool of those.
    """
    floor, penalty = (_FLOOR, _PULL) if len(held_out) > 1 else (_FLOOR_ALONE, _PULL_ALONE)
    floors = floor * telling_chances(y, weight, held_out[0].shape[1], regret)
    terms = [np.log(proba + floors) for proba in held_out]
    pool = fit_pool(terms, y, weight, start=[1 / len(terms)] * len(terms), penalty=penalty)
    kept = np.flatnonzero(pool.coef >= np.minimum(_LEAST_WEIGHT, pool.coef.max())).tolist()
    if len(kept) < len(terms):
        start = pool.coef[kept] * pool.coef.sum() / pool.coef[kept].sum()
        pool = fit_pool([terms[k] for k in kept], y, weight, start=list(start), penalty=penalty)
    return kept, floors, pool
