"""Turn any quantizer into the probabilities of its cells."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import config_context
from sklearn.base import clone, is_classifier
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.validation import has_fit_parameter

from .._data.cells import as_category, is_missing, measure
from .._data.tables import as_array, as_table, column_values, dense
from .._data.warn import warn_caller
from .._storage.codec import stored
from .._typing import Floats, Ints, Matrix, Table
from .atoms import Labels
from .classifier import QuantizedClassifier
from .optimal import OptimalQuantizer


def default_quantizer() -> Pipeline:
    """Return a small tree, behind bins that let it read any table at any scale."""
    # Few cells of at least 2% each: the estimate of a divergence is biased upwards by every cell.
    tree = DecisionTreeClassifier(
        criterion="entropy",
        max_leaf_nodes=8,
        min_weight_fraction_leaf=0.02,
        min_impurity_decrease=1e-12,  # a split that gains only rounding error is none
        random_state=0,
    )
    return make_pipeline(OptimalQuantizer(16, min_bin_size=0.02, grid_size=256), tree)


def fit_quantizer(quantizer: Any, X: Table, labels: Labels) -> Any:
    """Return a fitted estimator, a function, or a checked stochastic matrix."""
    if isinstance(quantizer, type):
        raise TypeError(f"quantizer must be an instance: pass {quantizer.__name__}().")
    if not hasattr(quantizer, "fit"):
        return quantizer if callable(quantizer) else _check_stochastic(quantizer)
    quantizer, weight = clone(quantizer), labels.weight
    if np.ptp(weight) > 0:
        _warn_if_unweighted(quantizer)
    parameters = dict.fromkeys(_weight_parameters(quantizer) if (weight != 1).any() else [], weight)
    with config_context(enable_metadata_routing=False):
        quantizer.fit(X, labels.classes[labels.codes], **parameters)
    return quantizer


def _weight_parameters(estimator: Any) -> list[str]:
    """Return the names under which ``fit`` takes weights, for each step of a pipeline."""
    if isinstance(estimator, Pipeline):
        return [
            f"{name}__{parameter}"
            for name, step in estimator.steps
            for parameter in _weight_parameters(step)
        ]
    if hasattr(estimator, "fit") and has_fit_parameter(estimator, "sample_weight"):
        return ["sample_weight"]
    return []


def _warn_if_unweighted(quantizer: Any) -> None:
    while isinstance(quantizer, Pipeline):
        quantizer = quantizer.steps[-1][1]
    learns = hasattr(quantizer, "fit") and not isinstance(quantizer, FrozenEstimator)
    if learns and not _weight_parameters(quantizer):
        warn_caller(
            f"The quantizer {type(quantizer).__name__} takes no sample_weight, so the weights "
            "count in the masses of its cells, but not in where the cells lie."
        )


def _check_stochastic(quantizer: Any) -> Floats:
    try:
        matrix = np.array(dense(quantizer), float)
    except (TypeError, ValueError):
        raise TypeError(
            "quantizer must be None, an estimator, a function of X or a stochastic matrix, "
            f"got {quantizer!r}."
        ) from None
    if not _is_stochastic(matrix):
        raise ValueError(
            "A matrix as quantizer must have shape (n_codes, n_cells), no negative entry, and "
            "rows that sum to 1: row x holds the probability of each cell given the code x."
        )
    return matrix


def _is_stochastic(matrix: Matrix) -> bool:
    if sparse.issparse(matrix) or matrix.ndim != 2 or matrix.dtype.kind != "f" or not matrix.size:
        return False
    return bool((matrix >= 0).all() and np.allclose(matrix.sum(axis=1), 1, rtol=0, atol=1e-4))


def _look_up(matrix: Floats, X: Table) -> Floats:
    table = as_table(X, "X", allow_1d=True)
    wanted = (
        "A matrix as quantizer needs X to be one column of integer codes from 0 to "
        f"{len(matrix) - 1}"
    )
    if table.shape[1] != 1:
        raise ValueError(f"{wanted}, but X has {table.shape[1]} columns.")
    codes, _ = column_values(table, 0)
    if codes.dtype.kind not in "biuf":
        found = [measure(cell) for cell in codes.tolist()]
        codes = np.array([m[1] if m and m[0] != "date" else np.nan for m in found])
    valid = np.isin(codes, np.arange(len(matrix)))
    if not valid.all():
        raise ValueError(f"{wanted}, but row {np.argmin(valid)} holds another value.")
    return matrix[codes.astype(np.intp)]


def _apply(quantizer: Any, X: Table, training: bool) -> tuple[Any, bool | None]:
    """Return a quantizer's output, and whether it is probabilities (None: the output tells)."""
    if isinstance(quantizer, np.ndarray):
        return _look_up(quantizer, X), True
    if not hasattr(quantizer, "fit"):
        return (quantizer(X), None) if callable(quantizer) else (X, False)  # "passthrough"
    if isinstance(quantizer, FrozenEstimator):
        return _apply(quantizer.estimator, X, training=False)
    if hasattr(quantizer, "best_estimator_"):
        return _apply(quantizer.best_estimator_, X, training)
    if isinstance(quantizer, Pipeline):
        for _, step in quantizer.steps[:-1]:
            X = X if step in (None, "passthrough") else step.transform(X)
        return _apply(quantizer.steps[-1][1], X, training)
    if isinstance(quantizer, QuantizedClassifier):
        return quantizer.transform(X), False
    if hasattr(quantizer, "apply"):
        return quantizer.apply(X), False
    if hasattr(quantizer, "predict_proba") and not is_classifier(quantizer):
        return quantizer.predict_proba(X), True
    for method in ("predict", "transform"):
        if hasattr(quantizer, method):
            return getattr(quantizer, method)(X), False
    if training and hasattr(quantizer, "labels_"):
        return quantizer.labels_, False
    raise TypeError(
        f"The quantizer {type(quantizer).__name__} cannot assign new rows to cells: it has no "
        "apply, predict or transform method. Use one that has, such as KMeans."
    )


