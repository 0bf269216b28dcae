"""The orders of one acquisition: which are wanted, which are open, and how each ended."""

from dataclasses import dataclass, field, replace

import numpy as np
from scipy.special import bdtrc

from .._data.header import listing
from .._data.input_warnings import MIN_ROWS
from .._data.row_hash import row_uniforms
from .._data.tables import take_rows
from .._data.warn import warn_caller
from .._storage.codec import stored
from .._typing import Bools, Floats, Ints, Seed
from . import off_path
from .batch import Batch
from .exploration import Exploration
from .loop import Trace, by_group, walk
from .served_table import Delivery, ServedTable

#: Empty results are news if, beyond the usual ones, they are this share of the rest, and if
#: chance would bring as many this rarely.
_MANY_EMPTY, _FALSE_ALARM = 1 / 3, 1e-6


@stored("ledger")
@dataclass
class Ledger:
    """All that changes while rows are served. Arrays have a column for each group."""

    trace: Trace
    in_hand: Bools  # came with X, or was marked as bought
    ordered: Bools  # was ever handed out
    pending: Bools
    failed: Bools
    empty: Bools  # came without a value
    charged: Floats  # the real bill, or NaN for the list price
    digest: Floats  # a hash of the cells that came, or NaN
    deliveries: list[Delivery] = field(default_factory=list)
    warned: list[int] = field(default_factory=list)
    exploration: Exploration | None = None

    @classmethod
    def blank(cls, trace: Trace) -> "Ledger":
        in_hand, ordered, pending, failed, empty = (np.zeros_like(trace.has) for _ in range(5))
        charged, digest = (np.full(trace.has.shape, np.nan) for _ in range(2))
        return cls(trace, in_hand, ordered, pending, failed, empty, charged, digest)


