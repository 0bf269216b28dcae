"""The one place that imports PyTorch, so that unpickling also says what to install."""

try:
    import torch
    from torch import Tensor, nn
except ModuleNotFoundError as error:
    if error.name != "torch":
        raise
    raise ModuleNotFoundError(
        "sklearn_twostage.neural needs PyTorch. Install it with "
        "`pip install torch`, or in a clone with the package's extra: "
        '`pip install ".[torch]"`.',
        name="torch",
    ) from error

__all__ = ["Tensor", "nn", "torch"]
