"""What the displays share. matplotlib is imported only to draw."""

from typing import Any

#: Yardsticks are grey, so that colour is left for the models.
REFERENCE = {"color": "0.45", "linewidth": 1.2, "zorder": 1.5}


def get_axes(ax: Any, owner: object) -> Any:
    """Return ``ax``, or the axes of a new figure."""
    if ax is not None:
        return ax
    try:
        import matplotlib.pyplot as plt
    except ImportError as error:
        raise ImportError(
            f"{type(owner).__name__} needs matplotlib. Install it with `pip install matplotlib`."
        ) from error
    return plt.subplots(layout="constrained")[1]


def check_two_stage(model: Any, display: type) -> None:
    if not hasattr(model, "route"):
        raise TypeError(
            f"{display.__name__} needs a model that buys at most once a row, but this "
            f"{type(model).__name__} buys step by step. Use PurchaseFlowDisplay to see who buys "
            "what, or SpendCurveDisplay to see what the spending achieves."
        )


def line_style(defaults: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """Let the caller's line properties win, also under aliases such as ``lw``."""
    from matplotlib.cbook import normalize_kwargs
    from matplotlib.lines import Line2D

    return defaults | normalize_kwargs(given, Line2D)


def as_percent(axis: Any) -> None:
    from matplotlib.ticker import PercentFormatter

    axis.set_major_formatter(PercentFormatter(xmax=1))
