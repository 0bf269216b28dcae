"""What the displays share. matplotlib is imported only to draw."""

from typing import Any

from .._policy.policy import Policy, policy_of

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


def check_two_stage(estimator: Any, display: type) -> Policy:
    instead = (
        "PurchaseFlowDisplay to see who buys what, or SpendCurveDisplay to see what the spending "
        "achieves"
    )
    return policy_of(estimator).check_one_purchase(display.__name__, instead)


def as_text(name: Any) -> str:
    """Escape a user's name, in which matplotlib would take ``$...$`` for a formula."""
    text = str(name).replace("$", r"\$")
    # A legend leaves out a label that starts with an underscore.
    return "\N{ZERO WIDTH SPACE}" * text.startswith("_") + text


def as_percent(axis: Any) -> None:
    from matplotlib.ticker import PercentFormatter

    axis.set_major_formatter(PercentFormatter(xmax=1))
