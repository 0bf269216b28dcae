"""Adam with averaged weights and early stopping, for any module and any loss."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._typing import Floats, Ints
from ._rows import FEW_ROWS
from ._torch import Tensor, nn, torch

#: Steps after which batch normalisation keeps its statistics. Those of a batch shift every
#: boundary by about 1 / sqrt(batch size) of the input's spread, which blurs sharp ones.
_NORMALISING_STEPS = 50
#: The running average of the weights forgets at least this share at each step.
_FORGETTING = 0.01
#: A smaller fall of the validation score does not extend the patience.
_TOLERANCE = 1e-4


@dataclass
class Descent:
    """The settings and the record shared by all phases of one fit."""

    learning_rate: float
    weight_decay: float
    batch_size: int | str
    max_iter: int
    patience: int
    verbose: int
    rng: np.random.Generator
    curves: dict[str, list[float]] = field(default_factory=dict)

    def minimise(
        self,
        phase: str,
        module: nn.Module,
        weight: Floats,
        row_losses: Callable[[Any, Ints], Tensor],
        validate: Callable[[Any], float],
        *,
        fine_tune: bool = False,
    ) -> None:
        """Leave ``module`` with the averaged weights of the epoch that validates best.

        ``row_losses(module, rows)`` gives the loss of each row of a batch. Fine-tuning takes
        smaller steps, and leaves the statistics of batch normalisation alone.
        """
        average = deepcopy(module).eval()
        pairs = [
            pair
            for pair in zip(
                average.state_dict().values(), module.state_dict().values(), strict=True
            )
            if pair[0].is_floating_point()
        ]
        optimiser = self._optimiser(module, self.learning_rate / (10 if fine_tune else 1))
        weights = torch.tensor(weight / weight.mean()).to(pairs[0][0])
        curve = self.curves[phase] = []
        best, stale, step = np.inf, 0, 0
        while len(curve) < self.max_iter and stale < self.patience:
            for rows in self._batches(len(weight)):
                step += 1
                normalising = step <= _NORMALISING_STEPS and len(rows) > 1 and not fine_tune
                if step <= _NORMALISING_STEPS + 1:
                    _set_normalisation(module, normalising, momentum=max(1 / step, 0.1))
                optimiser.zero_grad()
                (row_losses(module, rows) * weights[rows]).mean().backward()
                optimiser.step()
                for mean, latest in pairs:
                    mean.lerp_(latest, max(10 / (step + 9), _FORGETTING))
            score = validate(average)
            if not np.isfinite(score):
                raise ValueError(f"Training the {phase} diverged. Lower learning_rate_init.")
            curve.append(score)
            stale = 0 if score < best - _TOLERANCE else stale + 1
            if score < best:
                best, best_state = score, deepcopy(average.state_dict())
            self.say(f"{phase}, epoch {len(curve)}: {score:.4f}", level=2)
        self.say(f"{phase}: best validation score {best:.4f} in {len(curve)} epochs")
        module.zero_grad()
        module.eval().load_state_dict(best_state)

    def say(self, message: str, level: int = 1) -> None:
        if self.verbose >= level:
            print(f"[TwoStageMLPClassifier] {message}", flush=True)

    def _optimiser(self, module: nn.Module, rate: float) -> torch.optim.Optimizer:
        matrices = [p for p in module.parameters() if p.ndim > 1]
        vectors = [p for p in module.parameters() if p.ndim == 1]
        groups: list[dict[str, Any]] = [
            {"params": matrices},
            {"params": vectors, "weight_decay": 0.0},
        ]
        # Updating small tensors one by one takes a third of a step's time.
        fused = matrices[0].device.type in ("cpu", "cuda") and torch.__version__ >= "2.4"
        return torch.optim.AdamW(groups, lr=rate, weight_decay=self.weight_decay, fused=fused)

    def _batches(self, n_rows: int) -> list[Ints]:
        size = self.batch_size
        if isinstance(size, str):
            size = min(max(n_rows // 16, FEW_ROWS), 512)
        return np.array_split(self.rng.permutation(n_rows), -(-n_rows // size))


def _set_normalisation(module: nn.Module, from_batch: bool, momentum: float) -> None:
    for layer in module.modules():
        if isinstance(layer, nn.BatchNorm1d):
            layer.train(from_batch).momentum = momentum
