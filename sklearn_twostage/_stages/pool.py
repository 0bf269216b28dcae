"""Calibration: combine several tables of class scores into one set of log-probabilities."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize

from .._typing import Floats, Ints

#: Keeps a coefficient positive, so that a temperature alone never changes the argmax.
_SMALLEST = 1e-6


def softmax(logits: Floats) -> Floats:
    """Like SciPy's, with less overhead on one row and on few classes."""
    by_class = np.ascontiguousarray(logits.T)
    proba = np.exp(by_class - by_class.max(axis=0))
    proba /= proba.sum(axis=0)
    return proba.T


def class_shares(y: Ints, weight: Floats, n_classes: int) -> Floats:
    """Return the share of each class, smoothed so that none is zero."""
    mass = np.bincount(y, weight, n_classes) + 0.5
    return mass / mass.sum()


@dataclass(frozen=True)
class Pool:
    """``logits = sum_j coef[j] * terms[j] + terms[0] @ mixing + bias``."""

    coef: Floats
    bias: Floats
    mixing: Floats | None

    def __call__(self, terms: Sequence[Floats]) -> Floats:
        logits = self.bias + sum(coef * term for coef, term in zip(self.coef, terms, strict=True))
        return logits if self.mixing is None else logits + terms[0] @ self.mixing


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
    """
    rows = np.flatnonzero(weight)
    stack = np.array([term[rows].T for term in terms])  # (n_terms, n_classes, n_rows)
    n_terms, n_classes, _ = stack.shape
    total = weight.sum() + penalty
    share, truth = weight[rows] / total, (y[rows], np.arange(len(rows)))
    prior = np.r_[start, np.zeros(n_classes * (1 + mixing * n_classes))]

    def unpack(theta: Floats) -> Pool:
        coef, offsets, matrix = np.split(theta, [n_terms, n_terms + n_classes])
        return Pool(coef, offsets, matrix.reshape(n_classes, -1) if mixing else None)

    def objective(theta: Floats) -> tuple[float, Floats]:
        pool = unpack(theta)
        logits = np.tensordot(pool.coef, stack, 1) + pool.bias[:, None]
        if pool.mixing is not None:
            logits += pool.mixing.T @ stack[0]
        logits -= logits.max(axis=0)
        residual = np.exp(logits)
        normaliser = residual.sum(axis=0)
        loss = share @ (np.log(normaliser) - logits[truth])
        residual *= share / normaliser
        residual[truth] -= share
        gradient = [stack.reshape(n_terms, -1) @ residual.ravel(), bias * residual.sum(axis=1)]
        if mixing:
            gradient.append((stack[0] @ residual.T).ravel())
        pull = penalty / total * (theta - prior)
        return loss + pull @ (theta - prior) / 2, np.concatenate(gradient) + pull

    bounds = [(_SMALLEST, None)] * n_terms + [(None, None)] * (len(prior) - n_terms)
    options = {"maxiter": 200, "ftol": 1e-10, "gtol": 1e-6, "maxcor": 30}
    result = minimize(objective, prior, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
    return unpack(result.x)
