"""A flow chart of the paths that rows take."""

from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._data.checks import check_number
from .._typing import Bools, Floats, Ints, Table
from ..metrics._trial import Trial, has_classes
from ._plotting import get_axes
from ._text import money_format

#: The height of a box, which is also the width of the band of all rows, in lines of the chart.
_BOX_HEIGHT = 0.62
#: In inches: a character, the gap between boxes, a column of figures, and a line of the chart.
_CHARACTER, _GAP, _COLUMN, _LINE = 0.085, 0.55, 0.85, 0.68


@dataclass
class _Box:
    """A purchase, with the paths that end after it and the purchases that follow it."""

    name: Any
    paths: list[int]
    stopping: list[int] = field(default_factory=list)
    rare: list[int] = field(default_factory=list)
    next: list["_Box"] = field(default_factory=list)

    def walk(self, depth: int = 0) -> Iterator[tuple["_Box", int]]:
        yield self, depth
        for box in self.next:
            yield from box.walk(depth + 1)

    @property
    def n_lines(self) -> int:
        return sum(bool(box.stopping) + bool(box.rare) for box, _ in self.walk())


class PurchaseFlowDisplay:
    """A flow chart of how many rows take each path.

    Rows flow from left to right through the groups that they buy, in bands as wide as their
    share. Grey bands are rows that stop, and end at the figures of their path. Create it with
    :meth:`from_estimator`.

    Parameters
    ----------
    paths : list of tuple
        The groups that some rows buy, in the order of buying.
    share : ndarray of shape (n_paths,)
        The share of all rows that take each path.
    spend : ndarray of shape (n_paths,)
        The mean spend of those rows.
    error : ndarray of shape (n_paths,), default=None
        The share of them that get a wrong class.
    loss : ndarray of shape (n_paths,), default=None
        Their mean loss without the spend, for answers that are not classes.

    Attributes
    ----------
    ax_ : matplotlib Axes
        The axes with the chart.
    figure_ : matplotlib Figure
        Their figure.

    See Also
    --------
    explain_purchases : The steps of one row.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn_twostage import TwoStageClassifier
    >>> from sklearn_twostage.inspection import PurchaseFlowDisplay
    >>> X, y = load_iris(return_X_y=True)
    >>> model = TwoStageClassifier(costly_features={"petals": [2, 3]}, random_state=0).fit(X, y)
    >>> PurchaseFlowDisplay.from_estimator(model, X, y).paths
    [(), ('petals',)]
    """

    def __init__(
        self,
        *,
        paths: list[tuple[Any, ...]],
        share: Floats,
        spend: Floats,
        error: Floats | None = None,
        loss: Floats | None = None,
    ) -> None:
        self.paths = paths
        self.share = share
        self.spend = spend
        self.error = error
        self.loss = loss

    def plot(self, ax: Any = None, *, min_share: float = 0.01) -> "PurchaseFlowDisplay":
        """Draw the chart.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw. By default in a new figure, of a size that suits the chart.
        min_share : float, default=0.01
            A purchase that fewer rows reach gets no box. Its paths are drawn together.

        Returns
        -------
        display : PurchaseFlowDisplay
            This display.
        """
        check_number(min_share, "min_share", at_least=0, at_most=1)
        root = self._tree("all rows", list(range(len(self.paths))), 0, min_share)
        boxes, columns = list(root.walk()), self._columns()
        widths = np.zeros(1 + max(depth for _, depth in boxes))
        for box, depth in boxes:
            widths[depth] = max(widths[depth], _CHARACTER * max(len(str(box.name)), 5) + 0.25)
        lefts = np.r_[0, np.cumsum(widths + _GAP)]
        right = lefts[-1] + _COLUMN * len(columns)
        own_figure, ax = ax is None, get_axes(ax, self)
        if own_figure:
            ax.figure.set_size_inches(right + 0.3, _LINE * (root.n_lines + 1.3))
        names = dict.fromkeys(box.name for box, depth in boxes if depth)
        colors = {name: f"C{(0, 1, 2, 3, 4, 5, 6, 8, 9)[k % 9]}" for k, name in enumerate(names)}
        places = lefts[-1] + _COLUMN * (np.arange(len(columns)) + 0.85)

        def figures(paths: list[int], line: float, **style: Any) -> None:
            for place, cell in zip(places, self._cells(paths), strict=True):
                ax.text(place, line, cell, ha="right", va="center", **style)

        def draw(box: _Box, depth: int, line: int) -> None:
            left, edge = lefts[depth], lefts[depth] + widths[depth]
            color = colors[box.name] if depth else "0.4"
            _box(ax, left, edge, line, f"{box.name}\n{_percent(self._share(box.paths))}", color)
            top = line - _BOX_HEIGHT * self._share(box.paths) / 2
            ways: list[_Box | list[int]] = [box.stopping, *box.next, box.rare]
            for way in filter(None, ways):
                width = _BOX_HEIGHT * self._share(way.paths if isinstance(way, _Box) else way)
                start, bend, top = top + width / 2, lefts[depth + 1], top + width
                if isinstance(way, _Box):
                    _band(ax, (edge, bend, bend), start, line, width, colors[way.name])
                    draw(way, depth + 1, line)
                    line += way.n_lines
                    continue
                _band(ax, (edge, bend, lefts[-1]), start, line, width, "0.6")
                label = "stop" if way is box.stopping else "buy more"
                above = line - width / 2 - 0.03
                ax.text(lefts[-1], above, label, ha="right", va="bottom", color="0.4", size="small")
                figures(way, line)
                line += 1

        draw(root, 0, 0)
        for place, title in zip(places, columns, strict=True):
            ax.text(place, -0.65, title, ha="right", va="center", color="0.4")
        total = root.n_lines - 0.3
        ax.plot([lefts[-1] + 0.15, places[-1]], [total - 0.27] * 2, color="0.6", linewidth=0.8)
        figures(root.paths, total, weight="bold")
        ax.set(xlim=(-0.05, right + 0.05), ylim=(total + 0.3, -0.9))
        ax.set_axis_off()
        self.ax_, self.figure_ = ax, ax.figure
        return self

    def _share(self, paths: list[int]) -> float:
        return float(np.take(self.share, paths).sum())

    def _tree(self, name: Any, paths: list[int], depth: int, min_share: float) -> _Box:
        box, by_group = _Box(name, paths), dict[Any, list[int]]()
        for k in paths:
            if len(self.paths[k]) == depth:
                box.stopping.append(k)
            else:
                by_group.setdefault(self.paths[k][depth], []).append(k)
        for group, own in sorted(by_group.items(), key=lambda item: -self._share(item[1])):
            if self._share(own) < min_share:
                box.rare += own
            else:
                box.next.append(self._tree(group, own, depth + 1, min_share))
        return box

    def _columns(self) -> dict[str, Floats]:
        known = {"rows": self.share, "spend": self.spend, "error": self.error, "loss": self.loss}
        return {title: values for title, values in known.items() if values is not None}

    def _cells(self, paths: list[int]) -> list[str]:
        cells = [_percent(self._share(paths))]
        for title, values in list(self._columns().items())[1:]:
            mean = np.average(np.take(values, paths), weights=np.take(self.share, paths))
            cells.append(format(mean, ".1%" if title == "error" else money_format(values)))
        return cells

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Table,
        y: Any = None,
        *,
        Z: Any = None,
        sample_weight: Any = None,
        min_share: float = 0.01,
        ax: Any = None,
    ) -> "PurchaseFlowDisplay":
        """Draw the paths that a fitted model leads some rows along.

        Parameters
        ----------
        estimator : estimator
            A fitted model that buys, or a pipeline or fitted search that ends in one.
        X : {frame, array-like, sparse matrix} of shape (n_samples, n_features)
            Rows as ``estimator.predict`` takes them. Only the cells that the model buys are read.
        y : array-like of shape (n_samples,), default=None
            The true answers. With them, each path also shows its error rate or its loss.
        Z : {frame, array-like, sparse matrix}, callable or dict, default=None
            As in ``estimator.predict``.
        sample_weight : array-like of shape (n_samples,), default=None
            Weights of the rows.
        min_share : float, default=0.01
            A purchase that fewer rows reach gets no box. Its paths are drawn together.
        ax : matplotlib Axes, default=None
            Where to draw. By default in a new figure, of a size that suits the chart.

        Returns
        -------
        display : PurchaseFlowDisplay
            The drawn display.
        """
        trial = Trial(estimator, X, y, Z, sample_weight, needs_y=False)
        model, shelf, weight = trial.model, trial.shelf, trial.weight
        prices, turns = trial.prices(), np.zeros((shelf.n_rows, trial.graph.n_groups), dtype=int)

        def buy(group: int, rows: Ints) -> Bools:
            turns[rows, group] = turns[rows].max(axis=1) + 1
            return shelf.buy(group, rows)

        recording = copy(shelf)
        recording.buy = buy
        trace = model._walk(recording)
        model._check_complete(shelf, trace.lacking if y is not None else model._held_up(trace))
        values = {"spend": prices.spend(trace.bought)}
        if y is not None and has_classes(trial.task):
            values["error"] = 1.0 * (trial.judge(trace).decision != trial.truth)
        elif y is not None:
            values["loss"] = trial.judge(trace).error_cost
        counted = weight > 0
        distinct, path = np.unique(turns[counted], axis=0, return_inverse=True)
        names, mass = model.groups_, np.bincount(path.ravel(), weight[counted])
        display = cls(
            paths=[tuple(names[g] for g in np.argsort(turn) if turn[g]) for turn in distinct],
            share=mass / mass.sum(),
            **{
                k: np.bincount(path.ravel(), (weight * v)[counted]) / mass
                for k, v in values.items()
            },
        )
        return display.plot(ax, min_share=min_share)


def _percent(share: float) -> str:
    return f"{share:.1%}" if 0.0001 < min(share, 1 - share) < 0.01 else f"{share:.0%}"


def _box(ax: Any, left: float, right: float, line: float, text: str, color: str) -> None:
    from matplotlib.colors import to_rgba_array

    pale = 0.82 + 0.18 * to_rgba_array(color)[0]
    low, high = line - _BOX_HEIGHT / 2, line + _BOX_HEIGHT / 2
    corners = [left, right, right, left], [low, low, high, high]
    ax.fill(*corners, facecolor=pale, edgecolor=color, linewidth=1.3, zorder=2)
    ax.text((left + right) / 2, line, text, ha="center", va="center", parse_math=False)


def _band(
    ax: Any, xs: tuple[float, ...], start: float, end: float, width: float, color: str
) -> None:
    """Draw a band that bends between the first two of ``xs``, and runs straight on to the third."""
    t = np.linspace(0, 1, 40)
    x = np.r_[xs[0] + (xs[1] - xs[0]) * t, xs[2]]
    y = np.r_[start + (end - start) * t**2 * (3 - 2 * t), end]
    ax.fill_between(x, y - width / 2, y + width / 2, color=color, alpha=0.5, linewidth=0.8)
