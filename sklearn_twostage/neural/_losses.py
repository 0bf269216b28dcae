"""The surrogate losses as PyTorch modules, and the output layer that the hinge needs."""

from abc import ABC, abstractmethod
from typing import Any

from .._data.arrays import as_cost_matrix
from .._data.checks import check_choice
from ._torch import Tensor, nn, torch

# Rows of a softmax sum to 1 within this, even in half precision.
_ROUNDING = 1e-2


class SumToZeroLinear(nn.Linear):
    """A linear output layer whose scores sum to zero, as :class:`HingeCLoss` requires.

    It subtracts each row's mean, which leaves ``out_features - 1`` free outputs and treats
    all classes alike.

    Parameters
    ----------
    in_features : int
        Size of the input.
    out_features : int
        Number of classes.
    bias : bool, default=True
        Whether to learn an intercept.
    device : torch.device or str, default=None
        Where to put the parameters.
    dtype : torch.dtype, default=None
        Type of the parameters.

    Examples
    --------
    >>> import torch
    >>> from sklearn_twostage.neural import SumToZeroLinear
    >>> scores = SumToZeroLinear(8, 3)(torch.ones(5, 8))
    >>> scores.shape, bool(scores.sum(dim=1).abs().max() < 1e-6)
    (torch.Size([5, 3]), True)
    """

    def forward(self, input: Tensor) -> Tensor:
        """Compute the scores.

        Parameters
        ----------
        input : Tensor of shape (..., in_features)
            The last hidden layer.

        Returns
        -------
        scores : Tensor of shape (..., out_features)
            They sum to zero along the last axis.
        """
        scores = super().forward(input)
        return scores - scores.mean(dim=-1, keepdim=True)


class RoutedLoss(nn.Module, ABC):
    """The router's average of each stage's loss plus its cost. Stage 0 costs nothing.

    The costs stay on the CPU in double precision, and each batch casts them to its own type
    and device. As buffers they would follow ``to``, and Apple's GPU has no double precision.
    """

    def __init__(self, c: Any = 0.05, *, reduction: str = "mean") -> None:
        super().__init__()
        check_choice(reduction, "reduction", ("mean", "sum", "none"))
        self.reduction = reduction
        with torch.device("cpu"):
            self.c = _non_negative(c.cpu() if isinstance(c, Tensor) else c, "c", torch.float64)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        # The first release stored the costs as buffers.
        for name in {"c", "cost_matrix"} & set(self._buffers):
            costs = getattr(self, name)
            delattr(self, name)
            setattr(self, name, None if costs is None else costs.cpu())

    @abstractmethod
    def _stage_losses(self, scores: Tensor, y: Tensor) -> Tensor:
        """Map scores (n, S, K) and classes (n,) to losses (n, S), checking nothing."""

    def _cost_factor(self, n_classes: int) -> float:
        return 1.0

    def _row_losses(self, scores: Tensor, router: Tensor, y: Tensor, costs: Tensor) -> Tensor:
        charges = nn.functional.pad(costs, (1, 0)) * self._cost_factor(scores.shape[2])
        return (router * (self._stage_losses(scores, y) + charges)).sum(dim=1)

    def forward(
        self,
        t: Tensor,
        v: Tensor,
        r: Tensor,
        y: Tensor,
        c: Any = None,
        *,
        sample_weight: Any = None,
    ) -> Tensor:
        """Compute the loss of a batch.

        Parameters
        ----------
        t : Tensor of shape (n_samples, n_classes)
            Scores of the first stage.
        v : Tensor of shape (n_samples, n_classes) or (n_samples, n_options, n_classes)
            Scores of the second stage, or of each costly option.
        r : Tensor of shape (n_samples,) or (n_samples, n_options + 1)
            The router's weight on the second stage, after its sigmoid; a single column also
            does. With several options, the rows of a softmax, the first stage coming first.
        y : Tensor of shape (n_samples,)
            True classes, as integers from 0 to ``n_classes - 1``.
        c : float or Tensor, default=None
            This batch's costs, in place of the module's own: a number or one a row. With
            several options, anything that broadcasts to (n_samples, n_options).
        sample_weight : Tensor of shape (n_samples,), default=None
            Multiplies each row's loss. The mean is then divided by the total weight.

        Returns
        -------
        loss : Tensor
            A scalar, or of shape (n_samples,) with ``reduction="none"``.
        """
        scores = _read_scores(t, v)
        n_rows, n_stages, n_classes = scores.shape
        costs = _non_negative(self.c if c is None else c, "c", scores.dtype).to(scores.device)
        losses = self._row_losses(
            scores,
            _read_router(r, n_rows, n_stages),
            _read_classes(y, n_rows, n_classes).to(scores.device),
            _spread_costs(costs, (n_rows, n_stages - 1), one_option=v.ndim == 2),
        )
        total: Any = n_rows
        if sample_weight is not None:
            weight = _non_negative(sample_weight, "sample_weight", losses.dtype).to(losses.device)
            _check_shape(weight, "sample_weight", (n_rows,))
            losses, total = losses * weight, weight.sum() if weight.any() else 1
        if self.reduction == "none":
            return losses
        return losses.sum() / total if self.reduction == "mean" else losses.sum()


