"""An augmented Lagrangian method with semismooth Newton steps."""

import numpy as np

from sklearn_twostage._typing import Floats
from sklearn_twostage.solvers._hessian import Hessian
from sklearn_twostage.solvers._problem import Bounds, Problem, inner

DEFAULT_MAX_ITER = 1000
P = dict(w0=2.0, ww=0.3, shrink=0.3, kappa=0.3, enough=0.7, verbose=0)


def solve_newton(
    problem: Problem, coef: Floats | None, multipliers: Floats | None, tol: float, max_iter: int
) -> tuple[Bounds, int]:
    bounds = Bounds(problem)
    weights, alpha = problem.weights, problem.alpha
    if coef is None:
        coef, width = problem.zeros(), P["w0"] * problem.offset
        excess = np.full(weights.shape, problem.offset)
        position = excess / width
    else:
        width = P["ww"] * problem.offset
        excess = problem.excess(coef)
        bounds.offer_coef(coef, excess)
        bounds.offer_multipliers(multipliers)
        if bounds.within(tol):
            return bounds, 0
        position = multipliers + excess / width

    hessian = Hessian(problem)
    live = weights > 0
    remaining = np.inf
    for n_iter in range(max_iter + 1):
        objective = bounds.offer_coef(coef, excess)
        multipliers = position.clip(0, 1)
        gradient = alpha * coef + bounds.offer_multipliers(multipliers)
        if bounds.within(tol) or n_iter == max_iter:
            break
        slack = objective - alpha / 2 * inner(coef, coef) - inner(weights * multipliers, excess)
        residual = inner(gradient, gradient) / (2 * alpha)
        if P["verbose"]:
            print(n_iter, f"w {width:.1e} P {objective:.6g} slack {slack/objective:.1e} res {residual/objective:.1e} rem {remaining/objective:.1e} kink {hessian.on_kink.sum()}")
        if min(remaining, residual) <= P["kappa"] * slack and slack > P["enough"] * tol * objective:
            width = max(width * P["shrink"], 1e-6 * problem.offset)
            position = multipliers + excess / width
            multipliers = position.clip(0, 1)
            gradient = alpha * coef + bounds.offer_multipliers(multipliers)

        on_kink = (position == multipliers) & live
        hessian.update(on_kink)
        direction = hessian.direction(gradient, width)
        change = problem.scores(direction)
        slope = inner(gradient, direction)
        step = _line_search(weights, position, change / width, width, slope, alpha * inner(direction, direction))
        remaining = -slope / 2 if step > 0.5 else np.inf
        coef = coef + step * direction
        excess += step * change
        position += step / width * change
    return bounds, n_iter


def _line_search(weights, position, speed, width, slope, curvature):
    if slope >= 0:
        return 0.0
    start = position.clip(0, 1)
    force = weights * speed * width
    def derivative(step):
        return slope + step * curvature + inner(force, (position + step * speed).clip(0, 1) - start)
    if derivative(1.0) <= 0:
        return 1.0
    from scipy.optimize import brentq
    return brentq(derivative, 0, 1, xtol=1e-300, rtol=1e-12, disp=False)
