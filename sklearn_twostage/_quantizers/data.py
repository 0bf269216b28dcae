"""Training data in the form that the quantizers learn from."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse

from .._input.checks import encode_labels, read_labels, read_weights
from .._input.columns import ColumnReader
from .._input.header import Header
from .._input.selection import _select as select_columns
from .._input.tables import as_table, take_rows
from .._typing import Floats, Ints, Table
from .atoms import Binning, Labels

MAX_CLASSES = 1000


def read_weighted_rows(
    table: Table, y: Any, sample_weight: Any
) -> tuple[Table, np.ndarray, Floats]:
    """Check the labels and weights of a table's rows, and drop the rows of weight zero."""
    labels, weight = read_labels(y, table), read_weights(sample_weight, table)
    if weight.all():
        return table, labels, weight
    rows = np.flatnonzero(weight)
    return take_rows(table, rows), labels[rows], weight[rows]


def read_rows(table: Table, y: Any, sample_weight: Any) -> tuple[Table, Labels]:
    """Return the training rows of positive weight, and their encoded labels."""
    table, labels, weight = read_weighted_rows(table, y, sample_weight)
    classes, codes = _encode(labels)
    if len(classes) > MAX_CLASSES:
        raise ValueError(
            f"y has {len(classes)} classes, and at most {MAX_CLASSES} are supported. If it is a "
            "quantity, group its values into classes first."
        )
    return table, Labels(classes, codes, weight)


def _encode(labels: np.ndarray) -> tuple[np.ndarray, Ints]:
    """Like `encode_labels`, but count small integers: a sort would take a third of a long fit."""
    if labels.dtype.kind not in "biu" or not 0 <= labels.min() <= labels.max() < MAX_CLASSES:
        return encode_labels(labels)
    numbers = labels.astype(np.intp, copy=False)
    present = np.bincount(numbers) > 0
    classes, _ = encode_labels(np.flatnonzero(present).astype(labels.dtype))
    return classes, (np.cumsum(present) - 1)[numbers]


class Features:
    """Read tables like the one of ``fit``, a column of numbers or category codes at a time."""

    def __init__(self, table: Table, categorical_features: Any) -> None:
        self.header = Header.of(table, "X")
        self.reader = ColumnReader("X").fit(table)
        self.categorical = self.reader.categorical.copy()
        if categorical_features is not None:
            chosen = select_columns(categorical_features, table, "categorical_features")
            self.categorical[chosen] = True

    def check(self, X: Any, owner: Any) -> Table:
        table = as_table(X, "X")
        self.header.check(table, "X", type(owner).__name__)
        return table

    def columns(self, table: Table) -> Iterator[Floats]:
        matrix = self.reader.transform(table)
        if sparse.issparse(matrix):
            matrix = matrix.tocsc()
            return (matrix[:, [j]].toarray().ravel() for j in range(matrix.shape[1]))
        return (np.ascontiguousarray(column) for column in matrix.T)

    def typed_columns(self, table: Table) -> Iterator[tuple[Floats, bool]]:
        """Yield each column, and whether it holds categories, as one without values does not."""
        for values, categorical in zip(self.columns(table), self.categorical, strict=True):
            yield values, bool(categorical and not np.isnan(values).all())

    def bin(self, table: Table, binnings: list[Binning]) -> Ints:
        """Return the bin of each cell of the table."""
        bins = np.empty(table.shape, dtype=np.intp, order="F")
        for j, values in enumerate(self.columns(table)):
            bins[:, j] = binnings[j](values)
        return bins

    def describe(self, position: int, binning: Binning) -> list[str]:
        """Return the interval or the categories of each bin of a column, as text."""
        column, points = self.reader.columns[position], binning.atoms.points
        if column.kind == "category":
            names = np.array(list(column.codes), dtype=object)[points.astype(np.intp)]
        elif column.kind == "date":
            names = np.datetime_as_string(np.round(points).astype("datetime64[s]"), unit="auto")
        else:
            names = np.array([f"{point:.15g}" for point in points.tolist()], dtype=object)
        if binning.atoms.categorical:
            bins = binning.bins[:-1]
            return [f"{{{', '.join(names[bins == b])}}}" for b in range(bins.max() + 1)]
        return [f"[{low}, {high})" for low, high in pairwise(["-inf", *names, "inf"])]
