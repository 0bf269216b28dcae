"""Margin losses, the f-divergences that they induce, and the way back.

A quantizer splits the joint law of features and a binary label into cells with masses
``mu = P(Y = +1, cell)`` and ``pi = P(Y = -1, cell)``. The least risk that a margin loss can reach
on those cells is minus an f-divergence between ``mu`` and ``pi`` (Nguyen, Wainwright and Jordan,
"On surrogate loss functions and f-divergences", Annals of Statistics 37(2), 2009).
"""

from ._converse import DivergenceConditions, check_conditions, loss_from_divergence
from ._loss import MarginLoss
from ._measures import f_divergence, universally_equivalent
from ._named import get_loss

__all__ = [
    "DivergenceConditions",
    "MarginLoss",
    "check_conditions",
    "f_divergence",
    "get_loss",
    "loss_from_divergence",
    "universally_equivalent",
]