class OrderBook:
    """Runs the buying loop one delivery at a time. Groups and rows go by number."""

    def __init__(self, table: ServedTable, ledger: Ledger) -> None:
        self.table, self.policy = table, table.policy
        self.ledger, self.trace = ledger, ledger.trace
        #: The results in hand that the stages can use.
        self.held = np.zeros_like(ledger.in_hand)

    @classmethod
    def open(
        cls, table: ServedTable, marked: Bools, unavailable: Bools, explore: float, seed: Seed
    ) -> "OrderBook":
        """Take in what X holds, and let every row decide on its first purchase."""
        trace = Trace.start(table.n_rows, marked.shape[1], table.policy.task.n_outputs)
        book = cls(table, ledger := Ledger.blank(trace))
        if table.batch is None:
            return book
        ledger.in_hand, trace.bought[:] = table.in_hand() | marked, marked
        trace.closed[:], trace.has[:] = ledger.in_hand | unavailable, book._show_table()
        if explore and marked.shape[1]:
            ledger.exploration = Exploration.draw(explore, seed, table.cheap, book._unasked())
        book._decide(np.arange(table.n_rows))
        return book

    @classmethod
    def reopen(cls, table: ServedTable, ledger: Ledger) -> "OrderBook":
        """Carry on from a stored ledger. The stages are shown the same cells again."""
        book = cls(table, ledger)
        book._show_table()
        for delivery in ledger.deliveries:
            if ledger.trace.has[delivery.rows, delivery.group].any():
                table.show(delivery)
        return book

    @property
    def batch(self) -> Batch:
        assert self.table.batch is not None
        return self.table.batch

    def _show_table(self) -> Bools:
        """Show the stages the results in hand, and tell which of them they can use."""
        in_hand, usable = self.ledger.in_hand, self.held
        for group in np.flatnonzero(in_hand.any(axis=0) & self.policy.trained).tolist():
            rows = np.flatnonzero(in_hand[:, group])
            usable[rows, group] = self.table.show(self.table.from_table(group, rows))
        return usable

    def _unasked(self) -> Bools:
        """Tell what was paid for already, though the policy's own path does not lead to it."""
        if not (paid := self.trace.bought).any():
            return paid.copy()
        path = self.usual_path()
        return paid & ~path.bought & (path.lacking < 0)[:, None]

    def usual_path(self) -> Trace:
        """Replay the policy on the results that the rows have."""
        batch, has = self.batch, self.trace.has
        return walk(
            batch.start(), self.policy.graph, batch.step, lambda g, rows: has[rows, g], False
        )

    def _decide(self, rows: Ints) -> None:
        """Set what each of these rows wants next, unless it waits for an order."""
        rows, exploration = rows[~self.ledger.pending[rows].any(axis=1)], self.ledger.exploration
        # A row explores only once its policy has stopped, so that can't change its answer.
        own = rows if exploration is None else rows[~exploration.planned[rows]]
        off_path.advance_holding(self.batch, self.trace, own, self.held)
        if exploration is not None:
            self._explore(exploration, own[self.trace.wish[own] < 0], rows)

    def _explore(self, exploration: Exploration, stopped: Ints, rows: Ints) -> None:
        trace, prices, terms = self.trace, self.batch.prices, self.policy.price_list.terms
        state = trace.bought[stopped], trace.closed[stopped]
        exploration.plan(stopped, prices.take(stopped), terms.requires, *state)
        rows = rows[exploration.drawn[rows].any(axis=1)]
        wanted, groups = exploration.drawn[rows] & ~trace.closed[rows], range(len(terms.requires))
        price = prices.take(rows).ahead(trace.bought[rows], groups, trace.surcharge[rows])
        for group, before in enumerate(terms.requires):  # an empty prerequisite ends the matter
            wanted[:, group] &= trace.has[rows][:, before].all(axis=1) & (price[:, group] < np.inf)
        trace.wish[rows] = np.where(wanted.any(axis=1), wanted.argmax(axis=1), -1)

    @property
    def wanted(self) -> Ints:
        """The group that each row would order now, or -1."""
        return np.where(self.ledger.pending.any(axis=1), -1, self.trace.wish)

    @property
    def unreadable(self) -> Bools:
        """The orders that stay open because their cells could not be read."""
        return self.ledger.pending & self.trace.bought

    def order(self) -> dict[int, Ints]:
        for group, rows in (orders := by_group(self.wanted)).items():
            self.ledger.ordered[rows, group] = self.ledger.pending[rows, group] = True
        return orders

    def withdraw(self, group: int, rows: Ints) -> None:
        """Take back an order that never reached its source. It will be handed out again."""
        self.ledger.pending[rows, group] &= self.trace.bought[rows, group]

    def close(self, unavailable: Bools) -> None:
        """Rule out more purchases. The rows that wanted one of them choose again."""
        self.trace.closed[unavailable] = True
        rows = np.flatnonzero((wanted := self.wanted) >= 0)
        if len(rows := rows[unavailable[rows, wanted[rows]]]):
            self._decide(rows)

    def check_ordered(self, group: int, rows: Ints) -> None:
        if len(others := rows[~self.ledger.ordered[rows, group]]):
            raise ValueError(
                f"{self.policy.groups[group]!r} was never ordered for the rows {listing(others)}. "
                "Pass positions in X, as order() gave them. Results that are in hand from the "
                "start belong in X."
            )

    def fail(self, group: int, rows: Ints) -> None:
        ledger, trace = self.ledger, self.trace
        if len(done := rows[~np.isnan(ledger.digest[rows, group])]):
            raise ValueError(
                f"{self.policy.groups[group]!r} has been received for the rows {listing(done)}, so "
                "that order can't fail. Leave them out."
            )
        if len(rows := np.sort(rows[~ledger.failed[rows, group]])):
            ledger.failed[rows, group] = trace.closed[rows, group] = True
            ledger.pending[rows, group] = False
            self._send_back(group, rows[trace.bought[rows, group]])
            self._decide(rows)

    def _send_back(self, group: int, rows: Ints) -> None:
        """Forget the unreadable cells that came for some rows, and their bills."""
        if not len(rows):
            return
        kept = []
        for own in self.ledger.deliveries:
            if own.group == group and len(left := np.flatnonzero(~np.isin(own.rows, rows))):
                kept.append(Delivery(group, own.rows[left], take_rows(own.cells, left)))
            elif own.group != group:
                kept.append(own)
        self.ledger.deliveries, self.trace.bought[rows, group] = kept, False
        self._charge(group, rows, np.nan)

    def _charge(self, group: int, rows: Ints, bills: Floats | float) -> None:
        charged, listed = self.ledger.charged, self.batch.bills.own
        charged[rows, group] = bills
        self.trace.surcharge[rows] = np.nansum(charged[rows] - listed[rows], axis=1)

    def receive(self, delivery: Delivery, charged: Floats) -> None:
        """Enter a delivery and its bills. If a stage can't read it, its orders stay open."""
        (group, rows, cells), ledger, trace = delivery, self.ledger, self.trace
        digest = row_uniforms(cells)
        new = self._check_repeats(group, rows, digest, charged)
        if not new.any():
            return
        if not new.all():
            rows, cells = rows[new], take_rows(cells, np.flatnonzero(new))
        # What was paid for is recorded first, whatever it turns out to hold.
        ledger.deliveries.append(delivery := Delivery(group, rows, cells))
        # A correction without a bill keeps the one that came with the unreadable cells.
        charged = np.where(np.isnan(charged[new]), ledger.charged[rows, group], charged[new])
        self._charge(group, rows, charged)
        trace.bought[rows, group] = trace.closed[rows, group] = True
        late = rows[ledger.failed[rows, group]]
        ledger.pending[rows, group] = ledger.failed[rows, group] = False
        try:
            if self.policy.trained[group]:
                trace.has[rows, group] = self.table.show(delivery)
            self._decide(rows)
            # These may wait for another order by now, or explore.
            drawn = ledger.exploration.drawn if ledger.exploration else None
            off_path.answer(self.batch, trace, late, without=drawn)
        except BaseException:
            ledger.pending[rows, group], trace.has[rows, group] = True, False
            raise
        ledger.digest[rows, group], schema = digest[new], self.table.schema
        ledger.empty[rows, group] = bool(cells.shape[1]) & ~schema.has_value(
            cells, schema.options[group]
        )
        self._warn_if_often_empty(group)

    def _check_repeats(self, group: int, rows: Ints, digest: Floats, charged: Floats) -> Bools:
        """Tell which rows are new. The others must repeat what came before."""
        before, billed = self.ledger.digest[rows, group], self.ledger.charged[rows, group]
        billed = np.where(np.isnan(billed), self.batch.bills.own[rows, group], billed)
        differs = (before != digest) | ~(np.isnan(charged) | np.isclose(charged, billed, atol=0))
        if len(others := rows[differs & ~np.isnan(before)]):
            raise ValueError(
                f"This delivery of {self.policy.groups[group]!r} contradicts an earlier one, in "
                f"the cells or the bill of the rows {listing(others)}. Nothing of it was entered. "
                "Send it without those rows; to correct them, edit the table and start from that."
            )
        return np.isnan(before)

    def _warn_if_often_empty(self, group: int) -> None:
        ledger, shares = self.ledger, self.policy.empty_shares
        if (n_empty := int(ledger.empty[:, group].sum())) < MIN_ROWS or group in ledger.warned:
            return
        # A model that does not know how often results were empty is warned only of nearly all.
        usual = 0.75 if shares is None else float(shares[group])
        n_rows = int((~np.isnan(ledger.digest[:, group])).sum())
        is_many = n_empty / n_rows >= usual + _MANY_EMPTY * (1 - usual)
        if is_many and bdtrc(n_empty - 1, n_rows, usual) < _FALSE_ALARM:
            ledger.warned.append(group)
            warn_caller(
                f"{self.policy.groups[group]!r} came back empty for {n_empty} of {n_rows} rows, "
                "far more often than in training, and is charged for them. If its source is down, "
                "raise GroupUnavailable in buy, or call fail: that costs nothing, and is not taken "
                "for a result."
            )

    def spend(self) -> Floats:
        if self.table.batch is None:
            return np.empty(0)
        bills, charged = self.batch.bills, self.ledger.charged
        own = np.where(np.isnan(charged), bills.own, charged)
        return replace(bills, own=own).spend(self.trace.bought)

    def propensity(self) -> Floats:
        certain, exploration = self.trace.bought | self.ledger.in_hand, self.ledger.exploration
        if exploration is None:
            return 1.0 * certain
        return np.where(certain & ~exploration.drawn, 1.0, exploration.propensity)
