"""Trained networks as the stages and the router of a policy."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .._data.tables import StageInputs
from .._policy.step import Saving
from .._stages.encoder import Encoder
from .._stages.view import View
from .._storage.codec import stored
from .._tasks.base import Task
from .._typing import Floats
from ._networks import SHARPNESS, TwoStageNetwork, evaluate, to_array


@stored("network_stage")
@dataclass(frozen=True)
class NetworkStage:
    encoder: Encoder
    network: TwoStageNetwork
    number: int

    @property
    def estimator(self) -> Any:
        return self.network.stages[self.number]

    def __call__(self, inputs: StageInputs) -> View:
        columns = self.encoder.transform(inputs)
        return View(to_array(evaluate(self.estimator, columns)), columns)

    def hinge_scores(self, inputs: StageInputs) -> Floats:
        return to_array(self.network.hinge_scores(self.network.tensor(self(inputs).output)))


@stored("network_router")
@dataclass(frozen=True)
class NetworkRouter:
    network: TwoStageNetwork
    options: list[int]  # those that have a network
    softness: float = 1 / SHARPNESS  # in worst errors

    def __call__(self, view: View, task: Task, price: Floats) -> Saving:
        arrays = view.columns, view.output, task.in_units(price[:, self.options])
        log_odds = np.full(price.shape, -np.inf)
        log_odds[:, self.options] = to_array(
            self.network.advantage(*map(self.network.tensor, arrays))
        )
        return Saving.net_only(self.softness * log_odds, self.softness)


def serving_parts(
    network: TwoStageNetwork, encoders: list[Encoder], numbers: list[int], n_options: int
) -> tuple[list[NetworkStage], dict[int, NetworkRouter]]:
    """``numbers`` lists the stages that have a network. No row reaches the others."""
    own = {n: NetworkStage(encoders[k], network, k) for k, n in enumerate(numbers)}
    routers = {0: NetworkRouter(network, [n - 1 for n in numbers[1:]])} if numbers[1:] else {}
    return [own.get(n, own[0]) for n in range(n_options + 1)], routers
