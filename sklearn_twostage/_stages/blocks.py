"""Encode one block of columns, which only some of the rows may have."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from .._data.folds import Folds, make_folds, restrict_folds
from .._data.tables import StageInputs
from .._data.training_data import TrainingData
from .._typing import Bools, Floats, Matrix
from .crossfit import Targets
from .encoder import Encoder
from .features import map_rows
from .levels import crowded_columns, learn_category_effects, with_levels

#: A method that has no folds of its own cross-fits the effects of categories in so many.
_EFFECT_FOLDS = 5


def spread(values: Matrix, rows: Bools) -> Matrix:
    """Give a matrix a row of zeros wherever ``rows`` is false."""
    if rows.all():
        return values
    return sparse.identity(len(rows), format="csc")[:, rows].tocsr() @ values


def training_columns(
    encoder: Encoder, inputs: StageInputs, data: TrainingData, has: Bools, folds: Folds | None
) -> Callable[[Any], Matrix]:
    """Let a fitted encoder learn from y, and return a function that encodes some of ``inputs``.

    ``inputs`` holds the rows that ``has`` marks. None of them can read its own y in the result.
    """
    effects = None
    if crowded_columns(encoder):
        if data.classes is not None:
            truth = np.eye(len(data.classes))[data.y][:, int(len(data.classes) == 2) :]
        else:
            truth = data.y if data.y.ndim == 2 else data.task.as_numbers(data.y)
        folds = restrict_folds(folds or make_folds(_EFFECT_FOLDS, data, 0), has)
        effects = learn_category_effects(encoder, inputs, truth[has], data.weight[has], folds)
    return lambda rows: encoder.transform(
        inputs.take(rows), None if effects is None else effects[rows]
    )


def _last_block(stage: StageInputs, has: Bools) -> StageInputs | None:
    """Return the rows that have a stage's last block, unless it has no columns or no rows."""
    if not has.any() or not stage.blocks[-1].shape[1]:
        return None
    return StageInputs(stage.blocks[-1:], origins=(stage.origins or [])[-1:]).where(has)


def encode_last(
    stage: StageInputs, has: Bools, weight: Floats, *, lenient: bool, clip: bool
) -> tuple[Encoder | None, Matrix]:
    """Fit an encoder to a stage's last block, without y, and encode the rows that have it."""
    if (inputs := _last_block(stage, has)) is None:
        return None, np.empty((has.sum(), 0))
    encoder = Encoder(lenient=lenient, clip=clip).fit(inputs, weight[has])
    return encoder, map_rows(lambda rows: encoder.transform(inputs.take(rows)), len(inputs))


def encode_block(
    data: TrainingData, block: int, folds: Folds, seed: int, *, lenient: bool, clip: bool
) -> tuple[Any, Matrix]:
    """Return the encoder of the cheap columns or of a group, and its training rows, encoded."""
    has = data.bought[:, block]
    if (inputs := _last_block(data.inputs[block], has)) is None:
        return None, np.empty((len(has), 0))
    encoder: Any = Encoder(lenient=lenient, clip=clip).fit(inputs, data.weight[has])
    encoded = map_rows(training_columns(encoder, inputs, data, has, folds), len(inputs))
    if data.classes is None and data.y.ndim == 1:
        targets = Targets.of(data, data.weight * has, folds)
        targets = replace(targets, y=data.task.as_numbers(data.y)[has, 0])
        encoder, encoded = with_levels(encoder, encoded, targets, seed)
    return encoder, spread(encoded, has)
