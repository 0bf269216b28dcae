"""From a divergence back to a loss (Theorem 1 of Nguyen, Wainwright and Jordan)."""

from dataclasses import dataclass, field
from functools import partial

import numpy as np

from .._storage.codec import stored
from .._typing import Floats
from ._loss import MarginLoss
from ._measures import resolve_f
from ._numerics import (
    RATIOS,
    Function,
    conjugate,
    curved_part,
    diagonal_crossing,
    evaluate,
    finite_range,
    heights_below_chords,
    magnitude,
    perspective,
)


@dataclass(frozen=True)
class DivergenceConditions:
    """The function ``Psi`` of a divergence, and the conditions under which a loss induces it.

    Returned by :func:`check_conditions`.

    Attributes
    ----------
    psi : callable
        ``Psi(b)``, the supremum over ``u >= 0`` of ``-b u - f(u)``.
    beta1, beta2 : float
        ``Psi`` is infinite below ``beta1`` and constant above ``beta2``.
    fixed_point : float or None
        The point between them with ``Psi(u*) = u*``, if there is one: condition (iii).
    decreasing_and_convex : bool
        Whether ``Psi`` is both: condition (i).
    involution : bool
        Whether ``Psi(Psi(b)) = b`` between ``beta1`` and ``beta2``: condition (ii).

    Examples
    --------
    >>> from sklearn_twostage.divergence import check_conditions
    >>> conditions = check_conditions(lambda u: -2 * u**0.5)
    >>> conditions.satisfied, conditions.psi([0.5, 4]).round(8)
    (True, array([2.  , 0.25]))
    """

    psi: Function = field(repr=False)
    beta1: float
    beta2: float
    fixed_point: float | None
    decreasing_and_convex: bool
    involution: bool

    @property
    def satisfied(self) -> bool:
        """Whether all three conditions hold, so that a convex loss induces the divergence."""
        return self.decreasing_and_convex and self.involution and self.fixed_point is not None


def check_conditions(f: Function | str | MarginLoss) -> DivergenceConditions:
    """Compute ``Psi`` for a divergence and test, numerically, whether a loss can induce it.

    Parameters
    ----------
    f : callable, str or MarginLoss
        A convex function on the positive numbers, or a loss that stands for its own ``f``.

    Returns
    -------
    DivergenceConditions
        ``Psi``, its fixed point and the three conditions of Theorem 1 of Nguyen, Wainwright and
        Jordan.

    Examples
    --------
    No loss induces the Kullback-Leibler divergence:

    >>> import numpy as np
    >>> from sklearn_twostage.divergence import check_conditions
    >>> conditions = check_conditions(lambda u: u * np.log(u))
    >>> round(conditions.fixed_point, 4), conditions.involution, conditions.satisfied
    (0.2785, False, False)
    """
    f = _resolve_curved_f(f)
    psi = partial(conjugate, f)
    beta1, beta2 = finite_range(f)
    tolerance = 1e-7 * magnitude(f)

    # Minus the slopes of f lie between beta1 and beta2, so they are the places to probe Psi.
    u = RATIOS[(RATIOS >= 1e-4) & (RATIOS <= 1e4)]
    slopes = np.diff(evaluate(f, u)) / np.diff(u)
    b = -np.unique(np.r_[slopes, np.linspace(slopes[0], slopes[-1], 9)])[::-1]
    b = b[(b > beta1 + 100 * tolerance) & (b < beta2 - 100 * tolerance)]
    values = psi(b)
    noise = tolerance + 1e-7 * (np.abs(b) + np.abs(values))
    crossing = diagonal_crossing(f)
    is_fixed = beta1 + tolerance < crossing < beta2 - 100 * tolerance
    return DivergenceConditions(
        psi=psi,
        beta1=beta1,
        beta2=beta2,
        fixed_point=crossing if is_fixed else None,
        decreasing_and_convex=bool(
            (np.diff(values) <= noise[1:]).all()
            and (heights_below_chords(b, values) >= -noise[1:-1]).all()
        ),
        involution=bool((np.abs(psi(values) - b) <= noise).all()),
    )


@stored("constructed_loss")
@dataclass(frozen=True)
class ConstructedLoss(MarginLoss):
    """The loss that follows ``g`` on negative margins and whose ``f`` is ``function``."""

    function: Function
    g: Function | None

    def _phi(self, a: Floats) -> Floats:
        shifted = self.fixed_point + np.abs(a)
        losses = np.array(shifted if self.g is None else evaluate(self.g, shifted))
        losses[a > 0] = self._psi(losses[a > 0])
        return losses

    def _cell_risk(self, mu: Floats, pi: Floats) -> Floats:
        # By symmetry the larger mass can be the denominator, where formulas for f are accurate.
        return 0.0 - perspective(self.function, np.minimum(mu, pi), np.maximum(mu, pi))


