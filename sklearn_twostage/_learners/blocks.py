"""Encode one block of columns, which only some of the rows may have."""

import numpy as np
from scipy import sparse

from .._data.tables import StageInputs
from .._typing import Bools, Floats, Matrix
from .encoder import Encoder
from .features import map_rows


def spread(values: Matrix, rows: Bools) -> Matrix:
    """Give a matrix a row of zeros wherever ``rows`` is false."""
    if rows.all():
        return values
    return sparse.identity(len(rows), format="csc")[:, rows].tocsr() @ values


def encode_last(
    stage: StageInputs, has: Bools, weight: Floats, *, lenient: bool, clip: bool
) -> tuple[Encoder | None, Matrix]:
    """Fit an encoder to a stage's last block, and encode the rows that have it.

    A block without columns, or which no row has, gets no encoder and no columns.
    """
    if not has.any() or not stage.blocks[-1].shape[1]:
        return None, np.empty((has.sum(), 0))
    inputs = StageInputs(stage.blocks[-1:], origins=(stage.origins or [])[-1:]).where(has)
    encoder = Encoder(lenient=lenient, clip=clip).fit(inputs, weight[has])
    return encoder, map_rows(lambda rows: encoder.transform(inputs.take(rows)), len(inputs))
