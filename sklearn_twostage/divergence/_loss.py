"""The interface of a margin loss, with a numerical answer to everything but the loss itself."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._storage.codec import stored
from .._typing import Floats
from ._numerics import Function, conjugate, evaluate, finite_range, minimize

# Margins to search, by size and with the positive sign first, so that ties go to the smallest.
_SIZES = np.r_[1e-9, 1e-6, 1e-3, np.arange(1, 64) / 16, 4 * 2 ** (np.arange(77) / 2)]
_MARGINS = np.r_[0, np.column_stack([_SIZES, -_SIZES]).ravel()]


def check_masses(mu: ArrayLike, pi: ArrayLike) -> tuple[Floats, Floats]:
    """Return the masses as float arrays of one shape."""
    first, second = np.asarray(mu, dtype=float), np.asarray(pi, dtype=float)
    if first.ndim and second.ndim and first.shape != second.shape:
        raise ValueError(
            f"mu and pi must hold one mass for each cell, but their shapes are {first.shape} "
            f"and {second.shape}."
        )
    _check_non_negative(first, "mu")
    _check_non_negative(second, "pi")
    first, second = np.broadcast_arrays(first, second)
    return first, second


def _check_non_negative(values: Floats, name: str) -> None:
    valid = (values >= 0) & (values < np.inf)
    if not valid.all():
        raise ValueError(f"{name} must be finite and not negative, got {values[~valid][0]}.")


class MarginLoss(ABC):
    """A loss ``phi`` of the margin ``y * discriminant``, and the f-divergence that it induces.

    Get one from :func:`get_loss` or :func:`loss_from_divergence`. The methods work entry by entry
    on numbers and on arrays of any shape. ``mu`` and ``pi`` are the joint masses
    ``P(Y = +1, cell)`` and ``P(Y = -1, cell)``.

    Attributes
    ----------
    name : str or None
        The name under which :func:`get_loss` knows the loss.
    divergence_name : str or None
        The familiar divergence that :meth:`named_divergence` computes, if there is one.

    Examples
    --------
    >>> from sklearn_twostage.divergence import get_loss
    >>> loss = get_loss("least_squares")
    >>> loss.discriminant([0.3, 0.2], [0.1, 0.4]).round(3)
    array([ 0.5  , -0.333])
    >>> round(loss.optimal_risk([0.3, 0.2], [0.1, 0.4]), 3)
    0.833
    """

    name: str | None = None
    divergence_name: str | None = None

    def phi(self, a: ArrayLike) -> Floats:
        """Return the loss at margin ``a``.

        Parameters
        ----------
        a : array-like
            Margins, positive where the discriminant has the label's sign.

        Returns
        -------
        ndarray of the shape of ``a``
            The losses.
        """
        with np.errstate(over="ignore"):
            return self._phi(np.asarray(a, dtype=float))[()]

    def f(self, u: ArrayLike) -> Floats:
        """Return the convex function of the divergence, ``f(u) = -cell_risk(u, 1)``.

        Parameters
        ----------
        u : array-like
            Mass ratios ``mu / pi``, not negative.

        Returns
        -------
        ndarray of the shape of ``u``
            The values of ``f``.
        """
        ratios = np.asarray(u, dtype=float)
        _check_non_negative(ratios, "u")
        return 0.0 - self._cell_risk(ratios, np.ones_like(ratios))

    def psi(self, b: ArrayLike) -> Floats:
        """Return ``Psi(b)``, the supremum over ``u >= 0`` of ``-b u - f(u)``.

        For a convex loss this is the least loss on one class among the discriminants that lose at
        most ``b`` on the other.

        Parameters
        ----------
        b : array-like
            Values of the loss.

        Returns
        -------
        ndarray of the shape of ``b``
            The values of ``Psi``, infinite below :attr:`beta1`.
        """
        return self._psi(np.asarray(b, dtype=float))[()]

    def cell_risk(self, mu: ArrayLike, pi: ArrayLike) -> Floats:
        """Return each cell's least risk, the infimum over ``a`` of ``mu phi(a) + pi phi(-a)``.

        Parameters
        ----------
        mu, pi : array-like of shape (n_cells,)
            Masses of the positive and the negative class.

        Returns
        -------
        ndarray of shape (n_cells,)
            The risks; 0 for an empty cell.
        """
        return self._cell_risk(*check_masses(mu, pi))[()]

    def optimal_risk(self, mu: ArrayLike, pi: ArrayLike) -> float:
        """Return the least risk of any discriminant on the cells, which is minus the divergence.

        Parameters
        ----------
        mu, pi : array-like of shape (n_cells,)
            Masses of the positive and the negative class.

        Returns
        -------
        float
            The sum of :meth:`cell_risk`.
        """
        return float(self.cell_risk(mu, pi).sum())

    def discriminant(self, mu: ArrayLike, pi: ArrayLike) -> Floats:
        """Return the discriminant that attains each cell's least risk.

        Parameters
        ----------
        mu, pi : array-like of shape (n_cells,)
            Masses of the positive and the negative class.

        Returns
        -------
        ndarray of shape (n_cells,)
            Positive where the positive class is likelier, if the loss is calibrated. On a pure
            cell it is infinite for the named losses that never reach their infimum.
        """
        return self._discriminant(*check_masses(mu, pi))[()]

    def named_divergence(self, mu: ArrayLike, pi: ArrayLike) -> float | None:
        """Return the familiar divergence of which the optimal risk is an affine function.

        Parameters
        ----------
        mu, pi : array-like of shape (n_cells,)
            Masses of the positive and the negative class.

        Returns
        -------
        float or None
            The divergence called ``divergence_name``; None for a loss without a name.
        """
        return None

    @property
    def fixed_point(self) -> float:
        """The point ``u*`` with ``Psi(u*) = u*``. It is ``phi(0)`` for a convex loss."""
        # f(u) = u f(1/u) makes f(1)/2 a slope of f at 1, so there u = 1 attains Psi's supremum.
        return 0.0 - float(self.f(1)) / 2

    @property
    def beta1(self) -> float:
        """The point below which ``Psi`` is infinite: the infimum of the loss."""
        return float(self.cell_risk(1, 0))

    @property
    def beta2(self) -> float:
        """The point from which ``Psi`` is constant."""
        return finite_range(self.f)[1]

    @abstractmethod
    def _phi(self, a: Floats) -> Floats: ...

    def _psi(self, b: Floats) -> Floats:
        return np.asarray(conjugate(self.f, b))

    def _cell_risk(self, mu: Floats, pi: Floats) -> Floats:
        return self._search(mu, pi)[1]

    def _discriminant(self, mu: Floats, pi: Floats) -> Floats:
        return self._search(mu, pi)[0]

    def _search(self, mu: Floats, pi: Floats) -> tuple[Floats, Floats]:
        """Find the discriminants and the least risks numerically."""

        def risk(a: Any, mu: Floats, pi: Floats) -> Floats:
            right, wrong = self._phi(np.array([a, -a]))
            # A class without mass adds nothing, even where its loss overflows.
            return np.where(mu > 0, mu * right, 0) + np.where(pi > 0, pi * wrong, 0)

        margins, least = minimize(risk, _MARGINS, mu, pi)
        far = np.abs(margins) > _SIZES[-2]
        if far.any():
            # A risk that still falls at the end of the search has no lower bound.
            with np.errstate(all="ignore"):
                falls = risk(margins / 2, mu, pi) - least > 1e-3 * (mu + pi)
            least = np.where(far & falls, -np.inf, least)
        return margins, least


@stored("callable_loss")
@dataclass(frozen=True)
class CallableLoss(MarginLoss):
    """A loss given as a function of the margin."""

    function: Function

    def __post_init__(self) -> None:
        margins = _MARGINS[np.abs(_MARGINS) <= 8]
        values = self._phi(margins)
        invalid = np.isnan(values) | (values == -np.inf) | ((margins == 0) & np.isinf(values))
        if invalid.any():
            raise ValueError(
                "loss must return a number for every margin, negative ones too, but at "
                f"{margins[invalid][0]:.3g} it gives {values[invalid][0]}."
            )
        if np.isinf(self.fixed_point):
            raise ValueError(
                "loss has no least risk: phi(a) + phi(-a) falls without bound. A loss must be "
                "high for negative margins; check its sign."
            )

    def _phi(self, a: Floats) -> Floats:
        return evaluate(self.function, a)
