"""The networks of the stages and the router. All their randomness comes from one generator."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from scipy import sparse

from .._data.purchased_cells import chunks
from .._storage.codec import stored
from .._typing import Floats, Matrix
from ._torch import Tensor, nn, torch

# Log-odds of a soft choice, of a class or a route, for each unit of expected cost that it saves.
SHARPNESS = 30.0
# A unit that happens to be constant must not be amplified once the statistics are frozen.
_NORM_EPS = 1e-2


def to_tensor(features: Matrix, like: Tensor) -> Tensor:
    """Copy encoded rows to the device and type of ``like``. Sparse rows stay sparse."""
    if not sparse.issparse(features):
        return torch.tensor(features, dtype=like.dtype, device=like.device)
    cells = features.tocoo()
    return torch.sparse_coo_tensor(
        torch.tensor(np.vstack([cells.row, cells.col])),
        torch.tensor(cells.data),
        cells.shape,
        dtype=like.dtype,
        device=like.device,
        check_invariants=False,
    )


@torch.no_grad()
def evaluate(module: nn.Module, *inputs: Matrix) -> Tensor:
    """Apply a network to arrays, a bounded number of rows at a time."""
    like = next(module.parameters())
    return torch.cat(
        [
            module(*(to_tensor(values[rows], like) for values in inputs))
            for rows in chunks(inputs[0].shape[0])
        ]
    )


def to_array(values: Tensor) -> Floats:
    return values.detach().cpu().numpy().astype(np.float64)


def _linear(n_in: int, n_out: int, generator: torch.Generator) -> nn.Linear:
    """Return a layer with PyTorch's usual weights, but drawn from ``generator``."""
    layer = nn.utils.skip_init(nn.Linear, n_in, n_out, dtype=torch.float32)
    nn.init.uniform_(layer.weight, -(n_in**-0.5), n_in**-0.5, generator=generator)
    nn.init.zeros_(layer.bias)
    return layer


def _norm(width: int) -> nn.BatchNorm1d:
    return nn.BatchNorm1d(width, eps=_NORM_EPS, dtype=torch.float32)


def _first_norm(width: int, generator: torch.Generator) -> nn.BatchNorm1d:
    # With the usual shift of zero every unit bends at the mean of its input, and on a few
    # columns it takes thousands of steps to move the bends apart. Start them spread out.
    norm = _norm(width)
    nn.init.uniform_(norm.bias, -(3**0.5), 3**0.5, generator=generator)
    return norm


def _affine(layer: nn.Linear, features: Tensor) -> Tensor:
    return features @ layer.weight.T + layer.bias if features.is_sparse else layer(features)


# A list of networks is opened, so that those in it are stored by their tags too.
stored("module_list")(nn.ModuleList)


@stored("stage_network")
class StageNetwork(nn.Module):
    """Batch-normalised ReLU layers, then the logits of the classes."""

    def __init__(
        self, n_features: int, hidden: Sequence[int], n_classes: int, generator: torch.Generator
    ) -> None:
        super().__init__()
        self.first = _linear(n_features, hidden[0], generator)
        self.hidden = nn.Sequential(_first_norm(hidden[0], generator), nn.ReLU())
        for n_in, n_out in pairwise(hidden):
            self.hidden.extend([_linear(n_in, n_out, generator), _norm(n_out), nn.ReLU()])
        self.last = _linear(hidden[-1], n_classes, generator)

    def forward(self, features: Tensor) -> Tensor:
        return self.last(self.hidden(_affine(self.first, features)))

    @torch.no_grad()
    def rescale(self, factor: float) -> None:
        self.last.weight.mul_(factor)
        self.last.bias.mul_(factor)


@stored("router_network")
class RouterNetwork(nn.Module):
    """One batch-normalised ReLU layer, then a batch-normalised gain for each option.

    Besides X it sees the first stage's margin. That is a function of X, but one that a small
    network could not find again among hundreds of columns.
    """

    def __init__(
        self, n_features: int, width: int, n_options: int, generator: torch.Generator
    ) -> None:
        super().__init__()
        self.first = _linear(n_features, width, generator)
        self.margin = _linear(1, width, generator)
        self.hidden = nn.Sequential(_first_norm(width, generator), nn.ReLU())
        self.last = _linear(width, n_options, generator)
        self.norm = _norm(n_options)

    def forward(self, features: Tensor, margin: Tensor) -> Tensor:
        # Adam moves every weight at the same pace, so many columns would drown the margin,
        # whose spread is only about a quarter.
        mixed = _affine(self.first, features) / features.shape[1] ** 0.5 + self.margin(4 * margin)
        return self.norm(self.last(self.hidden(mixed)))

    @torch.no_grad()
    def start_from(self, mean_gains: Tensor) -> None:
        """Predict nearly the same gains for every row, and at first from the margin alone."""
        self.first.weight.mul_(0.1)
        self.norm.weight.fill_(1 / SHARPNESS)
        self.norm.bias.copy_(mean_gains)


@stored("two_stage_network")
class TwoStageNetwork(nn.Module):
    """The stages, the first stage being number 0, and a router if there is a choice.

    ``regret`` is the ``[true, predicted]`` cost matrix, in units of the worst error.
    """

    regret: Tensor

    def __init__(
        self,
        n_features: Sequence[int],
        hidden: Sequence[int],
        regret: Floats,
        generator: torch.Generator,
    ) -> None:
        super().__init__()
        self.register_buffer("regret", torch.tensor(regret, dtype=torch.float32))
        self.stages = nn.ModuleList(
            [StageNetwork(n, hidden, len(regret), generator) for n in n_features]
        )
        if len(n_features) > 1:
            self.router = RouterNetwork(n_features[0], hidden[0], len(n_features) - 1, generator)

    def tensor(self, values: Matrix) -> Tensor:
        return to_tensor(values, self.regret)

    def expected_costs(self, logits: Tensor) -> Tensor:
        """Return the expected cost of predicting each class."""
        return logits.softmax(dim=-1) @ self.regret

    def hinge_scores(self, logits: Tensor) -> Tensor:
        """Map logits to scores that sum to zero, and are highest for the cheapest prediction.

        The hinge is least at a vertex code: 1 for the best class and -1 / (K - 1) for the rest.
        These scores are averages of such codes, so they lose no minimiser. A linear layer would
        have to learn to saturate there, which it fails to do with many classes.
        """
        n_classes = len(self.regret)
        choice = (-SHARPNESS * self.expected_costs(logits)).softmax(dim=-1)
        return (n_classes * choice - 1) / (n_classes - 1)

    def margin(self, first_logits: Tensor) -> Tensor:
        """Return by how much the first stage's best prediction beats its second best, as (n, 1)."""
        return self.expected_costs(first_logits.detach()).topk(2, largest=False).values.diff()

    def advantage(self, features: Tensor, first_logits: Tensor, costs: Tensor) -> Tensor:
        """Return the router's log-odds for each option against the first stage."""
        return SHARPNESS * (self.router(features, self.margin(first_logits)) - costs)
