"""Convert format 2, in which an estimator held its policy in many attributes."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import numpy as np

from .._data.single_table import filled
from .._data.terms import Terms
from .._estimators.classifier_cv import TwoStageClassifierCV
from .._policy.acquisition import AcquisitionError
from .._policy.errors import MissingCostlyFeaturesError
from .._policy.graph import Graph
from .._policy.policy import Policy, policy_of
from .._policy.prices import PriceList
from .._rules.threshold import LARGEST
from .._state import MIGRATIONS
from .._typing import Ints, Table
from ..metrics._scorer import _RiskScorer
from .codec import TAG, build, decode, encode, stored
from .old_names import describe, install


class _Acquisition(SimpleNamespace):
    """An acquisition held no policy, so it is only a record of what was bought and answered."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        make_table = state.pop("_make_table")
        vars(self).update({"table": make_table()} | state)

    def __reduce__(self) -> tuple[Any, ...]:
        return SimpleNamespace, (), vars(self)


def _filled(layout: Any, given: Table, deliveries: list[tuple[Ints, Ints, Table]]) -> Table:
    """Make an acquisition's table. A delivery named its columns, and not its group."""
    schema = convert({"schema": layout})["schema"]
    places = [columns.tolist() for columns in schema.positions.values()]
    by_group = [
        (places.index(columns.tolist()), rows, cells) for rows, columns, cells in deliveries
    ]
    return filled(schema, given, by_group)


#: By old module, the tag of each class that has moved. The others are found where they were.
NAMES: dict[str, dict[str, Any]] = {
    "_data.costs": {"CostsByRow": "costs_by_row"},
    "_data.layout": {"Layout": "schema"},
    "_data.tables": {"_title": "column_titles"},
    "_engine.gain": {"GainModel": "gain_model", "GainRouter": "gain_router"},
    "_engine.graph": {"Graph": "graph"},
    "_engine.policy": {"Policy": "record"},
    "_estimators.quota": {"Cutoff": "cutoff"},
    "_estimators.recall": {"_plus": "added_costs"},
    "_estimators.rerouting": {"Rerouting": "record"},
    "_learners.additive": {"AdditiveScores": "additive_scores"},
    "_learners.agreement": {"Opinion": "opinion", "Panel": "panel"},
    "_learners.blend": {"ForestScorer": "forest_scorer", "AdditiveScorer": "additive_scorer"},
    "_learners.combination": {"Combination": "combination", "Spread": "spread"},
    "_learners.crossfit": {
        "ConstantScorer": "constant_scorer",
        "ClassifierScorer": "classifier_scorer",
    },
    "_learners.encoder": {
        "_DenseBlock": "dense_block",
        "_SparseBlock": "sparse_block",
        "Encoder": "encoder",
    },
    "_learners.features": {
        "Transformed": "transformed",
        "KernelFeatures": "kernel_features",
        "ScoreFeatures": "score_features",
    },
    "_learners.forest": {"Forest": "forest"},
    "_learners.jumps": {"Jumps": "change_points"},
    "_learners.kernel": {"Kernel": "kernel", "KernelMap": "kernel_map"},
    "_learners.levels": {
        "LevelEffects": "level_effects",
        "EncoderWithLevels": "encoder_with_levels",
    },
    "_learners.logistic": {"LogisticScorer": "logistic_scorer"},
    "_learners.objective": {"Linked": "linked"},
    "_learners.outputs": {
        "Answer": "answer",
        "_UnboundedReader": "unbounded_reader",
        "OutputReader": "output_reader",
    },
    "_learners.pool": {"Pool": "pool"},
    "_learners.prior": {
        "Prior": "prior",
        "_Linear": "linear_prior",
        "_OwnEstimators": "user_prior",
    },
    "_learners.regression": {
        "RegressorScorer": "regressor_scorer",
        "PooledNumbers": "pooled_numbers",
        "Damping": "damping",
        "UndampedScorer": "undamped_scorer",
    },
    "_learners.smooth": {
        "Warp": "warp",
        "AdditiveBasis": "additive_basis",
        "RidgeScorer": "ridge_scorer",
    },
    "_learners.stage": {"Stage": "stage", "PooledClasses": "pooled_classes"},
    "_learners.training_log": {"Guard": "overlap_guard"},
    "_learners.view": {"Neighbourhoods": "neighbourhoods"},
    "_learners.votes": {"Voter": "voter", "VotingStage": "voting_stage"},
    "_estimators.acquisition": {
        "Acquisition": _Acquisition,
        "AcquisitionError": AcquisitionError,
        "_filled": _filled,
    },
    "_estimators.missing": {"MissingCostlyFeaturesError": MissingCostlyFeaturesError},
    "_estimators.path": {"TwoStageClassifierCV": TwoStageClassifierCV},
    "_legacy": {"_mean_prediction": "mean_of_forests"},
    "metrics": {"_RiskScorer": _RiskScorer},
}
#: By tag, the new name of each field that has one, or None for a field that is gone.
_RENAMED: dict[str, dict[str, str | None]] = {
    "additive_scores": {"jumps": "change_points"},
    "cutoff": {"ticket": "tie_break"},
    "graph": {"must_buy": None},
    "spread": {"trust": "shrinkage"},
}
#: By tag, the fields that a named tuple or a partial function held by position.
_POSITIONS = {
    "added_costs": ("costs", "more"),
    "answer": ("columns", "cut"),
    "column_titles": ("name", "labels"),
    "mean_of_forests": ("forests",),
}
#: By tag, the fields that a model first stored in format 1 lacks.
_ADDED: dict[str, dict[str, Any]] = {
    "classifier_scorer": {"categories": None},
    "dense_block": {"wild": ()},
    "transformed": {"categories": None},
}
_CLASS_KNOTS = (0, 0.25, 0.5, 1, 1.5, 2, 3, 4, 6, 9)
#: By tag, the constants that prediction read then.
_CONSTANTS: dict[str, dict[str, Any]] = {
    "gain_router": {"softness": 0.02},
    "models": {"powers": (0, 0.5, 1)},
    "numbers": {"knots": (-3, -1.5, -0.75, 0, 0.75, 1.5, 3)},
    "surrogate_router": {"softness": 0.02},
}


