"""The few dense columns by which the networks know each block."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse
from sklearn.utils.extmath import randomized_svd

from ..._data.tables import StageInputs
from ..._storage.codec import stored
from ..._typing import Bools, Floats, Ints, Matrix
from ..blend.change_points import ChangePoints, find_change_points
from ..blend.smooth import Warp
from ..encoder import Encoder
from ..view import View

#: The directions of a wide block read at most this many of its columns, which bounds their size.
_MAX_READ = 4000
#: Warped columns have about unit variance. A network must not extrapolate far beyond that.
_LIMIT = 6.0


class Known(NamedTuple):
    """What is known of some rows."""

    has: Bools  # a column for each group
    columns: Floats  # of all blocks side by side; those of a group that a row lacks don't matter
    #: From the number of an anchor and some positions among these rows, to its stage's output.
    consult: Callable[[int, Ints], Floats]
    #: The same for the subspace forests.
    vote: Callable[[int, Ints], Floats]
    fold: Ints | None = None  # of training rows, whose answers must be held out


def within(sets: Bools, has: Bools) -> Bools:
    """Tell for each row and each of ``sets`` whether the row has all of its groups."""
    return (~has).astype(np.float32) @ sets.T == 0


def shown(has: Bools, owner: Ints) -> Bools:
    """Tell which columns each row has. A cheap column's ``owner`` is -1."""
    return np.column_stack([has, np.ones(len(has), dtype=bool)])[:, owner]


def masked(columns: Floats, owner: Ints, has: Bools) -> Floats:
    """Blank the groups that a row lacks, and tell which."""
    return np.concatenate([columns * shown(has, owner), has], axis=1)


@stored("block_reader")
@dataclass(frozen=True)
class BlockReader:
    """Reads the last block of some inputs: warped columns, and a flag for each change point."""

    encoder: Encoder
    directions: tuple[Ints, Floats] | None
    warp: Warp
    change_points: ChangePoints

    @classmethod
    def fit(
        cls, encoder: Encoder, encoded: Matrix, target: Floats, width: int, seed: int
    ) -> "BlockReader":
        """A block of over ``width`` columns is cut down to its leading directions."""
        directions = None
        if encoded.shape[1] > width:
            read = np.argsort(-np.ravel(abs(encoded).sum(axis=0)), kind="stable")[:_MAX_READ]
            axes = randomized_svd(encoded[:, read], width, n_iter=2, random_state=seed)[2]
            directions = read, axes.T.astype(np.float32)
        columns = _narrow(encoded, directions)
        return cls(encoder, directions, Warp(columns), find_change_points(columns, target, seed))

    def __call__(self, inputs: StageInputs) -> Floats:
        return self.of_encoded(self.encoder.transform(StageInputs(inputs.blocks[-1:])))

    def of_encoded(self, encoded: Matrix) -> Floats:
        columns = _narrow(encoded, self.directions)
        warped = np.clip(self.warp(columns), -_LIMIT, _LIMIT)
        return np.hstack([warped, 2 * self.change_points(columns) - 1])


def _narrow(encoded: Matrix, directions: tuple[Ints, Floats] | None) -> Floats:
    if directions is not None:
        return encoded[:, directions[0]] @ directions[1]
    return encoded.toarray() if sparse.issparse(encoded) else encoded


@stored("view_reader")
@dataclass(frozen=True)
class ViewReader:
    """Reads the columns that a stage shows its router."""

    stage: Callable[[StageInputs], View]

    def __call__(self, inputs: StageInputs) -> Floats:
        return self.stage(inputs).columns


def owners(groups: Sequence[int], blocks: Sequence[Floats]) -> Ints:
    return np.repeat(np.array(groups, dtype=np.intp), [block.shape[1] for block in blocks])
