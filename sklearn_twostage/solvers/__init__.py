"""Solvers for one stage: the weighted sum-to-zero hinge with an L2 penalty."""

from sklearn_twostage.solvers._solution import HingeSolution
from sklearn_twostage.solvers._solve import solve_hinge

__all__ = ["HingeSolution", "solve_hinge"]
