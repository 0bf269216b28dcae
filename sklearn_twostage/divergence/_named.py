"""The nine losses with closed forms."""

from abc import abstractmethod
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, wrightomega

from .._storage.codec import stored
from .._typing import Floats
from ._loss import CallableLoss, MarginLoss, check_masses
from ._numerics import Function

LossLike: TypeAlias = str | MarginLoss | Function

_TINY = np.finfo(float).tiny


def _log_odds(mu: Floats, pi: Floats) -> Floats:
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(mu == pi, 0.0, np.log(mu) - np.log(pi))


def _share(part: Floats, total: Floats) -> Floats:
    return part / np.maximum(total, _TINY)


class _NamedLoss(MarginLoss):
    """A loss whose risk is ``u* (total mass) - scale (named divergence)``."""

    _scale = 1.0
    _beta2 = np.inf

    def named_divergence(self, mu: ArrayLike, pi: ArrayLike) -> float:
        mu, pi = check_masses(mu, pi)
        gaps = self.fixed_point * (mu + pi) - self._cell_risk(mu, pi)
        return max(float(gaps.sum()) / self._scale, 0.0)

    @property
    def beta2(self) -> float:
        return self._beta2

    def _psi(self, b: Floats) -> Floats:
        with np.errstate(all="ignore"):
            return np.where(b < self.beta1, np.inf, self._finite_psi(b + 0.0))  # -0.0 becomes 0.0

    @abstractmethod
    def _finite_psi(self, b: Floats) -> Floats: ...

    def __eq__(self, other: Any) -> bool:
        return type(other) is type(self)

    def __hash__(self) -> int:
        return hash(self.name)

    def __repr__(self) -> str:
        return f"get_loss({self.name!r})"


@stored("zero_one_loss")
class ZeroOne(_NamedLoss):
    name = "zero_one"
    divergence_name = "variational"
    _scale = 0.5
    _beta2 = 1.0

    def _phi(self, a: Floats) -> Floats:
        return np.heaviside(-a, 1.0)

    def _finite_psi(self, b: Floats) -> Floats:
        return np.maximum(1 - b, 0)

    def _cell_risk(self, mu: Floats, pi: Floats) -> Floats:
        return np.minimum(mu, pi)

    def _discriminant(self, mu: Floats, pi: Floats) -> Floats:
        # A tie must take a side, because a margin of zero errs on both classes.
        return np.where(mu >= pi, 1.0, -1.0)


@stored("hinge_loss")
class Hinge(_NamedLoss):
    name = "hinge"
    divergence_name = "variational"
    _beta2 = 2.0

    def _phi(self, a: Floats) -> Floats:
        return np.maximum(1 - a, 0)

    def _finite_psi(self, b: Floats) -> Floats:
        return np.maximum(2 - b, 0)

    def _cell_risk(self, mu: Floats, pi: Floats) -> Floats:
        return 2 * np.minimum(mu, pi)

    def _discriminant(self, mu: Floats, pi: Floats) -> Floats:
        return np.sign(mu - pi)


@stored("exponential_loss")
class Exponential(_NamedLoss):
    name = "exponential"
    divergence_name = "hellinger"

    def _phi(self, a: Floats) -> Floats:
        return np.exp(-a)

    def _finite_psi(self, b: Floats) -> Floats:
        return 1 / b

    def _cell_risk(self, mu: Floats, pi: Floats) -> Floats:
        return 2 * np.sqrt(mu) * np.sqrt(pi)

    def _discriminant(self, mu: Floats, pi: Floats) -> Floats:
        return _log_odds(mu, pi) / 2


@stored("logistic_loss")
class Logistic(_NamedLoss):
    name = "logistic"
    divergence_name = "capacitory"

    def _phi(self, a: Floats) -> Floats:
        return np.logaddexp(0, -a)

    def _finite_psi(self, b: Floats) -> Floats:
        return 0.0 - np.log(-np.expm1(-b))

    def _cell_risk(self, mu: Floats, pi: Floats) -> Floats:
        # The cell's mass times its entropy, in a form that stays accurate for nearly pure cells.
        small, total = np.minimum(mu, pi), mu + pi
        share = _share(small, total)
        return 0.0 - small * np.log(np.maximum(share, _TINY)) - (total - small) * np.log1p(-share)

    def _discriminant(self, mu: Floats, pi: Floats) -> Floats:
        return _log_odds(mu, pi)


