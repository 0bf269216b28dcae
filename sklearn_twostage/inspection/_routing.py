"""Where a model defers, over one or two features."""

from collections import Counter
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import expit

from .._data.cells import is_missing
from .._data.checks import check_number
from .._data.filling import fill
from .._data.header import listing
from .._data.single_table import single_table_schema
from .._data.tables import as_table, column_labels, column_values, take_columns, take_rows
from .._data.warn import warns_once
from .._policy.batch import Batch
from .._typing import Floats, Ints, Table
from ._plotting import as_text, check_two_stage, get_axes

_MAX_CATEGORIES = 30
_MAX_POINTS = 1000


class RoutingDisplay:
    """The regions in which a model defers, over one or two cheap features.

    The regions are a slice: the other features are held at typical values. The dots are real
    rows, coloured by where the model sends them, so dots that disagree with their background
    show how much the other features matter. Create it with :meth:`from_estimator`.

    Parameters
    ----------
    grid : list of ndarray
        For each of the one or two features, the numbers or categories along its axis.
    routes : ndarray of shape (n_x,) or (n_y, n_x)
        The route at each point of the grid: 0 for the first stage, l for ``options[l - 1]``.
    defer_proba : ndarray of the same shape
        The soft router at each point. It is drawn if there is one feature.
    feature_names : list of str
        The labels of the axes.
    options : list of str
        The names of the costly options.
    points : ndarray of shape (n_points, n_features + 1), default=None
        Real rows: their positions on the axes, then their routes.

    Attributes
    ----------
    surface_ : matplotlib QuadMesh
        The regions.
    ax_ : matplotlib Axes
        The axes with the regions.
    figure_ : matplotlib Figure
        Their figure.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn_twostage import TwoStageClassifier
    >>> from sklearn_twostage.inspection import RoutingDisplay
    >>> X, y = load_iris(return_X_y=True)
    >>> model = TwoStageClassifier(costly_features=[2, 3], random_state=0).fit(X, y)
    >>> RoutingDisplay.from_estimator(model, X, [0, 1], grid_resolution=20).routes.shape
    (20, 20)
    """

    def __init__(
        self,
        *,
        grid: list[np.ndarray],
        routes: Ints,
        defer_proba: Floats,
        feature_names: list[str],
        options: list[str],
        points: Floats | None = None,
    ) -> None:
        self.grid = grid
        self.routes = routes
        self.defer_proba = defer_proba
        self.feature_names = feature_names
        self.options = options
        self.points = points

    def plot(self, ax: Any = None, *, colors: Sequence[Any] | None = None) -> "RoutingDisplay":
        """Draw the regions.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw. By default in a new figure.
        colors : list of colours, default=None
            One for the first stage and one for each option.

        Returns
        -------
        display : RoutingDisplay
            This display.
        """
        names = ["deferred"] if len(self.options) == 1 else self.options
        names = ["first stage", *map(as_text, names)]
        if colors is None:
            colors = ["0.55", "C1", "C0", *(f"C{i}" for i in range(2, len(names)))][: len(names)]
        if len(colors) != len(names):
            raise ValueError(f"colors must hold one colour for each of {listing(names)}.")
        ax = get_axes(ax, self)
        from matplotlib.colors import to_rgba_array
        from matplotlib.patches import Patch

        solid = to_rgba_array(colors)
        pale = 0.75 + 0.25 * solid
        centres = [_positions(values) for values in self.grid]
        edges = [*map(_edges, centres), np.array([-0.08, 1.02])][:2]
        self.surface_ = ax.pcolormesh(*edges, pale[np.atleast_2d(self.routes)], rasterized=True)
        if len(self.grid) == 1:
            ax.plot(
                centres[0],
                self.defer_proba,
                "o" if _is_categorical(self.grid[0]) else "-",
                color="k",
            )
            ax.axhline(0.5, color="0.45", linestyle=":", linewidth=1)
        if self.points is not None:
            x, dots = self.points[:, 0], solid[self.points[:, -1].astype(int)]
            if len(self.grid) == 1:
                ax.scatter(x, np.full(len(x), -0.045), c=dots, marker="|", linewidths=0.7)
            else:
                ax.scatter(x, self.points[:, 1], c=dots, s=14, edgecolors="white", linewidths=0.3)
        for axis, values in zip((ax.xaxis, ax.yaxis), self.grid, strict=False):
            if _is_categorical(values):
                axis.set_ticks(range(len(values)), list(map(as_text, values)))
        xlabel, ylabel = [*map(as_text, self.feature_names), "defer_proba"][:2]
        ax.set(xlabel=xlabel, ylabel=ylabel, xlim=edges[0][[0, -1]], ylim=edges[1][[0, -1]])
        patches = [Patch(facecolor=p, edgecolor=s) for p, s in zip(pale, solid, strict=True)]
        ax.legend(patches, names, loc="best")
        self.ax_, self.figure_ = ax, ax.figure
        return self

    @classmethod
    @warns_once
    def from_estimator(
        cls,
        estimator: Any,
        X: Table,
        features: Any,
        *,
        grid_resolution: int = 100,
        show_rows: bool = True,
        colors: Sequence[Any] | None = None,
        ax: Any = None,
    ) -> "RoutingDisplay":
        """Draw the routing regions of a fitted model.

        Parameters
        ----------
        estimator : estimator
            A fitted two-stage model, or a pipeline or fitted search that ends in one.
        X : {frame, array-like, sparse matrix} of shape (n_samples, n_features)
            Rows as ``estimator.predict`` takes them. They set the range of the axes, and the
            other features' typical values: the median of numbers, else the most frequent.
        features : str, int or list of one or two of them
            The names or positions of the columns of X to draw. They hold numbers, or at most
            30 categories.
        grid_resolution : int, default=100
            The number of points along an axis of numbers. Whole numbers get no more points
            than there are in their range.
        show_rows : bool, default=True
            Whether to mark up to 1,000 rows of X.
        colors : list of colours, default=None
            One for the first stage and one for each option.
        ax : matplotlib Axes, default=None
            Where to draw. By default in a new figure.

        Returns
        -------
        display : RoutingDisplay
            The drawn display.
        """
        check_number(grid_resolution, "grid_resolution", integer=True, at_least=2)
        policy, table = check_two_stage(estimator, cls), as_table(X, "X")
        shown = take_rows(table, slice(None, None, -(-table.shape[0] // _MAX_POINTS)))
        shown_routes = 1 + Batch.read_cheap(policy, shown).first_step().choice()
        columns = _read_features(features, table)
        labels = column_labels(table) or [f"x{j}" for j in range(table.shape[1])]
        names = [str(labels[j]) for j in columns]
        if not policy.steps and policy.schema.cheap.width < table.shape[1]:
            cheap = single_table_schema(policy.schema).cheap_positions
            costly = [j for j in columns if j not in np.asarray(cheap)]
            if len(costly):
                raise ValueError(
                    f"features holds the costly column {labels[costly[0]]!r}, which the router "
                    "never sees. Choose among the cheap columns."
                )

        grid = [
            _axis(_cells(table, j), grid_resolution, name)
            for j, name in zip(columns, names, strict=True)
        ]
        mesh = np.meshgrid(*grid)
        rows = np.arange(mesh[0].size)
        probe = take_rows(_typical_row(table), np.zeros_like(rows))
        for j, values in zip(columns, mesh, strict=True):
            probe = fill(probe, rows, np.array([j]), values.reshape(-1, 1))
        step = Batch.read_cheap(policy, probe).first_step()
        rng = np.random.default_rng(0)
        places = [
            _place(_cells(shown, j), axis, rng) for j, axis in zip(columns, grid, strict=True)
        ]
        display = cls(
            grid=grid,
            routes=(1 + step.choice()).reshape(mesh[0].shape),
            defer_proba=expit(step.log_odds.max(axis=1, initial=-np.inf)).reshape(mesh[0].shape),
            feature_names=names,
            options=policy.schema.options,
            points=np.column_stack([*places, shown_routes]) if show_rows else None,
        )
        return display.plot(ax, colors=colors)


def _read_features(features: Any, table: Table) -> list[int]:
    keys = [features] if isinstance(features, str) or not np.iterable(features) else list(features)
    labels = list(column_labels(table) or ())
    columns = []
    for key in keys:
        if isinstance(key, str) and key in labels:
            columns.append(labels.index(key))
        elif isinstance(key, Integral) and -table.shape[1] <= int(key) < table.shape[1]:
            columns.append(int(key) % table.shape[1])
        else:
            raise ValueError(f"features holds {key!r}, which is no column name or position of X.")
    if len(columns) not in (1, 2) or len(set(columns)) != len(columns):
        raise ValueError(f"features must be one column or two different ones, got {features!r}.")
    return columns


def _cells(table: Table, j: int) -> np.ndarray:
    """Return a column as floats with NaN, or else as objects with None."""
    values, declared = column_values(table, j)
    if values.dtype.kind in "biuf":
        return values.astype(np.float64)
    cells = [None if is_missing(cell) else cell for cell in values]
    numbers = values.dtype == object and not declared
    if numbers and all(cell is None or isinstance(cell, Real) for cell in cells):
        return np.array(cells, dtype=np.float64)
    return np.fromiter(cells, dtype=object, count=len(cells))


def _typical_row(table: Table) -> Table:
    """Return one row of medians and modes. They are cells of the table, so types are kept."""
    if sparse.issparse(table):
        by_column = table.tocsc()
        columns = (_cells(by_column, j) for j in range(table.shape[1]))
        return sparse.csr_matrix([[cells[_typical(cells)] for cells in columns]])
    row, first = take_rows(table, np.array([0])), np.array([0])
    for j in range(table.shape[1]):
        donor = take_rows(table, np.array([_typical(_cells(table, j))]))
        row = fill(row, first, np.array([j]), take_columns(donor, np.array([j])))
    return row


def _typical(cells: np.ndarray) -> int:
    """Return the position of a row that holds the median or the most frequent value."""
    if cells.dtype != object:
        n_present = int((~np.isnan(cells)).sum())
        return int(np.argsort(cells)[max(n_present - 1, 0) // 2])
    values = cells.tolist()
    return values.index(Counter(values).most_common(1)[0][0])


def _axis(cells: np.ndarray, resolution: int, name: str) -> np.ndarray:
    if _is_categorical(cells):
        levels = sorted(set(cells.tolist()) - {None}, key=lambda c: (isinstance(c, str), c))
        values = np.fromiter(levels, dtype=object, count=len(levels))
    else:
        values = np.unique(cells[~np.isnan(cells)])
    if len(values) < 2:
        raise ValueError(f"Column {name!r} of X has fewer than two values. Draw another feature.")
    if _is_categorical(values):
        if len(values) > _MAX_CATEGORIES:
            raise ValueError(
                f"Column {name!r} of X holds no numbers, and has {len(values)} values where at "
                f"most {_MAX_CATEGORIES} categories can be drawn. Draw another feature."
            )
        return values
    if (values == values.round()).all() and values[-1] - values[0] < resolution:
        return np.arange(values[0], values[-1] + 1)
    return np.linspace(values[0], values[-1], resolution)


def _is_categorical(values: np.ndarray) -> bool:
    return values.dtype.kind not in "iuf"


def _positions(values: np.ndarray) -> Floats:
    return np.arange(len(values), dtype=np.float64) if _is_categorical(values) else values


def _edges(centres: Floats) -> Floats:
    padded = np.r_[2 * centres[0] - centres[1], centres, 2 * centres[-1] - centres[-2]]
    return (padded[1:] + padded[:-1]) / 2


def _place(cells: np.ndarray, axis: np.ndarray, rng: np.random.Generator) -> Floats:
    """Return the rows' positions on an axis, spread out within their categories."""
    if not _is_categorical(axis):
        return cells
    position = {level: i for i, level in enumerate(axis.tolist())}
    spread = rng.uniform(-0.35, 0.35, len(cells))
    return np.array([position.get(cell, np.nan) for cell in cells.tolist()]) + spread
