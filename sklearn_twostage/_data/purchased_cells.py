"""The cells that one call has at hand."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from .._typing import Bools, Ints, Table
from .schema import Schema
from .tables import StageInputs, take_rows

#: Rows predicted at once, which bounds the memory of kernel features.
CHUNK_ROWS = 4096


def chunks(n_rows: int) -> Iterator[slice]:
    return (slice(start, start + CHUNK_ROWS) for start in range(0, n_rows, CHUNK_ROWS))


class PurchasedCells:
    """The cheap columns, and the costly cells bought so far. A stage sees nothing else.

    ``sources`` holds a table, a function or None for each group. Each delivery is kept as it
    came, so nothing is copied and no type changes. If the cheap columns were taken out of the
    caller's frame, which is slow to read, ``as_frame`` gives them as they were.
    """

    def __init__(
        self,
        schema: Schema,
        cheap: Table,
        sources: dict[str, Any],
        owner: str,
        as_frame: Callable[[], Table] | None = None,
    ) -> None:
        self.schema, self.for_stages, self.sources, self.owner = schema, cheap, sources, owner
        self._as_frame = as_frame
        self.n_rows: int = cheap.shape[0]
        schema.watch_cheap(cheap)
        self._deliveries: list[Table] = []
        self._places: dict[int, Ints] = {}  # by group: each row's delivery, and its row in that
        self._memo: Any = {} if self.n_rows == 1 else None  # more rows part ways

    @cached_property
    def cheap(self) -> Table:
        """The cheap columns in the caller's own kind of table."""
        return self._as_frame() if self._as_frame else self.for_stages

    @property
    def on_demand(self) -> Bools:
        """For each group, whether its source is a function."""
        return np.array([callable(self.sources.get(name)) for name in self.schema.costly], bool)

    def buy(self, group: int, rows: Ints) -> Bools:
        """Fetch a group's cells for some rows. Tell for which of them any came."""
        name = self.schema.options[group]
        cells = self.schema.buy(name, self.sources[name], self.for_stages, rows, self.owner)
        if cells is None:
            return np.zeros(len(rows), dtype=bool)
        self.put(group, rows, cells)
        return self.schema.has_result(cells, name)

    def check_sources(self, groups: Bools) -> None:
        """Check the tables of groups that no row needed, unless they were checked as parts of X."""
        if not self._as_frame:
            for group in np.flatnonzero(groups).tolist():
                self.buy(group, np.arange(0))

    def put(self, group: int, rows: Ints, cells: Table) -> None:
        places = self._places.setdefault(group, np.zeros((2, self.n_rows), dtype=np.intp))
        places[0, rows], places[1, rows] = len(self._deliveries), np.arange(len(rows))
        self._deliveries.append(cells)

    def whole(self, group: int) -> Table | None:
        """Return the cells of a group that was fetched for all rows at once, if any came."""
        return self._deliveries[self._places[group][0, 0]] if group in self._places else None

    def inputs(self, groups: Sequence[int], rows: Ints) -> Iterator[tuple[Ints, StageInputs]]:
        """Yield positions in ``rows`` and their columns, for a bounded number of rows at a time."""
        if not len(rows):
            return
        places = [self._places[group][:, rows] for group in groups]
        parts = [np.arange(len(rows))]
        for delivery, _ in places if len(rows) > 1 else ():
            parts = [part[delivery[part] == k] for part in parts for k in np.unique(delivery[part])]
        names = [self.schema.options[group] for group in groups]
        for part in (alike[chunk] for alike in parts for chunk in chunks(len(alike))):
            costly = [_rows_of(self._deliveries[k[part[0]]], row[part]) for k, row in places]
            cheap = _rows_of(self.for_stages, rows[part])
            yield part, self.schema.stage_inputs(names, cheap, costly, self._memo)


def _rows_of(table: Table, rows: Ints) -> Table:
    """Take rising positions, without a copy if they are all of them."""
    return table if len(rows) == table.shape[0] else take_rows(table, rows)
