"""What the displays of one curve share."""

from typing import Any, ClassVar, TypeVar

from .._typing import Floats
from ._plotting import as_text, get_axes

Display = TypeVar("Display", bound="CurveDisplay")


class CurveDisplay:
    """A model's curve, beside those of simple policies. Subclasses hold the figures."""

    name: str | None
    _style: ClassVar[dict[str, Any]] = {}

    def plot(
        self: Display,
        ax: Any = None,
        *,
        name: str | None = None,
        references: bool = True,
        **kwargs: Any,
    ) -> Display:
        """Draw the curve.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw. By default in a new figure.
        name : str, default=None
            The curve's name in the legend, in place of the stored one.
        references : bool, default=True
            Whether to draw the simple policies too.
        **kwargs : dict
            Passed to matplotlib's ``plot`` for the curve.

        Returns
        -------
        display : object
            This display.
        """
        points, ax = self._points(), get_axes(ax, self)
        from matplotlib.cbook import normalize_kwargs
        from matplotlib.lines import Line2D

        label = as_text(name or self.name or "model")
        # The caller's line properties win, also under aliases such as lw.
        style = {"label": label, "linewidth": 2} | self._style | normalize_kwargs(kwargs, Line2D)
        (self.line_,) = ax.plot(*points, **style)
        self.ax_, self.figure_ = ax, ax.figure
        self._finish(ax, label, references)
        return self

    def _points(self) -> tuple[Floats, Floats]:
        raise NotImplementedError

    def _finish(self, ax: Any, label: str, references: bool) -> None:
        """Draw all but the curve, whose name in the legend is ``label``."""
        raise NotImplementedError

    def _mark(self, point: tuple[float, float], label: str) -> None:
        """Draw a dot in the curve's colour."""
        dot = {"color": self.line_.get_color(), "markersize": 9, "markeredgecolor": "white"}
        self.ax_.plot(*point, "o", label=label, **dot)
