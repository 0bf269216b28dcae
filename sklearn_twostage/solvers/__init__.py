"""Solvers for one stage: the weighted sum-to-zero hinge with an L2 penalty."""

from ._solution import HingeSolution
from ._solve import solve_hinge

__all__ = ["HingeSolution", "solve_hinge"]