class HingeCLoss(RoutedLoss):
    """The hinge surrogate of the 0-1-c loss, for training networks of your own.

    With ``h(t, y) = sum_k cost_matrix[y, k] * max(t_k + 1 / (K - 1), 0)``, the loss of a row is
    ``(1 - r) * h(t, y) + r * (h(v, y) + c * K / (K - 1))``, as in
    :func:`~sklearn_twostage.losses.hinge_c_loss`.

    End each stage with :class:`SumToZeroLinear`. Scores are used as given, and a network that
    is free to lower all of them reaches a loss of zero without learning anything.

    Parameters
    ----------
    c : float or array-like of shape (n_options,), default=0.05
        Cost of deferring, in the units of `cost_matrix`. Pass costs that vary by row with
        each batch.
    cost_matrix : array-like of shape (n_classes, n_classes), default=None
        Non-negative cost of each ``[true, predicted]`` pair. By default every error costs 1.
    reduction : {"mean", "sum", "none"}, default="mean"
        How to combine the rows' losses.

    Examples
    --------
    >>> import torch
    >>> from sklearn_twostage.neural import HingeCLoss
    >>> t = torch.tensor([[-0.5, 0.5], [-0.5, 0.5]])
    >>> v = torch.tensor([[1.0, -1.0], [1.0, -1.0]])
    >>> r, y = torch.tensor([0.0, 1.0]), torch.tensor([0, 0])
    >>> HingeCLoss(c=0.05, reduction="none")(t, v, r, y)
    tensor([1.5000, 0.1000])
    """

    def __init__(self, c: Any = 0.05, *, cost_matrix: Any = None, reduction: str = "mean") -> None:
        super().__init__(c, reduction=reduction)
        if isinstance(cost_matrix, Tensor):
            cost_matrix = cost_matrix.tolist()
        self.cost_matrix: Tensor | None = None
        if cost_matrix is not None:
            costs = as_cost_matrix(cost_matrix, None).tolist()
            self.cost_matrix = torch.tensor(costs, dtype=torch.float64, device="cpu")

    def _stage_losses(self, scores: Tensor, y: Tensor) -> Tensor:
        n_classes = scores.shape[2]
        if self.cost_matrix is None:
            errors = 1 - nn.functional.one_hot(y, n_classes)
        else:
            _check_shape(self.cost_matrix, "cost_matrix", (n_classes, n_classes))
            errors = self.cost_matrix.to(scores.dtype).to(scores.device)[y]
        return (errors[:, None] * (scores + 1 / (n_classes - 1)).relu()).sum(dim=2)

    def _cost_factor(self, n_classes: int) -> float:
        # The least hinge risk is K / (K - 1) times the least error, so the cost is scaled alike.
        return n_classes / (n_classes - 1)


class CrossEntropyCLoss(RoutedLoss):
    """The cross-entropy surrogate of the 0-1-c loss, for comparison with :class:`HingeCLoss`.

    The loss of a row is ``-(1 - r) * log softmax(t)[y] + r * (c - log softmax(v)[y])``, as in
    :func:`~sklearn_twostage.losses.cross_entropy_c_loss`. It buys information about the class
    even where that changes no decision, so no choice of `c` makes it consistent.

    Parameters
    ----------
    c : float or array-like of shape (n_options,), default=0.05
        Charge for deferring, in nats.
    reduction : {"mean", "sum", "none"}, default="mean"
        How to combine the rows' losses.

    Examples
    --------
    >>> import torch
    >>> from sklearn_twostage.neural import CrossEntropyCLoss
    >>> t, v = torch.zeros(2, 2), torch.tensor([[9.0, -9.0], [9.0, -9.0]])
    >>> r, y = torch.tensor([0.0, 1.0]), torch.tensor([0, 0])
    >>> CrossEntropyCLoss(c=0.05, reduction="none")(t, v, r, y)
    tensor([0.6931, 0.0500])
    """

    def _stage_losses(self, scores: Tensor, y: Tensor) -> Tensor:
        return -scores.log_softmax(dim=2)[torch.arange(len(y), device=y.device), :, y]


