"""The caller's table while it is being served: what it holds, and what arrives for it."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from .._data.filling import fill
from .._data.header import Header, listing
from .._data.input_warnings import by_spelling, respelled
from .._data.pipelines import transform
from .._data.purchased_cells import PurchasedCells
from .._data.raw_table import Located, locate_costly
from .._data.schema import Schema
from .._data.single_table import (
    cells_held,
    completed,
    filled,
    schema_of,
    single_table_schema,
    unframed,
)
from .._data.tables import (
    as_frame,
    as_rows,
    as_table,
    column_labels,
    copy_of,
    is_frame,
    is_pandas,
    join,
    library_of,
    only_columns,
    take_columns,
    take_rows,
    without_arrow,
)
from .._stages.user_estimators import as_input_of, text_reader
from .._storage.codec import stored
from .._typing import Bools, Floats, Ints, Table
from .batch import Batch
from .policy import Policy


@stored("delivery")
class Delivery(NamedTuple):
    """A group's raw cells for some rows, in rising order."""

    group: int
    rows: Ints
    cells: Table


class ServedTable:
    """Reads X once, and leads raw cells through any pipeline's steps to the stages.

    ``schema`` describes the raw table with all its costly columns, and without the columns that
    the model does not know. ``batch`` is None if there are no rows.
    """

    def __init__(self, policy: Policy, X: Table, costly_features: Any = None) -> None:
        self.policy, own, steps = policy, policy.schema, policy.steps
        if steps and not any(header.width for header in own.costly.values()):
            own = replace(own, positions=None, cheap_positions=None)  # every raw column is cheap
        self.transforms_costly = own.positions is not None and bool(
            steps or costly_features is not None
        )
        self.X = copy_of(as_rows(X, "X"))
        self.is_text = bool(steps) and own.positions is None and len(self.X.shape) == 1
        self.given = _features(
            as_table(self.X, "X", allow_1d=self.is_text, allow_empty=True), policy
        )
        self.n_rows: int = self.given.shape[0]
        self.batch: Batch | None = None
        #: What the constructor needs to find the same raw columns again.
        self.costly_features: Located | None = None
        if self.transforms_costly:
            self.given, positions = locate_costly(steps, own, self.given, costly_features)
            self.schema = schema_of(self.given, positions, own)
            self.costly_features = None if costly_features is None else Located(positions)
        else:
            self.schema = single_table_schema(own, self._raw_header())
        if self.n_rows:
            self.batch = Batch(policy, self._read(own))

    def _raw_header(self) -> Header | None:
        """Describe the cheap columns as a pipeline's first step takes them, if there is one."""
        if not self.policy.steps:
            return None
        first, width = self.policy.steps[0][1], self.given.shape[1]
        fitted = 1 if text_reader(first) else getattr(first, "n_features_in_", width)
        return Header.of(take_columns(self.given, np.arange(min(fitted, width))), "X")

    def _read(self, own: Schema) -> PurchasedCells:
        steps, owner = self.policy.steps, self.policy.owner
        if (
            quick := self.policy.reads_arrays
            and not (steps or self.transforms_costly)
            and unframed(self.schema, self.given)
        ):
            cheap, self.held, framed = quick
            purchased = PurchasedCells(own, cheap, {}, owner, framed)
            self.cheap = purchased.cheap
            return purchased
        self.cheap, self.held = cells_held(self.schema, self.given, owner)
        if not steps:
            return PurchasedCells(own, self.cheap, {}, owner)
        raw = self.given if self.transforms_costly else self.cheap
        seen = transform(steps, self.X if self.is_text else as_input_of(steps[0][1], raw))
        return PurchasedCells(own, own.cheap_columns(seen, owner), {}, owner)

    def in_hand(self) -> Bools:
        """Tell for each row and group whether X came with any of its cells."""
        found = np.zeros((self.n_rows, len(self.schema.costly)), dtype=bool)
        for group, name in enumerate(self.schema.options if self.n_rows else ()):
            if (cells := self.held[name]) is not None:
                found[:, group] = self.schema.has_value(cells, name)
        return found

    def from_table(self, group: int, rows: Ints) -> Delivery:
        """Return the cells that X has for some rows, be they only gaps."""
        if (cells := self.held[name := self.schema.options[group]]) is None:
            cells = take_columns(completed(self.schema, self.given), self.schema.columns(name))
        return Delivery(group, rows, take_rows(cells, rows))

    def check(self, group: int, rows: Ints, result: Any, name: str) -> Delivery:
        """Read what came for an order. ``name`` is what errors call it."""
        option, owner = self.schema.options[group], self.policy.owner
        cells = self.schema.read_result(option, result, self.X, rows, owner, name)
        order = np.argsort(rows)
        in_order = (order == np.arange(len(rows))).all()
        return Delivery(group, rows[order], copy_of(cells if in_order else take_rows(cells, order)))

    def match_bills(self, bills: Floats, charged: Any, rows: Ints, result: Any) -> Floats:
        """Put ``bills``, the numbers of ``charged``, in the order of ``rows``, as the cells are."""
        is_indexed, name = is_pandas(charged), "cells"
        if is_indexed and not (is_pandas(result) and result.index.equals(charged.index)):
            result, name = charged, "charged"
        if (places := self.schema.places(without_arrow(result), self.X, rows, name)) is None:
            return bills
        if not is_indexed and (bills[places] != bills).any():
            raise ValueError(
                "cells lists its rows in another order than rows does, so charged may follow "
                "either. Put all three in one order, or pass charged as a pandas Series with the "
                "index of cells."
            )
        return bills[places]

    def show(self, delivery: Delivery) -> Bools:
        """Let the stages read a delivery. Tell for which of its rows they can answer from it."""
        assert self.batch is not None
        (group, rows, cells), purchased = delivery, self.batch.purchased
        came = self.schema.has_result(cells, name := self.schema.options[group])
        if self.transforms_costly:
            part, columns = take_rows(self.given, rows), self.schema.columns(name)
            seen = transform(self.policy.steps, fill(part, np.arange(len(rows)), columns, cells))
            cells = take_columns(as_table(seen, "X"), purchased.schema.columns(name))
            came &= purchased.schema.has_result(cells, name)
        purchased.put(group, rows, cells)
        return came

    def filled(self, deliveries: list[Delivery]) -> Table:
        """Return a copy of X with every costly column, and these cells in their places."""
        if self.is_text and self.schema.table.width == 1:  # no column to add
            return copy_of(self.X)
        table = filled(self.schema, self.given, deliveries)
        labels = () if self.is_text else column_labels(self.X) or ()
        if labels and not is_frame(table):  # a polars frame can't have rows without columns
            table = as_frame(library_of(self.X), table, self.schema.table.labels or "x")
        if others := [label for label in labels if label not in table.columns]:
            table = join(only_columns(self.X, others), table)
            return only_columns(table, list(dict.fromkeys([*labels, *table.columns])))
        return table


def _features(table: Table, policy: Policy) -> Table:
    """Return the columns of a frame that the model knows, in the order of ``fit``."""
    labels, schema = column_labels(table), single_table_schema(policy.schema)
    known = schema.table.labels
    if policy.steps:
        known = tuple(getattr(policy.steps[0][1], "feature_names_in_", ())) or None
        if known and policy.schema.positions is None:  # a separate Z follows the raw columns
            known = (*known, *(schema.table.labels or ())[schema.cheap.width :])
    if labels is None or known is None or labels == known or len(set(labels)) < len(labels):
        return table
    absent = [label for label in known if label not in labels]
    others = [label for label in labels if label not in known]
    if alike := respelled(others, by_spelling(map(str, absent))):
        raise ValueError(f"X has a column that the model does not know: {alike} Rename it.")
    if others and not policy.steps and (lost := set(absent) & set(schema.cheap.labels or ())):
        raise ValueError(f"X lacks the cheap columns {listing(sorted(lost, key=str))}. Add them.")
    if others and policy.steps and policy.schema.positions is None and not schema.table.labels:
        return table  # they may be those of a separate Z, which had no names in fit
    return only_columns(table, [label for label in known if label in labels])
