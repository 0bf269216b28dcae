"""The least risk of a cell, and the decision that attains it, for any number of classes.

Here and in the searches, ``masses`` holds joint masses with the class on its first axis, so that
each class is contiguous in memory.
"""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from scipy.special import entr

from .._storage.codec import stored
from .._typing import Floats
from ..divergence import MarginLoss, get_loss
from ..divergence._named import LossLike

_TINY = np.finfo(float).tiny


@stored("binary_risk")
@dataclass(frozen=True)
class BinaryRisk:
    """A margin loss, with the second class as the positive one."""

    loss: MarginLoss

    def least(self, masses: Floats) -> Floats:
        # The searches' inner loop: their masses need no checking.
        return self.loss._cell_risk(masses[1], masses[0])

    def discriminant(self, masses: Floats) -> Floats:
        return self.loss.discriminant(masses[1], masses[0])

    def class_losses(self, masses: Floats) -> Floats:
        """Return what each class loses under each cell's best decision."""
        discriminant = self.discriminant(masses)
        return self.loss.phi(np.array([-discriminant, discriminant]))


@stored("error_risk")
@dataclass(frozen=True)
class ErrorRisk:
    """``scale`` for each error: the 0-1 loss, and the sum-to-zero hinge at its vertex codes."""

    scale: float

    def least(self, masses: Floats) -> Floats:
        return self.scale * (masses.sum(axis=0) - masses.max(axis=0))

    def discriminant(self, masses: Floats) -> Floats:
        return np.where(self.class_losses(masses) == 0, 1, -1 / (len(masses) - 1))

    def class_losses(self, masses: Floats) -> Floats:
        return self.scale * np.not_equal.outer(np.arange(len(masses)), masses.argmax(axis=0))


@stored("log_risk")
class LogRisk:
    """The log loss, whose least risk is the entropy."""

    def least(self, masses: Floats) -> Floats:
        total = masses.sum(axis=0)
        return total * entr(masses / np.maximum(total, _TINY)).sum(axis=0)

    def discriminant(self, masses: Floats) -> Floats:
        with np.errstate(divide="ignore"):
            return np.log(posterior(masses))

    def class_losses(self, masses: Floats) -> Floats:
        return -self.discriminant(masses)


@stored("brier_risk")
class BrierRisk:
    """Twice the Brier score, which for two classes is the least-squares margin loss."""

    def least(self, masses: Floats) -> Floats:
        return 2 * (masses * (1 - posterior(masses))).sum(axis=0)

    def discriminant(self, masses: Floats) -> Floats:
        return posterior(masses)

    def class_losses(self, masses: Floats) -> Floats:
        proba = posterior(masses)
        return 2 * (1 - 2 * proba + (proba**2).sum(axis=0))


CellRisk: TypeAlias = BinaryRisk | ErrorRisk | LogRisk | BrierRisk


def make_risk(loss: LossLike, n_classes: int) -> CellRisk:
    margin_loss = get_loss(loss)
    if n_classes == 2:
        return BinaryRisk(margin_loss)
    risks: dict[str | None, CellRisk] = {
        "zero_one": ErrorRisk(1.0),
        "hinge": ErrorRisk(n_classes / (n_classes - 1)),
        "logistic": LogRisk(),
        "least_squares": BrierRisk(),
    }
    if margin_loss.name not in risks:
        raise ValueError(
            f"loss={loss!r} is defined for two classes, but y has {n_classes}. With more than "
            f"two classes, use one of {list(risks)}."
        )
    return risks[margin_loss.name]


def is_bounded(risk: CellRisk) -> bool:
    """Tell whether a pure cell has a finite risk, as it has not under the symmetric KL loss."""
    return not isinstance(risk, BinaryRisk) or bool(np.isfinite(risk.loss.beta1))


def information(risk: CellRisk, masses: Floats) -> float:
    """Return the risk of a single cell minus that of the given cells."""
    return max(float(risk.least(masses.sum(axis=1)) - risk.least(masses).sum()), 0.0)


def posterior(masses: Floats) -> Floats:
    """Return the share of each class in each cell; equal shares in an empty cell."""
    total = masses.sum(axis=0)
    return np.where(total > 0, masses / np.maximum(total, _TINY), 1 / len(masses))


def smooth(masses: Floats, fallback: Floats, row_mass: float) -> Floats:
    """Raise each class's mass to its share of one row, shared out as in ``fallback``.

    Among whole rows that alters only the classes that a cell lacks. It never changes a cell's
    likeliest class, and an empty cell gets the proportions of ``fallback``.
    """
    largest = masses.max(axis=0)
    unit = np.where(largest > np.sqrt(_TINY), np.minimum(largest, row_mass), row_mass)
    return np.maximum(masses, unit * fallback)
