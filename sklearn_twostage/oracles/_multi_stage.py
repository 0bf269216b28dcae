"""A finite task on which a row may buy several groups, one after another."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from .._data.costs import read_costs
from .._data.pipelines import unwrap
from .._data.terms import Terms
from .._policy.graph import Node
from .._policy.policy import policy_of
from .._policy.prices import Prices
from .._tasks.cost_matrix import CostsByRow, read_error_costs
from .._training.evaluation import Evaluation
from .._typing import Cost, Floats, Ints, Seed
from ._finite import FiniteTask
from ._judged import _with_names

#: The optimum visits every set of groups, and every combination of results within each set.
_MAX_GROUPS = 14


class MultiStageTask:
    """A finite task with several costly groups, whose best sequence of purchases is known.

    X and each group are one column of integer codes: positions along the table's axes. Every
    figure is an exact sum over the table.

    Parameters
    ----------
    joint : array-like of shape (n_x, n_z1, ..., n_zG, n_classes)
        Probabilities ``joint[x, z1, ..., zG, y]``, which are non-negative and sum to 1. There
        may be up to 14 groups.
    groups : sequence of str
        The names of the groups, in the order of their axes.

    See Also
    --------
    FiniteTask : The same table, if a row may buy only one of the groups.

    Examples
    --------
    The class tells whether two coins differ, so each coin is useless without the other.

    >>> import numpy as np
    >>> from sklearn_twostage.oracles import MultiStageTask
    >>> joint = np.zeros((1, 2, 2, 2))
    >>> for a, b in np.ndindex(2, 2):
    ...     joint[0, a, b, a ^ b] = 0.25
    >>> task = MultiStageTask(joint, ["a", "b"])
    >>> task.bayes_risk(c=0.1), task.bayes_risk(c=0.1, max_spend=0.15)
    (0.2, 0.5)
    """

    def __init__(self, joint: Any, groups: Sequence[str]) -> None:
        n_axes = np.ndim(np.asarray(joint, dtype=object)) - 2
        is_list = np.iterable(groups) and not isinstance(groups, str)
        if n_axes > 0 and not (is_list and len(groups) == len(set(groups)) == n_axes):
            raise ValueError(
                f"groups must list {n_axes} different names, one for each axis of joint between "
                f"x and y; got {groups!r}."
            )
        if n_axes > _MAX_GROUPS:
            raise ValueError(
                f"joint has {n_axes} groups, and at most {_MAX_GROUPS} are possible. Join some."
            )
        self._table = FiniteTask(joint, options=groups)
        self.joint, self.groups = self._table.joint, tuple(groups)
        self.n_classes = self._table.n_classes

    def __repr__(self) -> str:
        return f"MultiStageTask(<table of shape {self.joint.shape}>, groups={self.groups})"

    def sample(self, n: int, random_state: Seed = None) -> tuple[Floats, dict[str, Floats], Ints]:
        """Draw independent rows, ready for ``fit(X, Z, y)``.

        Parameters
        ----------
        n : int
            Number of rows.
        random_state : int, RandomState instance or None, default=None
            Seeds the draw.

        Returns
        -------
        X : ndarray of shape (n, 1)
            Codes of the cheap feature.
        Z : dict of ndarray of shape (n, 1)
            Codes of each group, by name.
        y : ndarray of shape (n,)
            Classes, from 0 to ``n_classes - 1``.
        """
        return self._table.sample(n, random_state)

    def bayes_risk(
        self,
        c: Cost,
        *,
        shared_costs: Any = None,
        requires: Any = None,
        max_spend: float | None = None,
        cost_matrix: Any = None,
    ) -> float:
        """Return the least risk of any policy, by dynamic programming over the results seen.

        Parameters
        ----------
        c : float, callable or dict
            The price of each group by name, or one for all. A function takes X.
        shared_costs : dict, default=None
            From a tuple of groups to a fee that is charged once to a row that buys any of them.
        requires : dict, default=None
            From a group to the groups that must be bought before it.
        max_spend : float, default=None
            The most that any row may spend, fees included.
        cost_matrix : array-like, frame, "balanced" or callable, default=None
            Cost of each ``[true, predicted]`` pair, in any form that the estimators take. None
            charges 1 for every error.

        Returns
        -------
        risk : float
            The mean error cost plus spend of the best policy.
        """
        X = np.arange(len(self.joint))[:, None]
        terms = Terms.read(self.groups, shared_costs, requires, max_spend)
        prices = Prices(read_costs(c, X, self.groups), terms.fees_for(X), terms.cap)
        errors = self._error_costs(cost_matrix, X)
        everything = range(len(self.groups))

        @cache
        def least(seen: Node) -> Floats:
            """For each x and results seen: their probability times the least cost still to come."""
            unseen = tuple(1 + group for group in everything if group not in seen)
            table = self.joint.sum(axis=unseen, keepdims=True)
            best, mass = np.einsum("x...t,xtp->x...p", table, errors).min(axis=-1), table.sum(-1)
            for group in everything:
                if group in seen or not set(terms.requires[group]) <= set(seen):
                    continue
                price = prices.ahead(seen, [group]).reshape(-1, *[1] * len(everything))
                later = least(tuple(sorted((*seen, group)))).sum(axis=1 + group, keepdims=True)
                best = np.minimum(best, later + np.where(mass > 0, price, 0) * mass)
            return best

        return float(least(()).sum())

    def _error_costs(self, cost_matrix: Any, X: Ints) -> Floats:
        classes = np.arange(self.n_classes)
        if callable(cost_matrix):
            return CostsByRow(cost_matrix, classes)(X)
        prior = self.joint.reshape(-1, self.n_classes).sum(axis=0)
        matrix = read_error_costs(cost_matrix, classes, classes, X, prior).cost_matrix
        matrix = 1 - np.eye(self.n_classes) if matrix is None else matrix
        return np.broadcast_to(matrix, (len(X), self.n_classes, self.n_classes))

    def risk(self, model: Any, *, price: Cost | None = None) -> float:
        """Return a fitted model's risk on the whole population, under its own fees and stakes.

        Parameters
        ----------
        model : estimator
            A classifier that buys, or a pipeline or search that ends in one. It was fitted on
            rows of :meth:`sample`, or on one table of X and then the groups in their order.
        price : float, callable or dict, default=None
            What the groups are charged. By default the model's ``price``, or else its ``c``.

        Returns
        -------
        risk : float
            The mean error cost plus spend, without sampling noise.
        """
        X, Z, y, weight = self._table.support()
        policy = policy_of(model)
        steps, options = policy.steps, policy.schema.options
        if policy.schema.positions is not None:
            X, Z = np.hstack([X, *Z.values()]), None
        elif len(Z) == 1 == len(options):
            (Z,) = Z.values()
        else:  # the model may know only some of the groups
            Z = {name: Z[name] for name in options if name in Z} or None
        evaluation = Evaluation(
            model, _with_names(X, steps[0][1] if steps else unwrap(model).model), y, Z, weight
        )
        return evaluation.mean(
            evaluation.judge(evaluation.batch.replay()).loss(evaluation.prices(price))
        )
