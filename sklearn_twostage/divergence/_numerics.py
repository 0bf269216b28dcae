"""Numerical work on functions of one variable, for losses and divergences without closed forms."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from .._typing import Floats

Function: TypeAlias = Callable[[Any], Any]

#: Mass ratios at which a function ``f`` is inspected. They are symmetric about 1 and include it.
RATIOS = 10.0 ** (np.arange(-120, 121) / 20)

# Logarithms of the ratios over which suprema are taken. The top is 1e12, past which formulas such
# as u ln u - (1 + u) ln(1 + u) cancel to noise.
_LOG_RATIOS = np.r_[np.arange(-690.0, -40, 10), np.arange(-40.0, 27), np.log(1e12)]
_HALVINGS = 48
_CHUNK = 4096


def evaluate(function: Function, x: Any) -> Floats:
    """Apply a user's function to each entry of ``x``, whether or not it accepts arrays."""
    x = np.asarray(x, dtype=float)
    with np.errstate(all="ignore"):
        try:
            values = np.asarray(function(x.flatten()), dtype=float)
        except (TypeError, ValueError):
            values = None
        if values is None or values.shape != (x.size,):
            values = np.array([_evaluate_scalar(function, v) for v in x.ravel().tolist()])
    return values.reshape(x.shape)


def _evaluate_scalar(function: Function, x: float) -> float:
    """Call ``function``, answering as NumPy would where Python's arithmetic raises."""
    try:
        return float(function(x))
    except OverflowError:
        return np.inf
    except (ValueError, ZeroDivisionError):
        return np.nan


def minimize(
    objective: Callable[..., Floats], grid: Floats, *parameters: Floats
) -> tuple[Floats, Floats]:
    """Minimise ``objective(x, *parameters)`` over ``x``, for each entry of the parameters.

    The best point of ``grid`` (the earliest, among ties) is refined by halving steps. That needs
    no derivative, and finds the global minimum if the grid resolves its basin. SciPy has
    vectorised minimisers only from version 1.15. Returns the minimisers and the minima.
    """
    ordered = np.sort(grid)
    gaps = np.diff(ordered)
    reach = np.maximum(np.r_[gaps, 0], np.r_[0, gaps])[np.searchsorted(ordered, grid)]
    shape = parameters[0].shape
    flat = [parameter.ravel() for parameter in parameters]
    minimizers, minima = np.empty((2, flat[0].size))

    def best_of(points: Floats, chunk: list[Floats]) -> tuple[Any, Floats]:
        with np.errstate(all="ignore"):
            values = objective(points, *chunk)
        values = np.where(np.isnan(values), np.inf, values)
        return values.argmin(axis=0), values.min(axis=0)

    for start in range(0, flat[0].size, _CHUNK):
        rows = slice(start, start + _CHUNK)
        chunk = [parameter[rows] for parameter in flat]
        index, least = best_of(grid[:, None], chunk)
        x, step = grid[index], reach[index]
        for _ in range(_HALVINGS):
            step = step / 2
            probes = np.clip([x - step, x + step], ordered[0], ordered[-1])
            side, value = best_of(probes, chunk)
            x = np.where(value < least, side.choose(probes), x)
            least = np.minimum(value, least)
        minimizers[rows], minima[rows] = x, least
    return minimizers.reshape(shape), minima.reshape(shape)


def _limit(near: float, nearer: float, tolerance: float) -> float:
    """Extrapolate two late terms of a monotone sequence: the last one, or a signed infinity."""
    if np.isfinite(nearer) and abs(nearer - near) <= tolerance:
        return 0.0 if abs(nearer) < 1e-12 * tolerance else float(nearer)
    return -np.inf if nearer < near else np.inf


def magnitude(f: Function) -> float:
    """Return the size of ``f`` at ordinary ratios, the unit in which tolerances are stated."""
    return float(np.abs(evaluate(f, [0.25, 0.5, 1, 2, 4])).max())


def value_at_zero(f: Function) -> float:
    """Return the limit of ``f(u)`` as ``u`` falls to 0, where formulas often give NaN."""
    near, nearer, at_zero = evaluate(f, [1e-150, 1e-300, 0])
    return _limit(near, nearer, 1e-6 * magnitude(f)) if np.isnan(at_zero) else float(at_zero)


