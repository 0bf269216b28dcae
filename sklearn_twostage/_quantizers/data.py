"""Training data in the form that the quantizers learn from."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse

from .._data.checks import check_indexes, encode_labels, read_labels, read_weights
from .._data.column_selectors import select_columns
from .._data.columns import ColumnReader
from .._data.header import Header
from .._data.ranges import Ranges
from .._data.tables import Origin, as_table, column_values, take_rows
from .._storage.codec import stored
from .._typing import Floats, Ints, Table
from .atoms import Binning, Labels

MAX_CLASSES = 1000


def read_weighted_rows(
    table: Table, y: Any, sample_weight: Any
) -> tuple[Table, np.ndarray, Floats]:
    """Check the labels and weights of a table's rows, and drop the rows of weight zero."""
    labels, weight = read_labels(y, table), read_weights(sample_weight, table)
    check_indexes(len(labels), y=y, sample_weight=sample_weight)
    rows = slice(None) if weight.all() else np.flatnonzero(weight)
    return take_rows(table, rows), labels[rows], weight[rows]


def read_rows(table: Table, y: Any, sample_weight: Any) -> tuple[Table, Labels]:
    """Return the training rows of positive weight, and their encoded labels."""
    table, labels, weight = read_weighted_rows(table, y, sample_weight)
    classes, codes = encode_labels(labels)
    if len(classes) > MAX_CLASSES:
        raise ValueError(
            f"y has {len(classes)} classes, and at most {MAX_CLASSES} are supported. If it is a "
            "quantity, group its values into classes first."
        )
    return table, Labels(classes, codes, weight)


@stored("quantizer_features")
class Features:
    """Read tables like the one of ``fit``, a column of numbers or category codes at a time."""

    ranges: Ranges | None = None

    def __init__(self, table: Table, categorical_features: Any) -> None:
        self.header = Header.of(table, "X")
        chosen = []
        if categorical_features is not None:
            chosen = select_columns(categorical_features, table, "categorical_features").tolist()
        self.reader = ColumnReader(categories=chosen).fit(table)
        self.categorical = self.reader.categorical.copy()
        self.categorical[chosen] = True
        self.ranges = Ranges.of(Origin("X", table))

    def check(self, X: Any, owner: Any) -> Table:
        table = as_table(X, "X")
        self.header.check(table, "X", type(owner).__name__)
        if self.ranges:
            self.ranges.warn_if_far(table)
        return table

    def columns(self, table: Table) -> Iterator[Floats]:
        matrix = self.reader.transform(table)
        matrix = matrix.tocsc() if sparse.issparse(matrix) else matrix
        return (np.ascontiguousarray(column_values(matrix, j)[0]) for j in range(matrix.shape[1]))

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
        if column.categorical:
            names = np.array(list(column.codes), dtype=object)[points.astype(np.intp)]
        elif column.kind == "date":
            names = np.datetime_as_string(np.round(points).astype("datetime64[s]"), unit="auto")
        else:
            names = np.array([f"{point:.15g}" for point in points.tolist()], dtype=object)
        if binning.atoms.categorical:
            bins = binning.bins[:-1]
            return [f"{{{', '.join(names[bins == b])}}}" for b in range(bins.max() + 1)]
        return [f"[{low}, {high})" for low, high in pairwise(["-inf", *names, "inf"])]
