"""The hinge head of a stage, and the link from its scores to probabilities."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from .._typing import Floats, Ints, Matrix
from .pool import Pool, class_shares, fit_pool

#: "temperature" keeps the argmax of the hinge scores. "multinomial" is a logistic regression
#: on them, which repairs a hinge that confuses classes. "pooled" is for features that are
#: probabilities themselves, and weighs the hinge scores against their logarithms.
LinkKind: TypeAlias = Literal["temperature", "multinomial", "pooled"]
#: The multinomial link has a parameter for each pair of classes; past this, only for each class.
_MAX_MIXED_CLASSES = 30


def _terms(scores: Floats, features: Matrix, floor: Floats | None) -> list[Floats]:
    return [scores] if floor is None else [scores, np.log(features[:, :-1] + floor)]


@dataclass(frozen=True)
class Link:
    """Turns hinge scores into logits."""

    pool: Pool
    scale: float
    floor: Floats | None  # added to probabilities before the logarithm

    def __call__(self, scores: Floats, features: Matrix) -> Floats:
        return self.pool(_terms(scores / self.scale, features, self.floor))


def fit_link(
    kind: LinkKind, scores: Floats, features: Matrix, y: Ints, weight: Floats, *, held_out: bool
) -> Link:
    """Fit the link on hinge scores, which are out of fold if ``held_out``."""
    # Scores of unit size let one penalty serve every alpha. They are not centred: a hinge that
    # is almost constant must not have its rounding error magnified.
    scale = max(np.sqrt(weight @ (scores**2).mean(axis=1) / max(weight.sum(), 1e-12)), 1e-12)
    floor = 1e-3 * class_shares(y, weight, scores.shape[1]) if kind == "pooled" else None
    pool = fit_pool(
        _terms(scores / scale, features, floor),
        y,
        weight,
        start=[0.0, 1.0] if kind == "pooled" else [1.0],
        penalty=3.0 if kind == "pooled" else 0.1 if held_out or kind == "temperature" else 1e-3,
        bias=kind != "temperature",
        mixing=kind == "multinomial" and 2 < scores.shape[1] <= _MAX_MIXED_CLASSES,
    )
    return Link(pool, scale, floor)


@dataclass(frozen=True)
class Head:
    """Linear scores that sum to zero over the classes, and their link."""

    coef: Floats
    link: Link

    def scores(self, features: Matrix) -> Floats:
        return features @ self.coef

    def logits(self, features: Matrix) -> Floats:
        return self.link(self.scores(features), features)