def slope_at_infinity(f: Function) -> float:
    """Return the limit of ``f(u) / u``."""
    u = np.array([1e50, 1e100])
    near, nearer = evaluate(f, u) / u
    return _limit(near, nearer, 1e-6 * magnitude(f))


def finite_range(f: Function) -> tuple[float, float]:
    """Return ``beta1`` and ``beta2``, minus the slopes of ``f`` at infinity and at 0."""
    at_zero = value_at_zero(f)
    u = np.array([1e-6, 1e-12 if at_zero == 0 else 1e-8])
    near, nearer = (at_zero - evaluate(f, u)) / u
    beta2 = np.inf if np.isinf(at_zero) else _limit(near, nearer, 1e-2 * magnitude(f))
    return 0.0 - slope_at_infinity(f), beta2


def perspective(f: Function, mu: Floats, pi: Floats) -> Floats:
    """Return ``pi * f(mu / pi)``, by its limits where a mass is 0."""
    terms = np.zeros(mu.shape)
    mixed = (mu > 0) & (pi > 0)
    terms[mixed] = pi[mixed] * evaluate(f, mu[mixed] / pi[mixed])
    for mass, limit in ((pi, value_at_zero), (mu, slope_at_infinity)):
        pure = (mass > 0) & ~mixed
        if pure.any():
            terms[pure] = mass[pure] * limit(f)
    return terms


def conjugate(f: Function, b: Any) -> Floats:
    """Return ``Psi(b)``, the supremum over ``u >= 0`` of ``-b u - f(u)``, for a convex ``f``."""
    b = np.asarray(b, dtype=float)

    def objective(log_u: Floats, b: Floats) -> Floats:
        u = np.exp(log_u)
        return b * u + evaluate(f, u)

    _, least = minimize(objective, _LOG_RATIOS, b)
    with np.errstate(all="ignore"):
        last_fall = objective(_LOG_RATIOS[-3], b) - objective(_LOG_RATIOS[-1], b)
    unbounded = (last_fall > 1e-3 * magnitude(f)) | (b == -np.inf)
    psi = np.where(unbounded, np.inf, 0.0 - np.minimum(least, value_at_zero(f)))
    return np.where(np.isnan(b), np.nan, psi)[()]


def diagonal_crossing(f: Function) -> float:
    """Return the least ``b`` with ``Psi(b) <= b``, which is the supremum of ``-f(u) / (1 + u)``."""

    def objective(log_u: Floats, one: Floats) -> Floats:
        u = np.exp(log_u)
        return evaluate(f, u) / (one + u)

    return 0.0 - float(minimize(objective, _LOG_RATIOS, np.ones(()))[1])


def heights_below_chords(x: Floats, values: Floats) -> Floats:
    """Return how far each inner point lies below the chord of its neighbours: >= 0 if convex."""
    share = (x[1:-1] - x[:-2]) / (x[2:] - x[:-2])
    return (1 - share) * values[:-2] + share * values[2:] - values[1:-1]


def check_convex(f: Any) -> None:
    """Raise unless ``f`` is a function that is finite and convex on the positive numbers."""
    if not callable(f):
        raise TypeError(f"f must be a convex function of the mass ratio u, got {f!r}.")
    values = evaluate(f, RATIOS)
    if not np.isfinite(values).all():
        u = RATIOS[~np.isfinite(values)][0]
        raise ValueError(f"f must be finite for all u > 0, but f({u:.3g}) is not.")
    noise = 1e-10 * (np.abs(values) + magnitude(f) * (1 + RATIOS))
    concave = heights_below_chords(RATIOS, values) < -noise[1:-1]
    if concave.any():
        raise ValueError(
            f"f must be convex, but it bends downwards near u = {RATIOS[1:-1][concave][0]:.3g}. "
            "Check its sign: f is minus the least risk."
        )


def curved_part(f: Function) -> Floats:
    """Return what a fit by ``a u + b`` leaves of ``f`` on `RATIOS`; exact zeros if it is affine."""
    # Dividing by 1 + u gives the value on a cell of unit mass, so no end of the grid dominates.
    values = evaluate(f, RATIOS) / (1 + RATIOS)
    affine = np.column_stack([RATIOS, np.ones_like(RATIOS)]) / (1 + RATIOS[:, None])
    rest = values - affine @ np.linalg.lstsq(affine, values, rcond=None)[0]
    return rest if np.abs(rest).max() > 1e-10 * np.abs(values).max() else np.zeros_like(rest)
