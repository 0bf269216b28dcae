"""Buy on demand, and keep every cell that was paid for."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from numbers import Integral
from typing import Any

import numpy as np

from .._data.checks import check_indexes, check_number
from .._data.filling import fill
from .._data.header import Header, listing
from .._data.layout import Layout
from .._data.row_hash import row_uniforms
from .._data.shelf import Shelf
from .._data.tables import (
    as_array,
    as_rows,
    as_table,
    column_labels,
    copy_of,
    has_any_value,
    is_frame,
    is_pandas,
    take_columns,
    take_rows,
)
from .._data.whole import cells_held, completed, layout_of, unframed, whole_layout
from .._engine.graph import Graph
from .._engine.loop import Trace, Visit, walk
from .._learners.foreign import as_input_of, text_reader
from .._state import draw_seed
from .._typing import Bools, Floats, Ints, Seed, Table
from .exploring import Exploration
from .raw_table import locate_costly
from .unwrap import Unwrapped


class Acquisition:
    """What ``acquire`` bought, and what it predicts from that.

    Attributes
    ----------
    predictions : ndarray of shape (n_samples,) or None
        The answer for each row. None if the buying was cut short.
    spend : ndarray of shape (n_samples,)
        What the groups in `bought` cost each row, fees included, as ``score`` charges them.
    bought : ndarray of bool of shape (n_samples, n_groups)
        The groups that were paid for, even if they came back empty, in the order of ``groups_``.
        It includes those that were passed as ``bought``, and those of X that the policy used.
    table : frame, array or sparse matrix
        A copy of X with every costly column, and the bought cells filled in. If the model was
        fitted with a separate Z, those columns follow the cheap ones.
    propensity : ndarray of shape (n_samples, n_groups)
        The chance that each row had of ending up with each group: 1 if the policy asked for it or
        X held it, and otherwise at most ``explore``. The chance of several groups together is the
        least of theirs. ``fit`` and ``estimate_risk`` take this array as it is.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn_twostage import TwoStageClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> model = TwoStageClassifier(c=0.05, costly_features=[2, 3], random_state=0).fit(X, y)
    >>> new = X[[0, 70]]
    >>> done = model.acquire(new[:, :2], lambda group, rows: new[rows, 2:])
    >>> done.spend
    array([0.  , 0.05])
    >>> done.table
    array([[5.1, 3.5, nan, nan],
           [5.9, 3.2, 4.8, 1.8]])
    """

    def __init__(
        self,
        predictions: np.ndarray | None,
        spend: Floats,
        bought: Bools,
        propensity: Floats,
        _make_table: Callable[[], Table],
    ) -> None:
        self.predictions = predictions
        self.spend = spend
        self.bought = bought
        self.propensity = propensity
        self._make_table = _make_table

    @cached_property
    def table(self) -> Table:
        """The filled table. It is made when first asked for, which a server may never do."""
        return self._make_table()

    def __repr__(self) -> str:
        return (
            f"<Acquisition of {len(self.spend):,} rows: {self.bought.sum():,} purchases, "
            f"mean spend {self.spend.mean():.4g}>"
        )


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
        With ``a = error.acquisition``, ``acquire(a.table, buy, bought=a.bought)`` resumes.
        A cell that can't be read, such as text among numbers, stays in ``a.table`` as it came.
        Correct it first, or blank it to go on without.
        The message also gives the ``random_state`` that goes on exploring with the same rows.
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
    ...     a = error.acquisition
    >>> model.acquire(a.table, lambda group, rows: X[rows, 2:], bought=a.bought).predictions[:3]
    array([0, 0, 0])
    """

    def __init__(self, message: str, acquisition: Acquisition, result: Any = None) -> None:
        super().__init__(message, acquisition, result)
        self.acquisition, self.result = acquisition, result

    def __str__(self) -> str:
        return str(self.args[0])


