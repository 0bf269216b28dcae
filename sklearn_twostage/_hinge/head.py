"""A hinge stage: features, a linear head on them, and a link from its scores to probabilities."""

from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np

from .._data.tables import StageInputs
from .._stages.calibration import Pool, fit_pool, telling_chances
from .._stages.features import FeatureMap, ScoreFeatures
from .._stages.view import View
from .._storage.codec import stored
from .._typing import Floats, Ints, Matrix

#: "temperature" keeps the argmax of the hinge scores. "multinomial" is a logistic regression
#: on them, which repairs a hinge that confuses classes. "pooled" is for features that are
#: probabilities themselves, and weighs the hinge scores against their logarithms. "guided"
#: weighs them against a logistic regression on the same features, which still ranks the rows
#: where one class is so common that the best linear hinge is constant.
LinkKind: TypeAlias = Literal["temperature", "multinomial", "pooled", "guided"]
#: The multinomial link has a parameter for each pair of classes; past this, only for each class.
_MAX_MIXED_CLASSES = 30


@stored("link")
@dataclass(frozen=True)
class Link:
    """Turns hinge scores into logits."""

    pool: Pool
    scale: float
    floor: Floats | None  # added to probabilities before the logarithm
    guide: Floats | None  # coefficients of the logistic regression

    def __call__(self, scores: Floats, features: Matrix) -> Floats:
        terms = [scores / self.scale]
        if self.floor is not None:
            terms.append(np.log(features[:, :-1] + self.floor))
        if self.guide is not None:
            terms.append(features @ self.guide)
        return self.pool(terms)


def fit_link(
    kind: LinkKind,
    scores: Floats,
    features: Matrix,
    y: Ints,
    weight: Floats,
    regret: Floats,
    *,
    held_out: bool,
    guide: tuple[Floats, Floats] | None = None,
) -> tuple[Link, Floats]:
    """Fit the link on hinge scores, which are out of fold if ``held_out``. Add the rows' logits.

    ``guide`` holds the logistic regression's coefficients and its out-of-fold logits.
    """
    # Scores of unit size let one penalty serve every alpha. They are not centred: a hinge that
    # is almost constant must not have its rounding error magnified.
    mean_square = weight @ (scores**2).mean(axis=1) / np.maximum(weight.sum(), 1e-12)
    scale = max(np.sqrt(mean_square) or 1, 1e-12)
    terms, start, floor, coef = [scores / scale], [1.0], None, None
    penalty = 0.1 if held_out or kind == "temperature" else 1e-3
    if kind == "pooled":
        floor = 1e-3 * telling_chances(y, weight, scores.shape[1], regret)
        terms.append(np.log(features[:, :-1] + floor))
        start, penalty = [0.0, 1.0], 3.0
    elif guide is not None:
        coef, logits = guide
        terms.append(logits)
        start, penalty = [0.0, 1.0], 1.0
    mixing = kind == "multinomial" and 2 < scores.shape[1] <= _MAX_MIXED_CLASSES
    bias = kind != "temperature"
    pool = fit_pool(terms, y, weight, start=start, penalty=penalty, bias=bias, mixing=mixing)
    return Link(pool, scale, floor, coef), pool(terms)


@stored("head")
@dataclass(frozen=True)
class Head:
    """Linear scores that sum to zero over the classes, and their link."""

    coef: Floats
    link: Link

    def scores(self, features: Matrix) -> Floats:
        return features @ self.coef

    def logits(self, features: Matrix) -> Floats:
        return self.link(self.scores(features), features)


@stored("hinge_stage")
@dataclass(frozen=True)
class HingeStage:
    """The first stage also keeps its ``initial_head``, whose output the router reads."""

    feature_map: FeatureMap | None  # None for an option that no row bought
    head: Head
    initial_head: Head | None = None

    def __call__(self, inputs: StageInputs) -> View:
        assert self.feature_map is not None
        return self.view(*self.feature_map.transform(inputs))

    @property
    def estimator(self) -> Any:
        """The user's own fitted classifier or transformer, or else this stage."""
        features = self.feature_map
        if isinstance(features, ScoreFeatures) and features.reads_raw:
            return getattr(features.scorers[0], "classifier", self)
        return features and getattr(features.numeric, "transformer", self)

    def view(self, columns: Matrix, features: Matrix) -> View:
        initial = self.initial_head and self.initial_head.logits(features)
        return View(self.head.logits(features), columns, features, initial)

    def scores(self, inputs: StageInputs) -> Floats:
        return self.head.scores(self(inputs).features)


def hinge_stages(
    feature_maps: list[FeatureMap | None], heads: list[Head], initial_head: Head
) -> list[HingeStage]:
    stages = [HingeStage(*pair) for pair in zip(feature_maps, heads, strict=True)]
    return [HingeStage(feature_maps[0], heads[0], initial_head), *stages[1:]]
