"""Divergences between given masses, and whether two losses rank them alike."""

import numpy as np
from numpy.typing import ArrayLike

from ._loss import MarginLoss, check_masses
from ._named import LossLike, get_loss
from ._numerics import Function, check_convex, curved_part, perspective


def resolve_f(f: Function | str | MarginLoss) -> Function:
    """Return the convex function itself, or that of a loss."""
    if isinstance(f, str | MarginLoss):
        return get_loss(f).f
    check_convex(f)
    return f


def f_divergence(f: Function | str | MarginLoss, mu: ArrayLike, pi: ArrayLike) -> float:
    """Return the f-divergence ``sum(pi * f(mu / pi))``.

    Parameters
    ----------
    f : callable, str or MarginLoss
        Any convex function on the positive numbers, or a loss that stands for its own ``f``.
    mu, pi : array-like of shape (n_cells,)
        Masses, which are not normalised here. Where one is zero the term is its limit, which may
        be infinite; a cell with neither adds nothing.

    Returns
    -------
    float
        The divergence.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_twostage.divergence import f_divergence
    >>> round(f_divergence(lambda u: u * np.log(u), [0.5, 0.5, 0], [0.25, 0.25, 0.5]), 4)
    0.6931
    """
    return float(perspective(resolve_f(f), *check_masses(mu, pi)).sum())


def universally_equivalent(a: LossLike, b: LossLike) -> bool:
    """Tell whether two losses rank all quantizers alike, under every distribution.

    They do exactly when ``f_a(u) = k f_b(u) + s u + t`` for some ``k > 0``. That is tested by
    regression over mass ratios from 1e-6 to 1e6, to a relative tolerance of 1e-7.

    Parameters
    ----------
    a, b : str, callable or MarginLoss
        Two losses, in any form that :func:`get_loss` takes.

    Returns
    -------
    bool
        Whether the losses are equivalent.

    Examples
    --------
    >>> from sklearn_twostage.divergence import universally_equivalent
    >>> losses = ["hinge", "logistic", "least_squares", "savage"]
    >>> [loss for loss in losses if universally_equivalent(loss, "squared_hinge")]
    ['least_squares', 'savage']
    """
    first, second = (curved_part(get_loss(loss).f) for loss in (a, b))
    if not (first.any() and second.any()):
        # An affine f ties all quantizers, as only another affine f does.
        return bool(first.any() == second.any())
    distance = np.linalg.norm(first / np.linalg.norm(first) - second / np.linalg.norm(second))
    return bool(distance < 1e-7)
