"""Two stages without hinge heads, whose hinge scores follow from their probabilities."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from .._data.folds import Folds, without_unseen_classes
from .._data.tables import StageInputs
from .._data.training_data import TrainingData
from .._policy.prices import Prices
from .._stages.encoder import stays_sparse
from .._stages.stage import FEW_ROWS
from .._tasks.base import Task
from .._training.fit import Trained, Trainer
from .._training.stage_learner import StageLearner
from .._training.trainers import OptionTrainer
from .._typing import Floats
from .head import HingeStage


def stage_kinds(templates: tuple[Any, Any], data: TrainingData, folds: Folds) -> list[str | None]:
    """Tell what each stage is under ``kernel="auto"``; None if no row bought its columns.

    A ``"blend"`` and a ``"classifier"`` give probabilities. A ``"head"`` needs a hinge head.
    """
    tested = np.zeros(len(data.y), dtype=bool)
    tested[np.concatenate([test for _, test in without_unseen_classes(folds, data.y)])] = True

    def kind(stage: int, rows: np.ndarray) -> str:
        if (template := templates[bool(stage)]) is not None:
            return "classifier" if is_classifier(template) else "head"
        is_wide = any(stays_sparse(block, False) for block in data.inputs[stage].blocks)
        return "head" if is_wide or rows.sum() < FEW_ROWS or not tested[rows].any() else "blend"

    return [kind(stage, rows) if rows.any() else None for stage, rows in enumerate(data.bought.T)]


def closed_form_trainer(learner: StageLearner, kinds: list[str | None]) -> Trainer:
    """Train as any choice among options is trained, and report as the hinge trainers do."""
    options = OptionTrainer(learner)

    def train(prices: Prices) -> Trained:
        attributes = {
            "kernel_": kinds,
            "alpha_": np.zeros(len(kinds)),
            "solver_": ["closed form"] * len(kinds),
            "router_": "gain",
            "objective_history_": np.array([options.risk(prices)]),
            "n_rounds_": 0,
            "n_iter_": 1,
        }
        return replace(options(prices), attributes=attributes)

    return train


def hinge_scores(task: Task, stage: Any, inputs: StageInputs) -> Floats:
    """Return a head's scores, or those that minimise the hinge loss under a stage's belief."""
    if isinstance(stage, HingeStage):
        return stage.scores(inputs)
    best = task.on(inputs.blocks[0]).decide(stage(inputs).output)
    return np.where(best[:, None] == np.arange(task.n_outputs), 1, -1 / (task.n_outputs - 1))
