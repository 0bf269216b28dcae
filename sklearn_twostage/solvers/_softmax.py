"""Multinomial logistic regression on soft targets.

``LogisticRegression`` would need a copy of the row for each target, and drops the classes
that a fold lacks.
"""

import warnings
from collections.abc import Callable

import numpy as np
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import log_softmax
from sklearn.exceptions import ConvergenceWarning

from .._typing import Bools, Floats, Matrix

MAX_ITER = 200
#: With more columns than this, only the diagonal of the Gram matrix preconditions.
_MAX_DENSE_GRAM = 2000
#: The Gram matrix is summed over so many rows at a time, so that no copy of all is made.
_GRAM_ROWS = 20_000


def fit_softmax(
    features: Matrix,
    mass: Floats,
    alpha: float,
    *,
    start: Floats | None = None,
    has_last: Bools | None = None,
    tol: float = 1e-8,
) -> Floats:
    """Minimise ``-sum(mass * log_softmax(features @ coef)) + alpha / 2 * |coef|^2``.

    ``mass`` has shape (n_rows, n_outputs), and includes the rows' weights. Where
    ``has_last`` is false, a row's softmax runs over the other outputs only.
    """
    row_mass, mass = mass.sum(axis=1), np.ascontiguousarray(mass.T)  # Outputs first is faster.
    origin = np.zeros((features.shape[1], len(mass))) if start is None else start
    whiten = _whitener(features, row_mass / len(mass), alpha)
    last: dict[bytes, tuple[Floats, Floats]] = {}

    def softmax_at(step: Floats) -> tuple[Floats, Floats]:
        # The solver asks for many Hessian products at one point.
        if (key := step.tobytes()) not in last:
            scores = np.ascontiguousarray((features @ coef_at(step)).T)
            if has_last is not None:
                scores[-1, ~has_last] = -1e300
            last.clear()
            log_proba = log_softmax(scores, axis=0)
            last[key] = np.exp(log_proba), log_proba
        return last[key]

    def coef_at(step: Floats) -> Floats:
        return origin + whiten(step.reshape(origin.shape))

    def objective(step: Floats) -> tuple[float, Floats]:
        coef, (proba, log_proba) = coef_at(step), softmax_at(step)
        residual = proba * row_mass - mass
        loss = alpha / 2 * (coef**2).sum() - (log_proba * mass).sum()
        return loss, whiten((residual @ features).T + alpha * coef).ravel()

    def hessian_times(step: Floats, vector: Floats) -> Floats:
        direction, proba = whiten(vector.reshape(origin.shape)), softmax_at(step)[0]
        change = proba * (features @ direction).T
        change -= proba * change.sum(axis=0)
        return whiten(((change * row_mass) @ features).T + alpha * direction).ravel()

    result = minimize(
        objective,
        np.zeros(origin.size),
        jac=True,
        hessp=hessian_times,
        method="trust-ncg",
        options={"maxiter": MAX_ITER, "gtol": tol},
    )
    if result.nit >= MAX_ITER:
        warnings.warn(
            f"Logistic regression did not converge in {MAX_ITER} iterations. Raise alpha.",
            ConvergenceWarning,
            stacklevel=2,
        )
    return coef_at(result.x)


def _whitener(features: Matrix, curvature: Floats, alpha: float) -> Callable[[Floats], Floats]:
    """Return multiplication by the inverse square root of the Hessian at zero.

    Kernel features span ten orders of magnitude, on which plain conjugate gradients crawl.
    """
    if sparse.issparse(features) or features.shape[1] > _MAX_DENSE_GRAM:
        squares = features.power(2) if sparse.issparse(features) else features**2
        scale = (squares.T @ curvature + alpha)[:, None] ** -0.5
        return lambda coef: scale * coef
    # Not SciPy's eigh, whose default driver fails on the many equal eigenvalues of one-hot codes.
    runs = (slice(start, start + _GRAM_ROWS) for start in range(0, len(features), _GRAM_ROWS))
    gram = sum(features[rows].T @ (curvature[rows, None] * features[rows]) for rows in runs)
    values, vectors = np.linalg.eigh(gram)
    root = (vectors / np.sqrt(np.maximum(values, 0) + alpha)) @ vectors.T
    return lambda coef: root @ coef
