"""A flow chart of the paths that rows take."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from .._data.checks import check_number
from .._data.warn import warns_once
from .._training.evaluation import Evaluation
from .._typing import Floats, Table
from ._plotting import get_axes
from ._text import money_format

#: The height of a box, which is also the width of the band of all rows, in lines of the chart.
_BOX_HEIGHT = 0.62
#: In inches: a character, the gap between boxes, a column of figures, a line of the chart, and the
#: label of paths that are drawn together.
_CHARACTER, _GAP, _COLUMN, _LINE, _LABEL = 0.085, 0.55, 0.85, 0.68, 1.9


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


class _Branch(NamedTuple):
    """A purchase that may get a box."""

    share: float
    parent: _Box
    box: _Box
    depth: int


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

    def plot(
        self, ax: Any = None, *, min_share: float = 0.01, max_depth: int = 6, max_lines: int = 14
    ) -> "PurchaseFlowDisplay":
        """Draw the chart.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw. By default in a new figure, of a size that suits the chart.
        min_share : float, default=0.01
            A purchase that fewer rows reach gets no box. Its paths are drawn together.
        max_depth : int, default=6
            The most purchases in a row that get a box.
        max_lines : int, default=14
            The most lines of the chart. The purchases that most rows reach get their boxes first.

        Returns
        -------
        display : PurchaseFlowDisplay
            This display.
        """
        check_number(min_share, "min_share", at_least=0, at_most=1)
        check_number(max_depth, "max_depth", integer=True, at_least=1)
        check_number(max_lines, "max_lines", integer=True, at_least=2)
        root = self._tree(min_share, max_depth, max_lines)
        boxes, columns = list(root.walk()), self._columns()
        widths = np.zeros(1 + max(depth for _, depth in boxes))
        for box, depth in boxes:
            widths[depth] = max(widths[depth], _CHARACTER * max(len(str(box.name)), 5) + 0.25)
        lefts = np.r_[0, np.cumsum(widths + _GAP)]
        lefts[-1] += _LABEL * any(len(box.rare) > 1 for box, _ in boxes)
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
                start, bend, top = top + width / 2, edge + _GAP, top + width
                if isinstance(way, _Box):
                    _band(ax, (edge, bend, bend), start, line, width, colors[way.name])
                    draw(way, depth + 1, line)
                    line += way.n_lines
                    continue
                _band(ax, (edge, bend, lefts[-1]), start, line, width, "0.6")
                label = "stop" if way is box.stopping else self._rest(way, depth)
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

    def _tree(self, min_share: float, max_depth: int, max_lines: int) -> _Box:
        """Give a box to one purchase after another, the busiest first, while there is room."""
        root = self._new_box("all rows", list(range(len(self.paths))), 0)
        waiting = self._branches(root, 0)
        while waiting:
            waiting.sort(key=lambda branch: branch.share)
            share, parent, box, depth = waiting.pop()
            rest = sorted(set(parent.rare) - set(box.paths))
            n_lines = root.n_lines + box.n_lines - (not rest)
            if share >= min_share and depth <= max_depth and n_lines <= max_lines:
                parent.rare, parent.next = rest, [*parent.next, box]
                waiting += self._branches(box, depth)
            elif share >= min_share and depth <= max_depth:
                max_lines = root.n_lines  # a smaller purchase must not take this one's room
        return root

    def _new_box(self, name: Any, paths: list[int], depth: int) -> _Box:
        stopping = [k for k in paths if len(self.paths[k]) == depth]
        return _Box(name, paths, stopping, [k for k in paths if len(self.paths[k]) > depth])

    def _branches(self, box: _Box, depth: int) -> list[_Branch]:
        by_group = dict[Any, list[int]]()
        for k in box.rare:
            by_group.setdefault(self.paths[k][depth], []).append(k)
        return [
            _Branch(self._share(own), box, self._new_box(group, own, depth + 1), depth + 1)
            for group, own in by_group.items()
        ]

    def _rest(self, paths: list[int], depth: int) -> str:
        """Describe the paths that are drawn together."""
        if len(paths) == 1:
            return "buy more"
        more = [len(self.paths[k]) - depth for k in paths]
        count = f"{min(more)}" + f" to {max(more)}" * (min(more) < max(more))
        return f"buy {count} more, on {len(paths):,} paths"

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
    @warns_once
    def from_estimator(
        cls,
        estimator: Any,
        X: Table,
        y: Any = None,
        *,
        Z: Any = None,
        sample_weight: Any = None,
        min_share: float = 0.01,
        max_depth: int = 6,
        max_lines: int = 14,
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
        max_depth : int, default=6
            The most purchases in a row that get a box.
        max_lines : int, default=14
            The most lines of the chart. The purchases that most rows reach get their boxes first.
        ax : matplotlib Axes, default=None
            Where to draw. By default in a new figure, of a size that suits the chart.

        Returns
        -------
        display : PurchaseFlowDisplay
            The drawn display.
        """
        evaluation = Evaluation(estimator, X, y, Z, sample_weight, needs_y=False)
        prices, weight = evaluation.prices(), evaluation.weight
        trace = evaluation.batch.replay(needs_answers=y is not None)
        values = {"spend": prices.spend(trace.bought)}
        if y is not None and evaluation.task.classes is not None:
            values["error"] = 1.0 * (evaluation.judge(trace).decision != evaluation.truth)
        elif y is not None:
            values["loss"] = evaluation.judge(trace).error_cost
        counted = weight > 0
        distinct, path = np.unique(trace.paths()[counted], axis=0, return_inverse=True)
        names, mass = evaluation.policy.groups, np.bincount(path.ravel(), weight[counted])
        display = cls(
            paths=[tuple(names[g] for g in np.argsort(turn) if turn[g]) for turn in distinct],
            share=mass / mass.sum(),
            **{
                k: np.bincount(path.ravel(), (weight * v)[counted]) / mass
                for k, v in values.items()
            },
        )
        return display.plot(ax, min_share=min_share, max_depth=max_depth, max_lines=max_lines)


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