class Errand:
    """One call of ``acquire`` or ``next_purchase``, perhaps through a pipeline's steps.

    ``layout`` describes the caller's raw table with all its costly columns. Cells are checked
    and recorded in that form, and pass the steps on their way to the model's shelf.
    """

    def __init__(
        self, unwrapped: Unwrapped, X: Table, bought: Any, costly_features: Any = None
    ) -> None:
        self.unwrapped, self.model = unwrapped, unwrapped.model
        own, owner = self.model._fitted_layout(), type(self.model).__name__
        if unwrapped.steps and not any(header.width for header in own.costly.values()):
            own = replace(own, positions=None, cheap_positions=None)  # every raw column is cheap
        self.transforms_costly = bool(unwrapped.steps) and own.positions is not None
        self.texts = None  # a pipeline may start from a vector of them
        if unwrapped.steps and own.positions is None and len(as_rows(X, "X").shape) == 1:
            self.texts, X = X, as_table(X, "X", allow_1d=True)
        if self.transforms_costly:
            self.given, positions = locate_costly(unwrapped, X, costly_features)
            self.layout = layout_of(self.given, positions, own)
        else:
            self.given = own.as_table(X)
            self.layout = whole_layout(own, _raw_header(unwrapped, self.given))
        takes_arrays = self.model._takes_arrays_ and not unwrapped.steps
        if quick := takes_arrays and unframed(self.layout, self.given):
            self.raw_cheap, for_stages, self.held = quick
        else:
            self.raw_cheap, self.held = cells_held(self.layout, self.given, owner)
        raw = self.given if self.transforms_costly else self.raw_cheap
        if unwrapped.steps:
            raw = as_input_of(unwrapped.steps[0][1], raw) if self.texts is None else self.texts
        seen = unwrapped.transform(raw)
        self.shelf = Shelf(
            own, own.cheap_columns(seen, owner) if unwrapped.steps else seen, {}, owner
        )
        if quick:
            self.shelf.for_stages = for_stages
        self.paid = _read_bought(bought, self.shelf.n_rows, self.model.groups_, self.given)
        self.bought = self.paid.copy()
        self.deliveries: list[tuple[Ints, Ints, Table]] = []
        self.chance: Floats | None = None  # once the rows that explore are drawn
        self.asked: Any = None  # the group of the last order
        self.delivered = False  # whether that is in the table
        self.unusable: Any = None  # what came for it, until that is recorded

    def next_purchase(self) -> np.ndarray:
        trace = self._walk(None)
        wanted = (trace.lacking >= 0) & ~self.paid[np.arange(len(self.paid)), trace.lacking]
        names = np.fromiter([*self.model.groups_, None], dtype=object)
        return names[np.where(wanted, trace.lacking, -1)]

    def acquire(self, buy: Any, explore: float = 0, random_state: Seed = None) -> Acquisition:
        if not callable(buy):
            raise TypeError(
                "buy must be a function of a group's name and row positions, which returns that "
                "group's columns. If you already have the values, put them in X and call predict."
            )
        self.prices = self.model._prices(self.shelf.cheap, self.model._price(), "price")
        check_number(explore, "explore", at_least=0, at_most=1)
        seed = 0
        if explore:
            seed = draw_seed(random_state)  # which also checks it
            seed = int(random_state) if isinstance(random_state, Integral) else seed
        try:
            trace = self._walk(buy)
            if explore:
                self._explore(buy, trace, explore, seed)
        except BaseException as error:
            so_far = self._acquisition(None)
            if not isinstance(error, Exception):  # an interrupt stays one, but loses nothing
                error.acquisition = so_far  # type: ignore[attr-defined]
                raise
            if self.asked is None:
                raise  # X itself is at fault, and nothing was bought
            again = f", explore={explore}, random_state={seed}" if explore else ""
            mend = "correct or blank any unreadable cell in a.table, and " * self.delivered
            raise AcquisitionError(
                f"Buying stopped {'after' if self.delivered else 'at'} the group {self.asked!r}. "
                f"{type(error).__name__}: {error}\n"
                f"All that was bought is in a = error.acquisition. To resume from it, {mend}call "
                f"acquire(a.table, buy, bought=a.bought{again}).",
                so_far,
                self.unusable,
            ) from error
        decision = self.model._decide(self.shelf.cheap, trace)
        return self._acquisition(self.model._answers(decision))

    def _acquisition(self, predictions: np.ndarray | None) -> Acquisition:
        table = partial(_filled, self.layout, copy_of(self.given), self.deliveries)
        if self.texts is not None and self.layout.table.width == 1:  # no column to add
            table = partial(copy_of, copy_of(as_rows(self.texts, "X")))
        spend = self.prices.spend(self.bought)
        chance = 1.0 * (self.bought | self._in_table) if self.chance is None else self.chance
        return Acquisition(predictions, spend, self.bought, chance, table)

    @cached_property
    def _in_table(self) -> Bools:
        """For each row and group, whether X came with any of its cells."""
        found = np.zeros_like(self.paid)
        for group, name in enumerate(self.layout.options):
            if (cells := self.held[name]) is not None:
                gaps = self.layout.costly[name].gaps
                found[:, group] = has_any_value(cells, gaps.words if gaps else None)
        return found

    def _explore(self, buy: Any, trace: Trace, rate: float, seed: int) -> None:
        """Buy more at random. The policy has had its turn, so this can't change its answers."""
        model, n_groups = self.model, self.paid.shape[1]
        while hasattr(model, "_inner_"):
            model = model._inner_
        requires = model._terms_.requires if hasattr(model, "_terms_") else [[]] * n_groups
        batch = int(2**32 * row_uniforms(self.raw_cheap).sum())
        prices = model._prices(self.shelf.cheap, model._cost_)
        held, earlier = self._in_table & ~self.paid, self.paid & ~trace.bought
        exploration = Exploration(rate, prices, requires, (seed, batch))
        drawn, self.chance = exploration.plan(trace.bought, held, earlier)
        # As in the policy's own steps, a prerequisite that came back empty ends the matter.
        came = self._in_table | (trace.bought & (trace.lacking[:, None] != np.arange(n_groups)))
        for group in sorted(range(n_groups), key=lambda group: len(requires[group])):
            if len(rows := np.flatnonzero(drawn[:, group] & came[:, requires[group]].all(axis=1))):
                came[rows, group] = self._get(buy, group, rows)

    def _walk(self, buy: Any) -> Trace:
        model, shelf = self.model, self.shelf
        prices = replace(model._prices(shelf.cheap, model._cost_), paid=self.bought)
        visit, final = model._visitor(shelf, prices), self.paid | (buy is not None)
        if buy is None:
            visit = partial(_unless_last, model._graph, visit)
        return walk(model._graph, shelf.n_rows, visit, partial(self._get, buy), final)

    def _get(self, buy: Any, group: int, rows: Ints) -> Bools:
        """Shelve a group for some rows: from X where it is there, and otherwise from ``buy``."""
        came, have = np.zeros(len(rows), dtype=bool), self.paid[rows, group]
        name = self.layout.options[group]
        if (held := self.held[name]) is None and have.any():
            held = take_columns(completed(self.layout, self.given), self.layout.columns(name))
        if held is not None:
            have = have | self._in_table[rows, group]
            self.bought[rows[have], group] = True
            if have.any():
                came[have] = self._shelve(group, rows[have], take_rows(held, rows[have]))
        if buy is not None and not have.all():
            came[~have] = self._shelve(group, rows[~have], self._order(buy, group, rows[~have]))
        return came

    def _order(self, buy: Any, group: int, rows: Ints) -> Table:
        name, self.asked = self.layout.options[group], self.model.groups_[group]
        header, self.delivered = self.layout.costly[name], False

        def source(positions: Ints) -> Table:
            self.unusable = buy(self.asked, positions)
            return _only(self.unusable, header.labels) if header.width else np.empty((len(rows), 0))

        cells = self.layout.buy(name, source, self.raw_cheap, rows, self.shelf.owner, "buy")
        self.deliveries.append((rows, self.layout.columns(name), copy_of(cells)))
        self.bought[rows, group], self.unusable, self.delivered = True, None, True
        return self.deliveries[-1][2]

    def _shelve(self, group: int, rows: Ints, cells: Table) -> Bools:
        name = self.layout.options[group]
        came = self.layout.has_result(cells, name)
        if self.transforms_costly:
            raw = fill(
                take_rows(self.given, rows), np.arange(len(rows)), self.layout.columns(name), cells
            )
            seen = as_table(self.unwrapped.transform(raw), "X")
            cells = take_columns(seen, self.shelf.layout.columns(name))
            came &= self.shelf.layout.has_result(cells, name)
        self.shelf.put(group, rows, cells)
        return came


