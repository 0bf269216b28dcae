"""Budgets: the estimator, its order statistics, and the rows that it holds out."""

from .estimator import BudgetedDeferral

__all__ = ["BudgetedDeferral"]
