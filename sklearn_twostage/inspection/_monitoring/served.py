"""Read a reference or a batch: what each row bought, and what it believed before and after."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._data.filling import blank
from ..._data.header import listing
from ..._data.tables import column_labels, is_pandas
from ..._policy.acquisition import Acquisition, book_of, open_book
from ..._policy.order_book import OrderBook
from ..._policy.policy import Policy
from ..._policy.served_table import ServedTable
from ..._tasks.classes import softmax
from ..._tasks.models import Models
from ..._typing import Bools, Floats, Ints, Table

#: Columns are compared on a sample of this many rows, which shows all that matters.
_MAX_ROWS = 20_000
COMPLETE = "Pass one table with the cheap and the costly columns, or what acquire returned."


@dataclass(frozen=True)
class Served:
    """Rows in service. Arrays with two axes have a column for each group.

    ``book`` is what happened. The other fields follow the policy through the same cells from the
    start, so results that were in hand or bought at random don't change who is compared with whom.
    """

    book: OrderBook
    table: ServedTable
    turn: Ints  # at which step the policy asks for a group, from 1; 0 if never, or not known yet
    empty: Bools  # whether that brings no value
    beliefs: Floats  # by the number of purchases, then by row

    @classmethod
    def read(
        cls,
        policy: Policy,
        rows: Table | Acquisition,
        costly_features: Any,
        *,
        is_reference: bool = False,
    ) -> "Served":
        actual = book_of(rows) if isinstance(rows, Acquisition) else None
        if actual is not None:
            if actual.policy.groups != policy.groups:
                raise ValueError(
                    f"The acquisition has the groups {listing(actual.policy.groups)}, but the "
                    f"model has {listing(policy.groups)}. Pass one that this model started."
                )
            rows, costly_features = rows.table, actual.table.costly_features
        table = ServedTable(policy, rows, costly_features)
        if is_reference and table.n_rows:
            _check_columns(table)
        held = table.in_hand()
        refused, unknown = np.zeros_like(held), np.zeros_like(held)
        if actual is not None:
            trace = actual.trace
            refused = trace.closed & ~trace.bought & ~held | actual.unreadable
            unknown = (~trace.closed & ~held | actual.ledger.pending) & ~refused
        book = _serve_again(table, refused)
        turn = book.trace.paths()
        if actual is not None:
            # A row that held a result out of turn chose its purchases by it, unlike the reference.
            in_hand = actual.ledger.in_hand
            first = np.where(~in_hand & (turn > 0), turn, np.inf).min(axis=1, initial=np.inf)
            early = in_hand & ((turn == 0) | (turn > first[:, None]))
            unknown |= ~in_hand & early[:, policy.used_groups].any(axis=1, keepdims=True)
        # What comes after a result that is still out says nothing yet.
        horizon = np.where(unknown & (turn > 0), turn, np.inf).min(axis=1, initial=np.inf)
        turn[turn >= horizon[:, None]] = 0
        empty = book.ledger.empty | book.ledger.failed
        return cls(actual or book, table, turn, empty, _beliefs(book))

    @property
    def n_rows(self) -> int:
        return self.table.n_rows

    @property
    def groups(self) -> list[Any]:
        return self.table.policy.groups

    @property
    def unit(self) -> float:
        return self.table.policy.task.unit

    @property
    def aligned(self) -> Table:
        """What other arguments must agree with, in length and index."""
        return self.table.X if is_pandas(self.table.X) else self.table.cheap

    def cells(self, group: int) -> Table:
        return self.table.from_table(group, np.arange(self.n_rows)).cells

    def expected_cost(self) -> Floats:
        """Return what the model expects each row's answer to cost, in money."""
        task, output = self.book.batch.task, self.book.trace.output
        decision = self.book.batch.decide(output)
        if task.classes is None:
            least = task.lowest if isinstance(task, Models) else 0.0
            return least + task.unit * task.expected_loss(output, decision)
        costs = [task.cost(np.full(self.n_rows, k), decision) for k in range(len(task.classes))]
        return np.einsum("ik,ki->i", softmax(output), costs)


def sampled(n_rows: int) -> Ints:
    return np.sort(np.random.default_rng(0).permutation(n_rows)[:_MAX_ROWS])


def column_names(table: ServedTable, group: int | None) -> list[Any]:
    """Return the labels or positions of a group's columns, or of the cheap ones."""
    schema = table.schema
    own: Any = schema.cheap_positions if group is None else schema.columns(schema.options[group])
    labels = schema.table.labels or range(schema.table.width)
    return [labels[j] for j in own.tolist()]


def _check_columns(table: ServedTable) -> None:
    labels, schema = column_labels(table.X), table.schema
    for group in table.policy.used_groups:
        absent = column_names(table, group)
        if labels is not None and schema.table.labels is not None:
            absent = [name for name in absent if name not in labels]
        elif table.held[schema.options[group]] is not None:
            absent = []
        if absent:
            raise ValueError(
                f"The reference lacks the columns {listing(absent)}, which the model buys as "
                f"{table.policy.groups[group]!r}. {COMPLETE}"
            )


def _serve_again(table: ServedTable, refused: Bools) -> OrderBook:
    """Start from the cheap columns, and fill every order from the table."""
    bare, places = table.X, list((table.schema.positions or {}).values())
    if table.transforms_costly:  # a pipeline's steps may need every column
        bare = blank(table.given, np.concatenate(places))
    elif table.n_rows and not table.is_text:
        bare = table.cheap
    book = open_book(table.policy, bare, costly_features=table.costly_features)
    book.ledger.warned += range(len(places))  # the monitor judges empty results itself
    while orders := book.order():
        for group, rows in orders.items():
            book.fail(group, rows[refused[rows, group]])
            if len(rows := rows[~refused[rows, group]]):
                book.receive(table.from_table(group, rows), np.full(len(rows), np.nan))
    return book


def _beliefs(book: OrderBook) -> Floats:
    """Return each row's expected loss and belief at each of its steps, in columns of unit size."""
    depth, steps = np.zeros(book.table.n_rows, dtype=np.intp), list[Floats]()
    for _, rows, step, _ in book.trace.visits:
        loss, _, belief = book.batch.task.take(rows).uncertainty(step.output)
        values = np.column_stack([np.arcsinh(loss), belief])
        for k in np.unique(depth[rows]).tolist():
            if k == len(steps):
                steps.append(np.zeros((len(depth), values.shape[1]), dtype=np.float32))
            steps[k][rows[depth[rows] == k]] = values[depth[rows] == k]
        depth[rows] += 1
    return np.array(steps)