@stored("record")
class _Record:
    """An object whose fields the migration hands out to others."""


def convert(state: dict[str, Any], more: Callable[[dict[str, Any]], Any] = dict) -> dict[str, Any]:
    """Return the state with today's objects in it. ``more`` first edits each tagged dict."""
    data, seen = encode(state, describe), set[int]()

    def edit(value: Any) -> None:
        if type(value) not in (dict, list, tuple) or id(value) in seen:
            return
        seen.add(id(value))
        for part in value.values() if type(value) is dict else value:
            edit(part)
        if type(value) is dict and TAG in value:
            more(value)
            _update(value)

    edit(data)
    return decode(data)


def _update(fields: dict[str, Any]) -> None:
    tag = fields[TAG]
    if tag in _POSITIONS and "items" in fields:
        fields.update(zip(_POSITIONS[tag], fields.pop("items"), strict=True))
    if tag == "column_titles":
        fields["labels"] = tuple(fields["labels"])
    for old, new in _RENAMED.get(tag, {}).items():
        if old in fields:
            value = fields.pop(old)
            fields.update({new: value} if new else {})
    fields.update(_CONSTANTS.get(tag, {}) | _ADDED.get(tag, {}) | fields)


def gather(state: dict[str, Any]) -> dict[str, Any]:
    """Move an estimator's private attributes into its policy, or into its rule."""
    if "_layout_" not in state:  # it is not fitted, or it is a quantizer
        return state
    private = [name for name in state if name[0] == "_" == name[-1]]
    old = {name.strip("_"): state.pop(name) for name in private}
    if "best_estimator_" in state:
        return state
    if "estimator_" not in state:
        return state | {"_policy_": _policy(state, old)}
    inner = policy_of(state["estimator_"])
    return state | {"_rule_": _recall(state, old, inner) if "label" in old else _budget(old, inner)}


