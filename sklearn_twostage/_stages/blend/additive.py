"""A penalised additive model: logistic for classes, least squares for numbers."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize

from ..._storage.codec import stored
from ..._typing import Floats
from ..crossfit import Models, Scorer, Targets
from .change_points import ChangePoints
from .objective import Linked, Objective
from .smooth import AdditiveBasis

#: Penalties on half the squared coefficients, against the summed loss, in the order tried.
_PENALTIES = 100 * 0.2 ** np.arange(7)
#: A smaller penalty must lower the held-out loss by this share to be followed by another.
_PROGRESS = 2e-3
#: With more regressors than this, their Gram matrix costs more than it saves.
_MAX_WHITENED = 1000
#: A fit stops within this many standard errors of its optimum, or after so many steps.
_TOL, _MAX_ITER = 0.3, 40


@stored("additive_scores")
@dataclass(frozen=True)
class AdditiveScores:
    basis: AdditiveBasis
    change_points: ChangePoints
    coef: Floats

    def __call__(self, columns: Floats) -> Floats:
        return np.hstack([self.basis(columns), self.change_points(columns)]) @ self.coef


def fit_additive(
    columns: Floats, targets: Targets, basis: AdditiveBasis, change_points: ChangePoints
) -> Models:
    """Fit a broken line in each column, and a step at each change point."""
    objective = Objective(targets)
    design = np.hstack([basis(columns), change_points(columns)])
    centre = design.mean(axis=0)
    design -= centre
    coef, intercept = fit_path(design, objective)
    intercept = intercept - coef @ centre

    def scorer(models: slice) -> Scorer:
        scores = AdditiveScores(basis, change_points, coef[:, models].mean(axis=1).T)
        return Linked(scores, intercept[:, models].mean(axis=1), objective.is_number)

    return [scorer(slice(k, k + 1)) for k in range(len(targets.folds))], scorer(objective.final)


def fit_path(design: Floats, objective: Objective) -> tuple[Floats, Floats]:
    """Lower the penalty for as long as the held-out loss falls. The design must be centred.

    Return coefficients of shape (outputs, models, regressors), and the intercepts.
    """
    n_rows, width = design.shape
    if width <= _MAX_WHITENED:
        variances, axes = np.linalg.eigh(design.T @ design / n_rows)
        design = design @ axes
    else:
        variances, axes = (design**2).mean(axis=0), None
    design = np.vstack([design.T, np.ones(n_rows)])
    variances, penalised = (
        np.r_[np.maximum(variances, 0), 1],
        np.r_[np.ones(width), 1e-4],
    )  # the intercept
    constant = objective.constant()
    coef = np.zeros((*constant.shape, width + 1))
    unit = (objective.truth.std() or 1.0) if objective.is_number else 1.0

    def evaluate(coef: Floats) -> tuple[Floats, Floats]:
        scores = (coef.reshape(-1, width + 1) @ design).reshape(*constant.shape, n_rows)
        scores += constant[:, :, None]
        return objective(scores)

    def cost(step: Floats, scale: Floats, penalty: Floats) -> tuple[float, Floats]:
        trial = coef + scale * step.reshape(coef.shape)
        loss, mean = evaluate(trial)
        residual = ((mean - objective.truth) * objective.train).reshape(-1, n_rows)
        gradient = (residual @ design.T).reshape(coef.shape) + penalty * trial
        total = np.vdot(loss, objective.train) + (penalty * trial**2).sum() / 2
        return total / unit**2, (scale * gradient).ravel() / unit**2

    best_loss, best, mean = np.inf, coef, evaluate(coef)[1]
    for penalty in np.outer(_PENALTIES, penalised):
        # In these units the Hessian is about the identity, and a step of 1 is a standard error.
        curvature = (objective.curvature(mean) * objective.train).sum(axis=2, keepdims=True)
        scale = unit / np.sqrt(curvature * variances + penalty)
        options = {"maxiter": _MAX_ITER, "gtol": _TOL, "ftol": 0}
        arguments = (np.zeros(coef.size), (scale, penalty), "L-BFGS-B")
        step = minimize(cost, *arguments, jac=True, options=options).x
        coef = coef + scale * step.reshape(coef.shape)
        losses, mean = evaluate(coef)
        loss = float(np.vdot(losses, objective.test))
        enough = loss >= (1 - _PROGRESS) * best_loss
        if loss < best_loss:
            best_loss, best = loss, coef
        if enough:
            break
    return best[:, :, :-1] if axes is None else best[:, :, :-1] @ axes.T, constant + best[:, :, -1]