@stored("least_squares_loss")
class LeastSquares(_NamedLoss):
    name = "least_squares"
    divergence_name = "triangular"
    _beta2 = 4.0

    def _phi(self, a: Floats) -> Floats:
        return (1 - a) ** 2

    def _finite_psi(self, b: Floats) -> Floats:
        return np.maximum(2 - np.sqrt(b), 0) ** 2

    def _cell_risk(self, mu: Floats, pi: Floats) -> Floats:
        return 4 * mu * _share(pi, mu + pi)

    def _discriminant(self, mu: Floats, pi: Floats) -> Floats:
        return _share(mu - pi, mu + pi)


@stored("squared_hinge_loss")
class SquaredHinge(LeastSquares):
    name = "squared_hinge"

    def _phi(self, a: Floats) -> Floats:
        return np.maximum(1 - a, 0) ** 2


@stored("modified_huber_loss")
class ModifiedHuber(LeastSquares):
    name = "modified_huber"

    def _phi(self, a: Floats) -> Floats:
        return np.where(a < -1, -4 * a, np.maximum(1 - a, 0) ** 2)


@stored("savage_loss")
class Savage(_NamedLoss):
    name = "savage"
    divergence_name = "triangular"
    _scale = 0.25
    _beta2 = 1.0

    def _phi(self, a: Floats) -> Floats:
        return expit(-2 * a) ** 2

    def _finite_psi(self, b: Floats) -> Floats:
        return np.maximum(1 - np.sqrt(b), 0) ** 2

    def _cell_risk(self, mu: Floats, pi: Floats) -> Floats:
        return mu * _share(pi, mu + pi)

    def _discriminant(self, mu: Floats, pi: Floats) -> Floats:
        return _log_odds(mu, pi) / 2


@stored("symmetric_kl_loss")
class SymmetricKL(_NamedLoss):
    name = "symmetric_kl"
    divergence_name = "symmetric_kl"

    def _phi(self, a: Floats) -> Floats:
        return np.expm1(-a) - a

    def _finite_psi(self, b: Floats) -> Floats:
        root = np.real(wrightomega(b + 1))  # solves s + ln s = b + 1
        return 1 / root - np.log(root) - 1

    def _cell_risk(self, mu: Floats, pi: Floats) -> Floats:
        return (pi - mu) * _log_odds(mu, pi)

    def _discriminant(self, mu: Floats, pi: Floats) -> Floats:
        return _log_odds(mu, pi)


_LOSSES = {
    loss.name: loss
    for loss in (
        ZeroOne,
        Hinge,
        Exponential,
        Logistic,
        LeastSquares,
        SquaredHinge,
        ModifiedHuber,
        Savage,
        SymmetricKL,
    )
}


def get_loss(name: LossLike) -> MarginLoss:
    """Return a margin loss, with its f-divergence and its optimal discriminants.

    Parameters
    ----------
    name : str, callable or MarginLoss
        One of ``"zero_one"``, ``"hinge"``, ``"exponential"``, ``"logistic"``,
        ``"least_squares"``, ``"squared_hinge"``, ``"modified_huber"``, ``"savage"`` and
        ``"symmetric_kl"``, which have closed forms. Or any function of the margin, convex or not,
        which is then minimised numerically. A :class:`MarginLoss` is returned as it is.

    Returns
    -------
    MarginLoss
        The loss. It can be pickled if the function can.

    Examples
    --------
    >>> from sklearn_twostage.divergence import get_loss
    >>> get_loss("exponential").f([0.25, 1, 4])
    array([-1., -2., -4.])
    >>> get_loss(lambda a: 2.0**-a).f([0.25, 1, 4]).round(8)
    array([-1., -2., -4.])
    """
    if isinstance(name, MarginLoss):
        return name
    if callable(name):
        return CallableLoss(name)
    if isinstance(name, str) and name in _LOSSES:
        return _LOSSES[name]()  # type: ignore[abstract]
    error = ValueError if isinstance(name, str) else TypeError
    raise error(
        f"loss must be one of {list(_LOSSES)}, a function of the margin or a MarginLoss, "
        f"got {name!r}."
    )
