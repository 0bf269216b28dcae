"""Neural stages and losses. They need PyTorch, which is imported on first use."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ._classifier import TwoStageMLPClassifier
    from ._losses import CrossEntropyCLoss, HingeCLoss, SumToZeroLinear

__all__ = ["CrossEntropyCLoss", "HingeCLoss", "SumToZeroLinear", "TwoStageMLPClassifier"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    home = "._classifier" if name == "TwoStageMLPClassifier" else "._losses"
    return getattr(import_module(home, __name__), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