def _output(quantizer: Any, X: Table, training: bool = False) -> tuple[Matrix, bool | None]:
    """Like `_apply`, with the output as a two-dimensional array or a CSR matrix."""
    output, soft = _apply(quantizer, X, training)
    output = output if sparse.issparse(output) else as_array(output, "the quantizer's output")
    if output.shape[:1] != X.shape[:1] or 0 in output.shape:
        raise ValueError(
            f"The quantizer must return a cell for each of the {X.shape[0]} rows of X, but its "
            f"output has shape {output.shape}."
        )
    if sparse.issparse(output):
        return sparse.csr_matrix(output), soft
    return output.reshape(len(output), -1), soft


def _fractions(output: Matrix) -> Floats:
    """Return the entries that are not whole numbers."""
    values = output.data if sparse.issparse(output) else output.ravel()
    if values.dtype == object:
        values = np.array([value for value in values if isinstance(value, float | np.floating)])
    if values.dtype.kind != "f":
        return np.empty(0)
    return values[np.floor(values) < values]


def _as_codes(output: Matrix) -> Matrix:
    fractions = _fractions(output)
    if len(fractions):
        raise ValueError(
            f"The quantizer's output is continuous (it holds {fractions[0]:.6g}), so nearly every "
            "row would be a pure cell of its own and the divergence would be maximal whatever the "
            "labels. Return whole numbers or labels: add KBinsDiscretizer or a clusterer to it."
        )
    return _as_text(output) if output.dtype.kind in "OS" else output


def _as_text(codes: np.ndarray) -> np.ndarray:
    names = [
        cell if isinstance(cell, str) else "" if is_missing(cell) else as_category(cell)
        for cell in codes.ravel().tolist()
    ]
    return np.array(names, dtype=str).reshape(codes.shape)


def _stack(known: Matrix, codes: Matrix) -> Matrix:
    if sparse.issparse(known) or sparse.issparse(codes):
        return sparse.vstack([sparse.csr_matrix(known), sparse.csr_matrix(codes)], format="csr")
    if (known.dtype.kind == "U") != (codes.dtype.kind == "U"):
        known, codes = _as_text(known), _as_text(codes)
    return np.vstack([known, codes])


def _number_rows(codes: Matrix) -> Ints:
    """Number the distinct rows from 0, in sorted order, without listing any that don't occur."""
    if sparse.issparse(codes):
        codes = _entries_by_row(codes)
    numbers = np.zeros(len(codes), dtype=np.intp)
    for column in codes.T:
        distinct, positions = np.unique(column, return_inverse=True)
        numbers = np.unique(numbers * len(distinct) + positions, return_inverse=True)[1]
    return numbers


def _entries_by_row(matrix: Matrix) -> Floats:
    """Return the positions and values of each row's non-zero entries, padded with zeros."""
    matrix = matrix.copy()
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    lengths = np.diff(matrix.indptr)
    filled = np.arange(lengths.max()) < lengths[:, None]
    entries = np.zeros((*filled.shape, 2))
    entries[filled] = np.column_stack([matrix.indices, matrix.data])
    return entries.reshape(len(entries), -1)


def _indicators(cells: Ints, n_columns: int) -> Matrix:
    n_rows = len(cells)
    return sparse.csr_matrix((np.ones(n_rows), cells, np.arange(n_rows + 1)), (n_rows, n_columns))


@stored("cells")
@dataclass(frozen=True)
class Cells:
    """A fitted quantizer, with the output that stands for each of its cells."""

    quantizer: Any
    codes: Matrix
    soft: bool

    @classmethod
    def find(cls, quantizer: Any, X: Table) -> tuple["Cells", Matrix]:
        """Return the cells that the training rows occupy, and those rows' `memberships`."""
        output, soft = _output(quantizer, X, training=True)
        if soft or (soft is None and _is_stochastic(output) and len(_fractions(output))):
            cells = cls(quantizer, np.arange(output.shape[1])[:, None], soft=True)
            return cells, cells._soft_memberships(output)
        codes = _as_codes(output)
        numbers = _number_rows(codes)
        first_rows = np.unique(numbers, return_index=True)[1]
        cells = cls(quantizer, codes[first_rows], soft=False)
        return cells, _indicators(numbers, len(first_rows) + 1)

    def memberships(self, X: Table) -> Matrix:
        """Return each row's probability of each cell, and last of a cell not seen in training."""
        output, _ = _output(self.quantizer, X)
        n_cells = self.codes.shape[0]
        width = n_cells if self.soft else self.codes.shape[1]
        if output.shape[1] != width:
            raise ValueError(
                f"The quantizer returned {width} columns in fit, but now {output.shape[1]}. Its "
                "columns must not depend on the rows that it is given."
            )
        if self.soft:
            return self._soft_memberships(output)
        numbers = _number_rows(_stack(self.codes, _as_codes(output)))
        cell_of_number = np.full(numbers.max() + 1, n_cells)
        cell_of_number[numbers[:n_cells]] = np.arange(n_cells)
        return _indicators(cell_of_number[numbers[n_cells:]], n_cells + 1)

    @staticmethod
    def _soft_memberships(output: Matrix) -> Floats:
        output = output.astype(float)
        if not _is_stochastic(output):
            raise ValueError(
                "The quantizer has soft cells, so each row of its output must hold "
                "probabilities that sum to 1."
            )
        return np.column_stack([output / output.sum(axis=1, keepdims=True), np.zeros(len(output))])
