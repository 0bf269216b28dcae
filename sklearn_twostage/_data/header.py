"""Remember a table's columns, and notice when they change."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from .._storage.codec import stored
from .._typing import Bools, Table
from .column_types import ColumnType, column_types
from .filling import fill
from .gaps import Gaps
from .ranges import Ranges
from .spellings import Speller, usual_spellings
from .tables import Origin, as_frame, column_labels, column_values, is_frame, library_of
from .warn import warn_caller


def listing(items: Sequence[Any] | np.ndarray, limit: int = 5) -> str:
    """Format the first few items for a message."""
    shown = [repr(item.item() if isinstance(item, np.generic) else item) for item in items[:limit]]
    return f"[{', '.join(shown + ['...'] * (len(items) > limit))}]"


@stored("header")
@dataclass(frozen=True)
class Header:
    """The number of columns of a table, and their labels and library if it was a frame.

    The other fields describe a block that trained a stage. ``spellings`` holds, by column of
    repeated texts, the usual spelling of each.
    """

    width: int
    labels: tuple[Any, ...] | None
    library: str = "pandas"
    gaps: Gaps | None = field(default=None, compare=False)
    ranges: Ranges | None = field(default=None, compare=False)
    types: tuple[ColumnType | None, ...] | None = field(default=None, compare=False)
    spellings: dict[int, dict[str, str]] | None = field(default=None, compare=False)

    @classmethod
    def of(cls, table: Table, name: str) -> "Header":
        labels = column_labels(table)
        repeated = [label for label, count in Counter(labels or ()).items() if count > 1]
        if repeated:
            raise ValueError(
                f"{name} has duplicate column names: {listing(repeated)}. Rename or drop them."
            )
        return cls(table.shape[1], labels, library_of(table))

    def trained_on(self, origin: Origin, rows: Bools) -> "Header":
        """Return the header that also describes the ``rows`` that train a stage on this block."""
        types = column_types(origin.table)
        return replace(
            self,
            gaps=Gaps.of(origin, rows),
            ranges=Ranges.of(origin),
            types=types,
            spellings=_spellings(origin.table, types),
        )

    @cached_property
    def _spellers(self) -> dict[int, Speller]:
        return {j: Speller(usual) for j, usual in (self.spellings or {}).items()}

    @property
    def feature_names(self) -> np.ndarray | None:
        """The labels if all are strings, which is when scikit-learn calls them names."""
        if self.labels is None or not all(isinstance(label, str) for label in self.labels):
            return None
        return np.array(self.labels, dtype=object)

    def publish(self, estimator: Any) -> None:
        """Set ``n_features_in_`` and, if there are names, ``feature_names_in_``."""
        estimator.n_features_in_ = self.width
        if self.feature_names is not None:
            estimator.feature_names_in_ = self.feature_names

    def check(self, table: Table, name: str, owner: str, *, warn: bool = True) -> None:
        """Raise unless ``table`` has these columns. ``owner`` names the estimator."""
        labels = column_labels(table)
        if labels != self.labels:
            if labels is not None and self.labels is not None:
                raise ValueError(self._mismatch(labels, name))
            if warn and table.shape[1] == self.width > 0:
                self._warn_unchecked(Header(self.width, labels), name, owner)
        if table.shape[1] != self.width:
            raise ValueError(
                f"{name} has {table.shape[1]} features, but {owner} is expecting {self.width} "
                "features as input. Pass the same columns as in fit."
            )

    def dress(self, table: Table) -> Table:
        """Give a checked table the form that a user's estimator saw in fit."""
        if is_frame(table) != (self.labels is not None) and self.width:
            is_array = self.labels is None
            table = (
                table.to_numpy() if is_array else as_frame(self.library, table, self.labels or ())
            )
        for j, speller in self._spellers.items():
            cells = column_values(table, j)[0].tolist()
            new = {cell for cell in cells if isinstance(cell, str) and cell not in speller.usual}
            if usual := {cell: name for cell in new if (name := speller(cell)) is not None}:
                column = np.array([[usual.get(cell, cell)] for cell in cells], dtype=object)
                table = fill(table, np.arange(len(cells)), np.array([j]), column)
        return table

    def _warn_unchecked(self, given: "Header", name: str, owner: str) -> None:
        # scikit-learn's own words, so that users' warning filters apply.
        if self.feature_names is not None:
            problem = f"does not have valid feature names, but {owner} was fitted with"
        elif given.feature_names is not None:
            problem = f"has feature names, but {owner} was fitted without"
        else:
            return
        warn_caller(f"{name} {problem} feature names")

    def _mismatch(self, labels: tuple[Any, ...], name: str) -> str:
        given, fitted = set(labels), set(self.labels or ())
        lines = ["The feature names should match those that were passed during fit."]
        for title, odd in (
            ("unseen at fit time", given - fitted),
            ("seen at fit time, yet now missing", fitted - given),
        ):
            if odd:
                names = sorted(map(str, odd))
                lines += [f"Feature names {title}:", *(f"- {label}" for label in names[:5])]
                lines += ["- ..."] * (len(names) > 5)
        if given == fitted:
            lines.append("Feature names must be in the same order as they were in fit.")
        return "\n".join([*lines, f"{name} must have the columns {listing(self.labels or ())}."])


def _spellings(table: Table, types: Sequence[ColumnType | None]) -> dict[int, dict[str, str]]:
    found = {}
    for j, own in enumerate(() if sparse.issparse(table) else types):
        if own is None or own.kind in ("text", "category", "other"):
            counts = Counter(c for c in column_values(table, j)[0].tolist() if isinstance(c, str))
            if 0 < 2 * len(counts) <= counts.total():  # else identifiers, or documents
                found[j] = usual_spellings(counts)
    return found
