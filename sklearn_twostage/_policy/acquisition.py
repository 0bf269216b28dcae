"""Order and receive, and keep every cell that was paid for. This is the one buying path."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from threading import RLock
from typing import Any

import numpy as np

from .._data.arrays import as_floats
from .._data.checks import check_number
from .._data.header import listing
from .._data.masks import group_number, read_mask, read_positions, read_unavailable
from .._data.tables import as_rows
from .._data.warn import warn_caller, warns_once
from .._state import packed, reduced, unpacked
from .._tasks.classes import softmax
from .._typing import Bools, Floats, Ints, Seed, Table
from .audit import audit_trail
from .errors import GroupUnavailable
from .order_book import OrderBook
from .policy import Policy
from .served_table import ServedTable


class Acquisition:
    """Some rows in service: their orders, their results so far, and their best answers.

    ``start`` makes one, and ``acquire`` returns one that is finished. Several threads may share it.
    It can be pickled at any point, with its model, and carried on in another process. Read more in
    :doc:`/guide/on_demand`.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn_twostage import TwoStageClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> model = TwoStageClassifier(c=0.05, costly_features=[2, 3], random_state=0).fit(X, y)
    >>> new = X[[0, 70]]
    >>> run = model.start(new[:, :2])
    >>> run.order()
    {'Z': array([1])}
    >>> run.receive("Z", [1], new[[1], 2:])
    >>> run.finished, run.spend
    (True, array([0.  , 0.05]))
    >>> run.table
    array([[5.1, 3.5, nan, nan],
           [5.9, 3.2, 4.8, 1.8]])
    """

    def __init__(self, _book: OrderBook) -> None:
        self._book, self._lock = _book, RLock()

    def order(self) -> dict[Any, Ints]:
        """Hand out the orders that are due. Each is handed out once.

        Returns
        -------
        orders : dict
            From a group's name to the positions in X of the rows that want it now. A row with an
            open order waits.
        """
        with self._lock:
            return {self._book.policy.groups[g]: rows for g, rows in self._book.order().items()}

    @warns_once
    def receive(self, group: Any, rows: Any, cells: Table, *, charged: Any = None) -> None:
        """Enter the results of any part of an order, and let those rows decide again.

        The same result twice changes nothing. One that comes after :meth:`fail` is taken and
        charged. A delivery of the wrong shape, or one that contradicts an earlier one, raises and
        changes nothing. If a cell can't be read, the order stays open for a corrected delivery.

        Parameters
        ----------
        group : str
            The group's name.
        rows : array-like of int
            Positions in X.
        cells : frame, array-like or sparse matrix
            The group's raw columns, with a row for each of `rows`. A frame may hold further
            columns, and its rows are matched by a key column or an index that X has too.
        charged : float or array-like of shape (n_rows,), default=None
            The real bill of each of `rows`, such as a price by tokens, or 0 for a miss. It takes
            the place of the group's list price in ``spend``, and counts towards ``max_spend``.
            A pandas Series is matched by its index, so it may be a column of `cells`.
        """
        with self._lock:
            self._receive(group, rows, cells, charged, "cells")

    def _receive(self, group: Any, rows: Any, cells: Table, charged: Any, name: str) -> None:
        number, rows = self._read_order(group, rows)
        bills = np.nan if charged is None else as_floats(charged, "charged")
        is_valid = np.shape(bills) in ((), rows.shape) and np.all((bills >= 0) & (bills < np.inf))
        if charged is not None and not is_valid:
            raise ValueError(
                f"charged must be one amount, or one for each of the {len(rows)} rows, finite and "
                f"not negative; got {listing(np.ravel(bills))}."
            )
        if len(rows):
            delivery = self._book.table.check(number, rows, cells, name)
            bills = np.broadcast_to(bills, rows.shape)
            if np.ptp(bills) > 0:
                bills = self._book.table.match_bills(bills, charged, rows, cells)
            self._book.receive(delivery, bills[np.argsort(rows)])

    @warns_once
    def fail(self, group: Any, rows: Any) -> None:
        """Report that an order could not be served. It is neither charged nor repeated.

        Parameters
        ----------
        group : str
            The group's name.
        rows : array-like of int
            Positions in X. These rows find another way, or stop. Cells of theirs that could not be
            read are dropped.
        """
        with self._lock:
            number, rows = self._read_order(group, rows)
            if self._book.unreadable[rows, number].any():
                vars(self).pop("_made", None)
            self._book.fail(number, rows)

    def _read_order(self, group: Any, rows: Any) -> tuple[int, Ints]:
        book = self._book
        order = group_number(group, book.policy.groups), read_positions(rows, book.table.n_rows)
        book.check_ordered(*order)
        return order

    @property
    def pending(self) -> Bools:
        """For each row and each of the model's ``groups_``, whether an order is open."""
        with self._lock:
            return self._book.ledger.pending.copy()

    @property
    def finished(self) -> bool:
        """Whether every row has stopped."""
        with self._lock:
            return bool((self._book.trace.wish < 0).all() and not self._book.ledger.pending.any())

    @property
    def predictions(self) -> np.ndarray:
        """The best answer from what each row has now. A router gives None until a model answers."""
        with self._lock:
            book = self._book
            decide = book.batch.decide if book.table.n_rows else book.policy.task.decide
            return book.policy.task.answers(decide(book.trace.output))

    @property
    def probabilities(self) -> Floats | None:
        """The class probabilities from what each row has now, or None without classes."""
        with self._lock:
            book = self._book
            return None if book.policy.task.classes is None else softmax(book.trace.output.copy())

    @property
    def bought(self) -> Bools:
        """For each row and group, whether it was received, even empty, or marked as ``bought``."""
        with self._lock:
            return self._book.trace.bought.copy()

    @property
    def spend(self) -> Floats:
        """What the groups in `bought` cost each row, fees included.

        They are charged as ``score`` charges them, unless a delivery came with its real bill.
        """
        with self._lock:
            return self._book.spend()

    @property
    def propensity(self) -> Floats:
        """The chance that each row had of ending up with each group.

        It is 1 if the policy bought it or X held it, and otherwise at most ``explore``. The chance
        of several groups together is the least of theirs. ``fit`` and ``estimate_risk`` take this
        array as it is.
        """
        with self._lock:
            return self._book.propensity()

    @property
    def table(self) -> Table:
        """A copy of X with every costly column, and the results so far filled in.

        If the model was fitted with a separate Z, those columns follow the cheap ones.
        """
        with self._lock:
            deliveries, made = self._book.ledger.deliveries, vars(self).get("_made", (-1, None))
            if made[0] != len(deliveries):  # until more arrives, it stays the caller's to edit
                made = self._made = len(deliveries), self._book.table.filled(deliveries)
            return made[1]

    @property
    def steps(self) -> list[dict[str, Any]]:
        """The audit trail: a dict for each decision, ready for a frame or JSON.

        - ``row``, ``step``: the position in X, and the decision's number for that row, from 1.
        - ``group``: the purchase, or None for a stop.
        - ``expected_saving``, ``price``: what the policy weighed, at its `c`. A stop shows the
          best purchase that it turned down. None where there is no such figure.
        - ``outcome``: "stop", "wanted" (not handed out yet), "pending", "received", "empty",
          "failed", or "withdrawn" if the row decided again before it was ordered.
        - ``charged``: the real bill, if one was entered.
        - ``explored``: whether it was bought at random.
        """
        with self._lock:
            return audit_trail(self._book)

    def __repr__(self) -> str:
        spend, n_open = self.spend, int(self.pending.sum())
        return (
            f"<Acquisition of {len(spend):,} rows: {self.bought.sum():,} purchases, "
            f"{f'{n_open:,} open orders, ' if n_open else ''}"
            f"mean spend {spend.sum() / max(len(spend), 1):.4g}>"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return reduced(self)

    def __getstate__(self) -> dict[str, Any]:
        with self._lock:  # other threads may write to the ledger while a pickler reads it
            table, ledger = self._book.table, deepcopy(self._book.ledger)
        state = {"policy": table.policy, "X": table.X, "costly_features": table.costly_features}
        return packed(state | {"ledger": ledger})

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = unpacked(type(self), state)
        ledger = deepcopy(state.pop("ledger"))  # its arrays may be mapped from a file
        self._book, self._lock = OrderBook.reopen(ServedTable(**state), ledger), RLock()


class AcquisitionError(RuntimeError):
    """Raised when ``buy`` fails or returns something unusable. The cause is chained to it.

    Parameters
    ----------
    message : str
        What went wrong.
    acquisition : Acquisition
        All that was bought up to then.
    result : object, default=None
        What ``buy`` returned last, if that could not be put in the table.

    Attributes
    ----------
    acquisition : Acquisition
        Pass it to ``acquire`` in the place of X to resume. A cell that can't be read, such as text
        among numbers, stays in its ``table`` as it came, and its order stays open: ``receive`` the
        corrected cells first, or blank ones to go on without.
    result : object
        As above, so that even this purchase need not be made again.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn_twostage import AcquisitionError, TwoStageClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> model = TwoStageClassifier(costly_features=[2, 3], random_state=0).fit(X, y)
    >>> def closed(group, rows):
    ...     raise TimeoutError("the lab is closed")
    >>> try:
    ...     model.acquire(X[:, :2], closed)
    ... except AcquisitionError as error:
    ...     so_far = error.acquisition
    >>> model.acquire(so_far, lambda group, rows: X[rows, 2:]).predictions[:3]
    array([0, 0, 0])
    """

    def __init__(self, message: str, acquisition: Acquisition, result: Any = None) -> None:
        super().__init__(message, acquisition, result)
        self.acquisition, self.result = acquisition, result

    def __str__(self) -> str:
        return str(self.args[0])


def open_book(
    policy: Policy,
    X: Table,
    bought: Any = None,
    unavailable: Any = None,
    explore: float = 0,
    random_state: Seed = None,
    costly_features: Any = None,
) -> OrderBook:
    """Check the arguments of ``start``."""
    check_number(explore, "explore", at_least=0, at_most=1)
    X = as_rows(X, "X")
    n_rows = X.shape[0] if X.shape else 0
    rules = tuple(rule.in_service(policy, explore, n_rows) for rule in policy.rules)
    table = ServedTable(replace(policy, rules=rules) if rules else policy, X, costly_features)
    marked = read_mask(bought, "bought", table.X, policy.groups)
    closed = read_unavailable(unavailable, table.X, policy.groups)
    return OrderBook.open(table, marked, closed, explore, random_state)


def book_of(acquisition: Acquisition) -> OrderBook:
    """Return the policy, the table and the trace behind an acquisition, for reports."""
    return acquisition._book


def next_purchase(policy: Policy, X: Table, **options: Any) -> np.ndarray:
    book, terms = open_book(policy, X, **options), policy.price_list.terms
    bill_matters = policy.rules or terms.fees or terms.cap < np.inf
    if bill_matters and options.get("bought") is None and book.ledger.in_hand.any():
        # Earlier calls ordered these, so they count towards caps, fees and budgets.
        options["bought"] = book.usual_path().bought & book.ledger.in_hand
        book = open_book(policy, X, **options)
    return np.fromiter([*policy.groups, None], dtype=object)[book.wanted]


def acquire(
    policy: Policy, X: Table, buy: Callable[[Any, Ints], Table], **options: Any
) -> Acquisition:
    """Serve every order by a function. ``options`` are those of ``open_book``."""
    if not callable(buy):
        raise TypeError(
            "buy must be a function of a group's name and row positions, which returns that "
            "group's columns. If you already have the values, put them in X and call predict."
        )
    run = _resumed(X, policy, **options) if isinstance(X, Acquisition) else None
    run = run or Acquisition(open_book(policy, X, **options))
    if run._book.table.n_rows:
        _ = run._book.batch.bills  # a bad price must come to light before anything is paid
    while orders := list(run.order().items()):
        for k, (group, rows) in enumerate(orders):
            _serve(run, buy, group, rows, later=orders[k + 1 :])
    if not run.finished:
        warn_caller(
            f"{run.pending.sum()} order(s) were open already, and are not made again, so the "
            "acquisition is not finished. Call its receive or fail for those in its pending."
        )
    elif policy.task.must_buy and len(rows := np.flatnonzero(~run._book.trace.has.any(axis=1))):
        warn_caller(f"No model answered the rows {listing(rows)}; their prediction is None.")
    return run


def _resumed(
    run: Acquisition, policy: Policy, unavailable: Any = None, **options: Any
) -> Acquisition:
    book = run._book
    if book.policy.groups != policy.groups:
        raise ValueError(
            f"X is an acquisition of the groups {listing(book.policy.groups)}, but this model has "
            f"{listing(policy.groups)}. Resume it with the model that started it."
        )
    rate = book.ledger.exploration.rate if book.ledger.exploration else 0
    if options.get("bought") is not None or options.get("explore", 0) not in (0, rate):
        raise ValueError(
            "X is an acquisition, which knows what it has bought and how it explores. Leave out "
            "bought and explore, or pass its table."
        )
    # The acquisition holds a budget in the form that it took for its own rows.
    rules = tuple(
        rule.as_served(own) for rule, own in zip(policy.rules, book.policy.rules, strict=False)
    )
    if len(policy.rules) != len(book.policy.rules) or not book.policy.decides_like(
        replace(policy, rules=rules)
    ):
        raise ValueError(
            "X is an acquisition that another model started, and it would go on buying by that "
            "model's prices and limits. Resume it with that model, or hand its rows to this one "
            "with acquire(X.table, buy, bought=X.bought) once no order is pending."
        )
    with run._lock:
        book.close(read_unavailable(unavailable, book.table.X, policy.groups))
    return run


def _serve(
    run: Acquisition, buy: Any, group: Any, rows: Ints, later: list[tuple[Any, Ints]]
) -> None:
    """Fill one order. If that fails, take it back with the ``later`` ones, and lose nothing."""
    book, result = run._book, None
    try:
        try:
            result = buy(group, rows.copy())
        except GroupUnavailable:
            return run.fail(group, rows)
        with run._lock:
            run._receive(group, rows, result, None, "The result of the function buy")
    except BaseException as error:
        with run._lock:
            for name, own in [(group, rows), *later]:
                book.withdraw(book.policy.groups.index(name), own)
        if not isinstance(error, Exception):  # an interrupt stays one, but loses nothing
            error.acquisition = run  # type: ignore[attr-defined]
            raise
        entered = bool(run.bought[rows, book.policy.groups.index(group)].any())
        mend = "correct or blank any unreadable cell (by a.receive, or in a.table), and " * entered
        drawn = book.ledger.exploration
        again = f", explore={drawn.rate}, random_state={drawn.seed}" if drawn else ""
        raise AcquisitionError(
            f"Buying stopped {'after' if entered else 'at'} the group {group!r}. "
            f"{type(error).__name__}: {error}\n"
            f"All that was bought is in a = error.acquisition. To resume, {mend}call "
            f"acquire(a, buy), or else acquire(a.table, buy, bought=a.bought{again}).",
            run,
            None if entered else result,
        ) from error