def _check_shape(values: Tensor, name: str, shape: tuple[int, ...]) -> None:
    if values.shape != shape:
        raise ValueError(f"{name} must have shape {shape}; got {tuple(values.shape)}.")


def _check_float_tensor(values: Any, name: str) -> None:
    if not isinstance(values, Tensor) or not values.is_floating_point():
        kind = values.dtype if isinstance(values, Tensor) else type(values).__name__
        raise TypeError(f"{name} must be a floating-point torch.Tensor; got {kind}.")


def _as_tensor(values: Any, name: str, dtype: Any = None) -> Tensor:
    try:
        if isinstance(values, Tensor):
            return values.to(dtype or values.dtype)
        return torch.tensor(values.tolist() if hasattr(values, "tolist") else values, dtype=dtype)
    except (TypeError, ValueError, RuntimeError) as error:
        raise TypeError(f"{name} must hold numbers: {error}.") from None


def _non_negative(values: Any, name: str, dtype: Any) -> Tensor:
    tensor = _as_tensor(values, name, dtype)
    if not (tensor.isfinite() & (tensor >= 0)).all():
        raise ValueError(f"{name} must be finite and not negative.")
    return tensor


def _read_scores(t: Tensor, v: Tensor) -> Tensor:
    """Return the scores of all stages, with shape (n, L + 1, K)."""
    _check_float_tensor(t, "t")
    _check_float_tensor(v, "v")
    if t.ndim != 2 or t.shape[1] < 2:
        raise ValueError(
            f"t must have shape (n_samples, n_classes) with at least 2 classes; got "
            f"{tuple(t.shape)}. Turn a binary score s into the two columns (-s, s)."
        )
    costly = v[:, None] if v.ndim == 2 else v
    if costly.ndim != 3 or costly.shape[::2] != t.shape:
        raise ValueError(
            f"v must have the shape of t, {tuple(t.shape)}, or ({len(t)}, n_options, "
            f"{t.shape[1]}) for several options; got {tuple(v.shape)}."
        )
    return torch.cat([t[:, None], costly], dim=1)


def _read_router(r: Tensor, n_rows: int, n_stages: int) -> Tensor:
    """Return the router's weights, with shape (n, L + 1)."""
    _check_float_tensor(r, "r")
    if ((r < 0) | (r > 1)).any():
        raise ValueError("r must lie in [0, 1]: pass the router's probabilities, not its logits.")
    if n_stages == 2 and r.shape in [(n_rows,), (n_rows, 1)]:
        return torch.column_stack([1 - r, r])
    if r.shape != (n_rows, n_stages):
        raise ValueError(
            f"r must have shape {(n_rows, n_stages)}, a column for each stage, or ({n_rows},) "
            f"if there is one costly option; got {tuple(r.shape)}."
        )
    if ((r.sum(dim=1) - 1).abs() > _ROUNDING).any():
        raise ValueError("Each row of r must sum to 1: pass the router's probabilities.")
    return r


def _read_classes(y: Any, n_rows: int, n_classes: int) -> Tensor:
    classes = _as_tensor(y, "y")
    _check_shape(classes, "y", (n_rows,))
    indices = classes.long()
    if ((indices != classes) | (indices < 0) | (indices >= n_classes)).any():
        raise ValueError(f"y must hold class indices, whole numbers from 0 to {n_classes - 1}.")
    return indices


def _spread_costs(costs: Tensor, shape: tuple[int, int], one_option: bool) -> Tensor:
    try:
        return (costs[:, None] if one_option and costs.ndim == 1 else costs).expand(shape)
    except RuntimeError:
        raise ValueError(
            f"c must be a number, or broadcast to (n_samples, n_options) = {shape}; got shape "
            f"{tuple(costs.shape)}. With several options, pass one cost a row as a column."
        ) from None
