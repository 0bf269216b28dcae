"""What a solver returns."""

from dataclasses import dataclass, field

from .._typing import Floats


@dataclass(frozen=True, eq=False)
class HingeSolution:
    """The result of :func:`solve_hinge`.

    Attributes
    ----------
    coef : ndarray of shape (n_features, n_classes)
        The coefficients; each row sums to zero.
    objective : float
        The objective at `coef`.
    gap : float
        Relative duality gap: no coefficients have an objective below ``objective * (1 - gap)``.
    n_iter : int
        Newton steps, interior-point iterations or epochs, depending on the solver.

    Examples
    --------
    >>> from sklearn_twostage.solvers import solve_hinge
    >>> solution = solve_hinge([[-1.0], [1.0]], [0, 1], alpha=1.0)
    >>> solution.coef.round(2), round(solution.objective, 2)
    (array([[-0.5,  0.5]]), 0.75)
    """

    coef: Floats
    objective: float
    gap: float
    n_iter: int
    # For warm starts: the multipliers behind `gap`, NaN for rows that were left out.
    _multipliers: Floats | None = field(default=None, repr=False)