def loss_from_divergence(f: Function | str | MarginLoss, g: Function | None = None) -> MarginLoss:
    """Construct a margin loss whose optimal risk is minus the given f-divergence.

    With ``u*`` the fixed point of ``Psi``, the loss is ``g(u* - a)`` for margins ``a <= 0`` and
    ``Psi(g(u* + a))`` for ``a > 0``.

    Parameters
    ----------
    f : callable, str or MarginLoss
        A convex function with ``f(u) = u f(1/u)``, or a loss that stands for its own ``f``.
    g : callable, default=None
        An increasing convex function with ``g(u*) = u*`` and a positive slope there. Each choice
        gives another loss with the same divergence. None is the identity, for which the loss is
        convex; for others it need not be.

    Returns
    -------
    MarginLoss
        The loss. It can be pickled if ``f`` and ``g`` can.

    Raises
    ------
    ValueError
        If no loss induces ``f``, as for the Kullback-Leibler divergence, or ``g`` is unfit.

    Examples
    --------
    The Hellinger divergence leads back to the exponential loss:

    >>> import numpy as np
    >>> from sklearn_twostage.divergence import loss_from_divergence
    >>> loss = loss_from_divergence(lambda u: -2 * np.sqrt(u), g=lambda u: np.exp(u - 1))
    >>> loss.phi([-1, 0, 1]).round(4)
    array([2.7183, 1.    , 0.3679])
    """
    f = _resolve_curved_f(f)
    _check_symmetric(f)
    loss = ConstructedLoss(f, g)
    if g is not None:
        _check_link(g, loss.fixed_point)
    return loss


def _resolve_curved_f(f: Function | str | MarginLoss) -> Function:
    f = resolve_f(f)
    if not curved_part(f).any():
        raise ValueError(
            "f is affine, so its divergence is the same for every quantizer and no calibrated "
            "loss induces it. Pass a convex f that bends."
        )
    return f


def _check_symmetric(f: Function) -> None:
    values = evaluate(f, RATIOS)
    mirrored = RATIOS * values[::-1]
    noise = 1e-9 * (np.abs(values) + magnitude(f) * (1 + RATIOS))
    if (np.abs(values - mirrored) <= noise).all():
        return
    at_four, at_quarter = evaluate(f, [4, 0.25])
    # Adding k (u - 1) to f adds 2 k (u - 1) to f(u) - u f(1/u).
    k = (4 * at_quarter - at_four) / 6
    if (np.abs(values - mirrored + 2 * k * (RATIOS - 1)) <= noise).all():
        fix = f"Add {k:.12g} * (u - 1) to f, which changes no ranking of quantizers."
    else:
        fix = "No affine term repairs that. Use the symmetrised f(u) + u f(1/u) instead."
    worst = np.argmax(np.abs(values - mirrored) / noise)
    raise ValueError(
        "No margin loss induces this f. Such a loss treats both classes alike, so f must be "
        f"symmetric, f(u) = u f(1/u); at u = {RATIOS[worst]:.3g} the two sides are "
        f"{values[worst]:.6g} and {mirrored[worst]:.6g}. {fix}"
    )


def _check_link(g: Function, fixed_point: float) -> None:
    if not callable(g):
        raise TypeError(f"g must be a function or None, got {g!r}.")
    steps = np.r_[0, np.geomspace(1e-6, 4, 80)]
    values = evaluate(g, fixed_point + steps)
    if not np.isclose(values[0], fixed_point, rtol=1e-7, atol=1e-9):
        raise ValueError(
            f"g must keep the fixed point of Psi in place, but g({fixed_point:.12g}) = "
            f"{values[0]:.12g}. Shift g by the difference."
        )
    if not np.isfinite(values).all() or (np.diff(values) <= 1e-5 * np.diff(steps)).any():
        raise ValueError(
            f"g must be finite and increasing from u* = {fixed_point:.6g} on, with a positive "
            "slope at u* itself."
        )
    if (heights_below_chords(steps, values) < -1e-10 * (1 + np.abs(values[1:-1]))).any():
        raise ValueError(f"g must be convex from u* = {fixed_point:.6g} on.")
