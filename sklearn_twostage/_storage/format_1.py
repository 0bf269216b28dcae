"""Convert format 1, which is format 2 with other paths, and with a few classes of its own."""

from collections.abc import Callable
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np

from .._estimators.budget import BudgetedDeferral
from .._estimators.classifier import TwoStageClassifier
from .._estimators.classifier_cv import TwoStageClassifierCV
from .._hinge.head import hinge_stages
from .._policy.graph import Graph
from .._state import MIGRATIONS
from .._typing import Floats
from .codec import TAG, stored
from .format_2 import NAMES as FORMAT_2
from .format_2 import convert, gather
from .old_names import install

#: By old module, each class's tag.
_NAMES: dict[str, dict[str, Any]] = {
    "_budget.estimator": {"BudgetedDeferral": BudgetedDeferral},
    "_budget.quota": {"Cutoff": "cutoff"},
    "_classifier": {"TwoStageClassifier": TwoStageClassifier},
    "_input.columns": {"Column": "column", "ColumnReader": "column_reader"},
    "_input.header": {"Header": "header"},
    "_input.layout": {"Layout": "schema"},
    "_input.tables": {"_title": "column_titles"},
    "_path": {"TwoStageClassifierCV": TwoStageClassifierCV},
    "_predictor": FORMAT_2["_estimators.missing"],
    "_routers.gain": {"GainModel": "gain_model", "GainRouter": "gain_router"},
    "_routers.surrogate": {"SurrogateRouter": "surrogate_router"},
    "_routers.view": {"Neighbourhoods": "neighbourhoods"},
    "_stages.blend": {"AdditiveScorer": "additive_scorer"},
    "_stages.head": {"Head": "head", "Link": "link"},
    "_training.policy": {"Policy": "record"},
    **{
        f"_stages.{name}": FORMAT_2[f"_learners.{name}"]
        for name in ("crossfit", "encoder", "features", "kernel", "pool", "smooth")
    },
}


@stored("additive_scorer")
@dataclass(frozen=True)
class _AdditiveScorer:
    """An additive model that holds a ``LogisticRegression``."""

    basis: Callable[[Floats], Floats]
    logistic: Callable[[Floats], Floats]

    def __call__(self, columns: Floats) -> Floats:
        return self.logistic(self.basis(columns))


@stored("mean_of_forests")
@dataclass(frozen=True)
class _MeanOfForests:
    """scikit-learn's forests are kept as they are, since a budget's ties hang on every bit."""

    forests: list[Any]

    def __call__(self, table: Floats) -> Floats:
        return np.mean([forest.predict(table) for forest in self.forests], axis=0)[:, None]


def _update(fields: dict[str, Any]) -> None:
    if fields[TAG] == "gain_model":
        forests = fields.pop("forests")
        fields["forest"] = {TAG: "mean_of_forests", "forests": forests} if forests else None


def _migrate(state: dict[str, Any]) -> dict[str, Any]:
    state = convert(state, _update)
    if old := state.get("_policy_"):
        stages = hinge_stages(old.feature_maps, old.heads, old.initial_head)
        graph, routers = Graph.star(len(stages) - 1), {0: old.router} if old.router else {}
        state["_policy_"] = SimpleNamespace(graph=graph, stages=stages, routers=routers)
    return gather(state)


install(_NAMES)
MIGRATIONS[1] = _migrate
