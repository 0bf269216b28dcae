"""Remember how a block's columns had gaps in fit, and notice when that changes."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from .._storage.codec import stored
from .._typing import Bools, Table
from .cells import declared_words
from .tables import Origin, column_values, is_frame, missing_cells, plain_numbers
from .warn import warn_caller


@stored("gaps")
@dataclass(frozen=True)
class Gaps:
    """``whole`` tells which columns never had a gap.

    ``words`` holds, by column, the declared categories that would otherwise spell a gap, such as
    "NA". They remain values when they come back as plain text.
    """

    whole: Bools
    words: dict[int, frozenset[str]]
    title: Callable[[int], str]

    @classmethod
    def of(cls, origin: Origin, rows: Bools) -> "Gaps":
        """Learn from the ``rows`` that train a stage on this block."""
        table = origin.table
        typed = np.flatnonzero(~plain_numbers(table)).tolist() if is_frame(table) else []
        words = {j: declared_words(*column_values(table, j)) for j in typed}
        return cls(_count(missing_cells(table, words), rows) == 0, words, origin.title)

    def warn_if_new(self, missing: Table, rows: Bools, at_least: float) -> None:
        """Warn of the columns that were whole in fit, and lack so many cells in ``rows``."""
        counts = _count(missing, rows) * self.whole
        if new := np.flatnonzero(counts >= at_least).tolist():
            others = ", ".join(self.title(j) for j in new[1:4]) + ", ..." * (len(new) > 4)
            warn_caller(
                f"{self.title(new[0])} is missing in {counts[new[0]]} of {rows.sum()} rows, but "
                "never was in fit, so the model has not learned what a gap means and answers as if "
                "the value were ordinary. Supply it, or fit on rows that have such gaps."
                + f" The same holds for: {others}."
                * bool(others),
                topic=f"gaps in {self.title(new[0])}",
            )


def _count(missing: Table, rows: Bools) -> np.ndarray:
    counts = (missing if rows.all() else missing[rows]).sum(axis=0)
    return np.asarray(counts).ravel() if sparse.issparse(missing) else counts