def _task(state: Mapping[str, Any], old: Mapping[str, Any]) -> Any:
    if "models" in old:
        return build("models", **vars(old["task"]), names=old["models"])
    if "numbers" in old:
        return old["numbers"]
    costs, classes = state["cost_matrix_"], state["classes_"]
    task = {"classes": classes, "cost_matrix": costs, "knots": _CLASS_KNOTS}
    if not callable(costs):
        return build("classes", **task)
    task["cost_matrix"], unit = np.empty((0, len(classes), len(classes))), vars(costs).pop("unit")
    return build("classes_by_row", **task, mean_worst_error=unit, function=costs)


def _policy(state: dict[str, Any], old: Mapping[str, Any]) -> Policy:
    schema, trained = old["layout"], old["trained"]
    if "policy" in old:
        graph, stages, routers = old["policy"].graph, old["policy"].stages, old["policy"].routers
    else:
        graph, (stages, routers) = Graph.star(len(trained)), _own_stages(state, old)
    guards = {(graph.nodes[k], g): guard for (k, g), guard in old.get("guards", {}).items()}
    overlap = build("overlap_rule", trained=trained, guards=guards)
    terms = old.get("terms") or Terms.none(len(trained))
    return Policy(
        schema,
        _task(state, old),
        graph,
        stages,
        routers,
        PriceList(schema.options, old["cost"], terms),
        trained,
        one_purchase="terms" not in old,
        rules=(overlap,) if guards or not trained.all() else (),
        reads_arrays=old.get("takes_arrays", False),
    )


def _own_stages(state: dict[str, Any], old: Mapping[str, Any]) -> tuple[Any, Any]:
    """Return the stages and routers of a baseline or a network, which had no policy at all."""
    n_options = len(old["trained"])
    if "network" in old:
        from ..neural._serving import serving_parts  # PyTorch is optional

        return serving_parts(old["network"], old["encoders"], old["stages"], n_options)
    if "first" in old:
        first, rule = old["first"], {"mean_cost": old["mean_cost"], "seed": old["seed"]}
        router = build("confidence_router", threshold=state["threshold_"], softness=0.1, **rule)
    else:
        if "router" in old:
            coefs, router = {"coef": old["coef"], "router_coef": old["initial_coef"]}, old["router"]
        else:
            coefs = {"coef": old["coef"][:, :-1], "router_coef": old["coef"][:, -1:]}
            alpha = state.setdefault("expert_alpha_", 1.0)
            router = build("expert_router", expert_alpha=alpha, softness=0.1)
        first = build("joint_first_stage", features=old["features"], **coefs)
    return [first, old.get("second", first)][: 1 + n_options], {
        0: router
    } if "second" in old else {}


def _budget(old: Mapping[str, Any], inner: Policy) -> Any:
    cutoff = old["cutoff"]
    if not old.get("by_spend"):
        return build("share_budget", cutoff=cutoff)
    if abs(cutoff.priority) < LARGEST:  # it was a charge in log-odds, and is now one in money
        router: Any = inner.routers.get(0)
        softness = getattr(router, "router", router).softness if router else 1.0
        shift = np.log(softness * inner.task.unit)
        cutoff = replace(cutoff, priority=cutoff.priority + float(shift))
    return build("spend_budget", cutoff=cutoff, largest_bill=old["largest_bill"])


def _recall(state: Mapping[str, Any], old: Mapping[str, Any], inner: Policy) -> Any:
    routers, own = {}, old["rerouting"]
    for node, router in own.routers.items() if own else ():
        encoders = [own.encoders.get(group) for group in (-1, *inner.graph.nodes[node])]
        penalty = {"label": own.label, "extra": own.extra}
        routers[node] = build("miss_penalty_router", router=router, encoders=encoders, **penalty)
    task = _task(state, old)  # the wrapped model may have been fitted at raised stakes
    return build("min_recall", label=old["label"], cutoff=old["cutoff"], routers=routers, task=task)


install(NAMES)
MIGRATIONS[2] = lambda state: gather(convert(state))
