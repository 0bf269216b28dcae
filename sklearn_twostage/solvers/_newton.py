"""An augmented Lagrangian method with semismooth Newton steps.

Given multipliers from the previous round, each hinge is rounded off over an interval of length
``width``: its slope becomes ``clip(position, 0, 1)``, where ``position = multiplier + excess /
width``. The objective is then piecewise quadratic, and only the terms *on the kink*, whose
position is in [0, 1], add curvature. Newton steps minimise it, the slopes become the next round's
multipliers, and the width shrinks.

For any coefficients and slopes, the duality gap is the sum of two non-negative parts::

    slack    = sum(weights * (max(excess, 0) - slopes * excess))    a new round lowers it
    residual = |gradient|^2 / (2 * alpha)                           Newton steps lower it

Every decision below rests on weighted sums, never on a count of rows, so that integer weights and
repeated rows give the same iterates.
"""

import numpy as np
from scipy.optimize import brentq

from .._typing import Floats, Ints
from ._hessian import Hessian
from ._problem import Bounds, Problem, Start, inner

_MAX_ITER = 1000
# Widths, in units of the offset 1 / (K - 1). From zero, the first puts every term at position 1/2.
_COLD_WIDTH = 2.0
_WARM_WIDTH = 0.5
_MIN_WIDTH = 1e-5
# Shrinking faster throws most terms off the kink, and they come back only a few at a step.
_SHRINK = 0.5
# A round is over when what Newton steps can still gain is below this share of the slack.
_SOLVED = 0.3
# Rounding errors have won after this many steps in a row that move neither objective nor gap.
_PATIENCE = 30


def solve_newton(
    bounds: Bounds, start: Start | None, tol: float, max_iter: int | None
) -> tuple[int, bool]:
    """Tighten `bounds`. Return the number of steps and whether `tol` was reached."""
    problem = bounds.problem
    lagrangian = _Lagrangian(problem, start)
    n_iter = last_progress = 0
    last_gap = last_objective = attainable = np.inf
    while True:
        coef, excess = lagrangian.coef, lagrangian.excess
        objective = bounds.offer_coef(coef, excess)
        gradient = problem.alpha * coef + bounds.offer_multipliers(lagrangian.slopes)
        if bounds.gap < 0.999 * last_gap or abs(objective - last_objective) > 1e-10 * objective:
            last_gap, last_objective, last_progress = bounds.gap, objective, n_iter
        stuck = n_iter - last_progress > _PATIENCE
        if bounds.within(tol) or n_iter == (max_iter or _MAX_ITER) or stuck:
            return n_iter, bounds.within(tol)

        hinges = objective - problem.alpha / 2 * inner(coef, coef)
        slack = hinges - inner(problem.weights * lagrangian.slopes, excess)
        residual = inner(gradient, gradient) / (2 * problem.alpha)
        # Once the slack alone is within tol, a new round would only disturb the residual.
        if min(attainable, residual) <= _SOLVED * slack and slack > 0.9 * tol * bounds.lower:
            lagrangian.next_round()
            gradient = problem.alpha * coef + problem.pull(problem.weights * lagrangian.slopes)
        attainable = lagrangian.newton_step(gradient)
        n_iter += 1


class _Lagrangian:
    """The objective with rounded hinges, and the current point on it."""

    def __init__(self, problem: Problem, start: Start | None) -> None:
        self.problem = problem
        self.hessian = Hessian(problem)
        self.weighted = problem.weights > 0
        if start is None:
            self.coef = problem.zeros()
            self.excess = np.full(problem.weights.shape, problem.offset)
            self._round_off(0.0, _COLD_WIDTH * problem.offset)
        else:
            self.coef, self.excess = start.coef, start.excess
            self._round_off(start.multipliers, _WARM_WIDTH * problem.offset)

    def _round_off(self, multipliers: Floats | float, width: float) -> None:
        self.width = width
        self.position = self.excess / width
        self.position += multipliers
        self.slopes = self.position.clip(0, 1)

    def next_round(self) -> None:
        """Take the slopes as multipliers, and sharpen the hinges."""
        self._round_off(self.slopes, max(_SHRINK * self.width, _MIN_WIDTH * self.problem.offset))

    def newton_step(self, gradient: Floats) -> float:
        """Take a step. Return an estimate from above of what further steps can gain."""
        self.hessian.update((self.position == self.slopes) & self.weighted)
        direction = self.hessian.direction(gradient, self.width)
        descent = inner(gradient, direction)
        if not descent < 0:  # The gradient is zero, up to rounding.
            return 0.0
        speed = self.problem.scores(direction / self.width)
        length = self._line_search(speed, descent, self.hessian.curvature(direction, self.width))

        self.coef = self.coef + length * direction
        speed *= length
        self.position += speed
        speed *= self.width
        self.excess += speed
        self.slopes = self.position.clip(0, 1, out=speed)
        # After a short step the quadratic model says nothing about the distance to the minimum.
        return -descent / 2 if length > 0.51 else np.inf

    def _line_search(self, speed: Floats, descent: float, curvature: float) -> float:
        """Return the best length in [0, 1] of a step that moves the positions by `speed`."""
        # The quadratic model is exact for all terms but those that cross an end of the kink.
        terms = _crossing(self.position, self.position + speed)
        position, slopes, speed = (a.take(terms) for a in (self.position, self.slopes, speed))
        force = self.width * self.problem.weights.take(terms) * speed
        curvature -= inner(force, speed * (position == slopes))
        arguments = (descent, curvature, force, position, slopes, speed)
        if _derivative(1.0, *arguments) <= 0:
            return 1.0
        return brentq(_derivative, 0, 1, arguments, xtol=1e-300, rtol=1e-10, disp=False)


def _crossing(before: Floats, after: Floats) -> Ints:
    return np.flatnonzero(((before < 0) != (after < 0)) | ((before > 1) != (after > 1)))


def _derivative(
    length: float,
    descent: float,
    curvature: float,
    force: Floats,
    position: Floats,
    slopes: Floats,
    speed: Floats,
) -> float:
    # Not a closure: brentq keeps its function, and so the arrays, until garbage is collected.
    turn = (position + length * speed).clip(0, 1) - slopes
    return descent + length * curvature + inner(force, turn)
