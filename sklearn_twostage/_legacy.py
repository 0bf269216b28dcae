"""Where stored models find their old names, and how their state becomes today's."""

import sys
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from ._engine import gain
from ._engine.gain import GainRouter  # noqa: F401
from ._hinge.head import hinge_policy

#: The modules that format 1 names, and where their contents are now. Never reuse an old path.
_MOVED = {
    "_budget": "_estimators",
    "_budget.estimator": "_estimators.budget",
    "_budget.quota": "_estimators.quota",
    "_classifier": "_estimators.classifier",
    "_input": "_data",
    **{f"_input.{name}": f"_data.{name}" for name in ("columns", "header", "layout", "tables")},
    "_path": "_estimators.path",
    "_predictor": "_estimators.buyer",
    "_routers": "_engine",
    "_routers.gain": "_legacy",
    "_routers.surrogate": "_hinge.router",
    "_routers.view": "_learners.view",
    "_stages": "_learners",
    **{
        f"_stages.{name}": f"_learners.{name}"
        for name in ("blend", "crossfit", "encoder", "features", "kernel", "pool", "smooth")
    },
    "_stages.head": "_hinge.head",
    "_training": "_hinge",
    "_training.policy": "_legacy",
}


class Policy:
    """Format 1's hinge stages and router, which turn into the engine's policy as they load."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        del state["regret"]
        _become(self, hinge_policy(**state))


class GainModel:
    """Format 1's gain. It keeps scikit-learn's forests, since a budget's ties hang on every bit."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        forests = state.pop("forests")
        forest = partial(_mean_prediction, forests) if forests else None
        _become(self, gain.GainModel(forest=forest, **state))


def _mean_prediction(forests: list[Any], table: np.ndarray) -> np.ndarray:
    return np.mean([forest.predict(table) for forest in forests], axis=0)[:, None]


def _become(old: Any, new: Any) -> None:
    vars(old).update(vars(new))
    old.__class__ = type(new)


for _old, _new in _MOVED.items():
    sys.modules[f"{__package__}.{_old}"] = import_module(f".{_new}", __package__)