def _unless_last(graph: Graph, visit: Visit, node: int, rows: Ints) -> tuple[Floats, Floats]:
    """Skip a stage after which nothing can be bought, for a caller who needs no answers."""
    if node and not graph.edges[node]:
        return np.zeros((len(rows), 1)), np.empty((len(rows), 0))
    return visit(node, rows)


def _raw_header(unwrapped: Unwrapped, X: Table) -> Header | None:
    """Describe the cheap columns as a pipeline's first step takes them, if there is one."""
    if not unwrapped.steps:
        return None
    first = unwrapped.steps[0][1]
    width = 1 if text_reader(first) else getattr(first, "n_features_in_", X.shape[1])
    return Header.of(take_columns(X, np.arange(min(width, X.shape[1]))), "X")


def _only(result: Any, labels: Sequence[Any] | None) -> Any:
    """Take a group's columns from a frame that holds them in another order, or holds more."""
    given = column_labels(result) if is_frame(result) and len(result.shape) == 2 else None
    if given is None or labels is None or given == labels or not set(labels) <= set(given):
        return result
    return take_columns(result, np.array([given.index(label) for label in labels]))


def _filled(layout: Layout, given: Table, deliveries: list[tuple[Ints, Ints, Table]]) -> Table:
    table = completed(layout, given)
    for rows, columns, cells in deliveries:
        if is_pandas(table) and is_pandas(cells):  # a gap would turn booleans into objects
            cells = cells.astype(dict.fromkeys(cells.select_dtypes(bool), "boolean"))
        table = fill(table, rows, columns, cells) if len(columns) else table
    return table


def _read_bought(bought: Any, n_rows: int, groups: list[Any], X: Table) -> Bools:
    if bought is None:
        return np.zeros((n_rows, len(groups)), dtype=bool)
    check_indexes(n_rows, X=X, bought=bought)
    if is_frame(bought) and len(bought.shape) == 2:
        if set(bought.columns) != set(groups):
            raise ValueError(
                f"bought has the columns {listing(list(bought.columns))}, but the groups are "
                f"{listing(groups)}. Name its columns after the groups, or pass an array."
            )
        bought = _only(bought, tuple(groups))
    mask = as_array(bought, "bought")
    mask = mask[:, None] if mask.ndim == 1 and len(groups) == 1 else mask
    if mask.shape != (n_rows, len(groups)) or not np.isin(mask, [False, True]).all():
        raise ValueError(
            f"bought must hold True or False for each of the {n_rows} rows and each of the groups "
            f"{listing(groups)}, as Acquisition.bought does; got shape {mask.shape}."
        )
    return mask.astype(bool)
