"""The surrogate router: a softmax over the stages, trained on the joint loss itself."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.optimize import minimize

from .._policy.step import Saving
from .._stages.view import Neighbourhoods, View
from .._storage.codec import stored
from .._tasks.base import Task
from .._tasks.classes import softmax
from .._typing import Bools, Floats, Matrix

#: The share of a row's weight that all its stages get alike. A stage without weight gets no
#: gradient, so it could never win a row back, nor answer one that the router sends by mistake.
FLOOR = 0.1


def soft_routes(advantage: Floats, available: Bools) -> Floats:
    """Return each row's weights on the stages that are ``available`` to it."""
    logits = np.column_stack([np.zeros(len(advantage)), advantage])
    routes = softmax(np.where(available, logits, -np.inf))
    return (1 - FLOOR) * routes + FLOOR * available / available.sum(axis=1, keepdims=True)


def counted(losses: Floats, factors: Floats) -> Floats:
    """Scale each stage's difference from the first by how much the row counts for that stage."""
    first = losses[:, :1]
    return np.where(np.isin(factors, [0, 1]), losses, first + factors * (losses - first))


def _design(view: View, task: Task, neighbourhoods: Neighbourhoods | None) -> tuple[Matrix, Floats]:
    features = view.features if neighbourhoods is None else neighbourhoods(view.columns)
    return features, task.uncertainty(view.routed_on).basis


def _advantage(design: tuple[Matrix, Floats], coef: Floats) -> Floats:
    features, margin = design
    return features @ coef[: features.shape[1]] + margin @ coef[features.shape[1] :]


@stored("surrogate_router")
@dataclass(frozen=True)
class SurrogateRouter:
    """Linear in the kernel features of X and in functions of the initial margin.

    A first stage whose features are a classifier's scores has no kernel features, and
    ``neighbourhoods`` supplies some.
    """

    neighbourhoods: Neighbourhoods | None
    coef: Floats
    #: It learns log-odds at fixed prices. A budget reads 1 of them as this share of the unit.
    softness: float = 0.02

    def __call__(self, view: View, task: Task, price: Floats) -> Saving:
        log_odds = _advantage(_design(view, task, self.neighbourhoods), self.coef)
        return Saving.net_only(self.softness * log_odds, self.softness)


class SurrogateLearner:
    """Minimises ``mean(sum_l r_l * losses_l) + alpha / 2 * |coef|^2`` over the router."""

    def __init__(
        self,
        view: View,
        task: Task,
        neighbourhoods: Neighbourhoods | None,
        weight: Floats,
        alpha: float,
    ) -> None:
        self.neighbourhoods, self.alpha = neighbourhoods, alpha
        self.design = _design(view, task, neighbourhoods)
        self.share = weight / weight.sum()
        # L-BFGS runs on coefficients scaled by the objective's typical curvature.
        moments = np.concatenate([_second_moments(part, self.share) for part in self.design])
        self.unit = 1 / np.sqrt(0.05 * moments + alpha)[:, None]

    def routes(self, router: SurrogateRouter, available: Bools) -> Floats:
        return soft_routes(_advantage(self.design, router.coef), available)

    def objective(self, router: SurrogateRouter, losses: Floats, available: Bools) -> float:
        mean = self.share @ np.einsum("il,il->i", self.routes(router, available), losses)
        return float(mean + self.alpha / 2 * (router.coef**2).sum())

    def fit(
        self, losses: Floats, available: Bools, start: SurrogateRouter | None = None
    ) -> SurrogateRouter:
        """Descend from ``start`` or, without one, from the optimum of a convex relaxation."""
        if start is not None:
            return self._descend(start.coef, losses, available, convex=False)
        coef = np.zeros((len(self.unit), losses.shape[1] - 1))
        if coef.size == 0:
            return SurrogateRouter(self.neighbourhoods, coef)
        return self.fit(losses, available, self._descend(coef, losses, available, convex=True))

    def _descend(
        self, coef: Floats, losses: Floats, available: Bools, *, convex: bool
    ) -> SurrogateRouter:
        """With ``convex``, minimise the cross-entropy to what each stage saves over the worst.

        That has the same best stage for every x, but no plateau where the softmax saturates.
        """
        worst = np.where(available, losses, -np.inf).max(axis=1, keepdims=True)
        saving = np.ascontiguousarray((self.share[:, None] * available * (worst - losses)).T)
        barred = np.where(available.T, 0, -1e3)

        def objective(scaled: Floats) -> tuple[float, Floats]:
            coef = self.unit * scaled.reshape(len(self.unit), -1)
            logits = barred.copy()
            logits[1:] += _advantage(self.design, coef).T
            logits -= logits.max(axis=0)
            routes = np.exp(logits)
            total = routes.sum(axis=0)
            routes /= total
            if convex:
                value = np.vdot(saving, np.log(total) - logits)
                slope = routes * saving.sum(axis=0) - saving
            else:
                saved = (1 - FLOOR) * routes * saving
                value, slope = -saved.sum(), routes * saved.sum(axis=0) - saved
            gradient = np.vstack([part.T @ slope[1:].T for part in self.design]) + self.alpha * coef
            return value + self.alpha / 2 * (coef**2).sum(), (self.unit * gradient).ravel()

        if coef.size:
            options = {"maxiter": 60, "ftol": 1e-6, "gtol": 1e-6}
            start = (coef / self.unit).ravel()
            best = minimize(objective, start, jac=True, method="L-BFGS-B", options=options).x
            coef = self.unit * best.reshape(coef.shape)
        return SurrogateRouter(self.neighbourhoods, coef)


def _second_moments(matrix: Matrix, share: Floats) -> Floats:
    if sparse.issparse(matrix):
        return matrix.power(2).T @ share
    return np.einsum("i,ij,ij->j", share, matrix, matrix)
