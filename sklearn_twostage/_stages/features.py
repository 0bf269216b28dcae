"""Feature maps: from a stage's raw columns to what its hinge head sees.

A map returns two matrices: the columns made numeric, which a router can use too, and the
features, whose last column is a constant that gives the head an intercept.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from .._data.tables import StageInputs, copy_of
from .._storage.codec import stored
from .._tasks.classes import softmax
from .._typing import Bools, Floats, Matrix
from .calibration import Pool, pool_probabilities
from .crossfit import Piece, Scorer, Targets, assemble
from .encoder import Encoder, row_blocks, stays_sparse
from .kernel import KernelMap
from .user_estimators import as_input_of, check_usable, fit_weighted, types_of, with_types


def with_constant(features: Matrix) -> Matrix:
    ones = np.ones((features.shape[0], 1))
    if sparse.issparse(features):
        return sparse.hstack([features, sparse.csr_matrix(ones)], format="csr")
    return np.concatenate([features, ones], axis=1)


def map_rows(function: Callable[[slice], Matrix], n_rows: int) -> Matrix:
    """Stack ``function(rows)`` over runs of rows, so that only the result is ever held whole."""
    first = function(slice(0, 1))
    if sparse.issparse(first):
        return function(slice(0, n_rows))
    result = np.empty((n_rows, first.shape[1]))
    for rows in row_blocks(n_rows, max(first.shape[1], 100)):
        result[rows] = function(rows)
    return result


@stored("transformed")
class Transformed:
    """A transformer of the user's, in the place of the encoder."""

    def __init__(self, transformer: Any, *, keep_sparse: bool) -> None:
        self.transformer = transformer
        self.keep_sparse = keep_sparse

    def fit_transform(self, inputs: StageInputs, targets: Targets) -> Matrix:
        check_usable(self.transformer, None)
        table = copy_of(inputs.joined())
        self.categories = types_of(table)
        arguments = (table, targets.classes[targets.y], targets.relative_weight())
        if hasattr(self.transformer, "fit_transform"):
            output = fit_weighted(self.transformer, *arguments, "fit_transform", targets.cv_groups)
        else:
            fit_weighted(self.transformer, *arguments, "fit", targets.cv_groups)
            output = self._apply(inputs)
        self.is_sparse = sparse.issparse(output) and stays_sparse(output, self.keep_sparse)
        return self._checked(output, len(inputs))

    def transform(self, inputs: StageInputs) -> Matrix:
        return self._checked(self._apply(inputs), len(inputs))

    def _apply(self, inputs: StageInputs) -> Any:
        table = with_types(inputs.joined(), self.categories)
        return self.transformer.transform(as_input_of(self.transformer, table))

    def _checked(self, output: Any, n_rows: int) -> Matrix:
        name = type(self.transformer).__name__
        try:
            matrix = check_array(output, accept_sparse="csr", dtype=np.float64)
        except ValueError as error:
            raise ValueError(
                f"A stage's transformer must return finite numbers, but {name} did not. Add an "
                f"encoder or an imputer to it. {error}"
            ) from error
        if matrix.shape[0] != n_rows:
            raise ValueError(f"{name} must keep all {n_rows} rows, but gave {matrix.shape[0]}.")
        if self.is_sparse:
            return sparse.csr_matrix(matrix)
        return matrix.toarray() if sparse.issparse(matrix) else matrix


@stored("kernel_features")
@dataclass(frozen=True)
class KernelFeatures:
    """The numeric columns themselves, or their kernel features."""

    numeric: Encoder | Transformed
    kernel_map: KernelMap | None

    def expand(self, columns: Matrix) -> Matrix:
        mapped = columns if self.kernel_map is None else self.kernel_map.transform(columns)
        return with_constant(mapped)

    def transform(self, inputs: StageInputs) -> tuple[Matrix, Matrix]:
        columns = self.numeric.transform(inputs)
        return columns, self.expand(columns)


@stored("score_features")
@dataclass(frozen=True)
class ScoreFeatures:
    """The class probabilities of one classifier, or the weighted geometric mean of several."""

    numeric: Encoder | Transformed
    reads_raw: bool  # whether the scorers take the raw table instead of the numeric columns
    scorers: list[Scorer]
    pool: Pool | None
    floor: Floats

    def combine(self, probabilities: list[Floats]) -> Floats:
        if self.pool is None:
            return with_constant(probabilities[0])
        return with_constant(softmax(self.pool([np.log(p + self.floor) for p in probabilities])))

    def transform(self, inputs: StageInputs) -> tuple[Matrix, Matrix]:
        columns = self.numeric.transform(inputs)
        table = inputs.joined() if self.reads_raw else columns
        return columns, self.combine([scorer(table) for scorer in self.scorers])


FeatureMap: TypeAlias = KernelFeatures | ScoreFeatures


def pool_learners(
    numeric: Encoder | Transformed, reads_raw: bool, targets: Targets, pieces: list[list[Piece]]
) -> tuple[ScoreFeatures, Floats, Bools]:
    """Return the map, the training rows' out-of-fold features, and which rows have them."""
    scorers, held_out, covered = zip(*(assemble(own, targets) for own in pieces), strict=True)
    weight = covered[0] * targets.weight / targets.weight.mean()
    kept, floor, pool = pool_probabilities(held_out, targets.y, weight, targets.regret)
    # The link of the hinge head calibrates a lone classifier.
    own_pool = pool if len(scorers) > 1 else None
    feature_map = ScoreFeatures(numeric, reads_raw, [scorers[k] for k in kept], own_pool, floor)
    return feature_map, feature_map.combine([held_out[k] for k in kept]), covered[0]
