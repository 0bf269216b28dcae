"""Every estimator's ``fit`` ends here."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeAlias, runtime_checkable

import numpy as np

from .._data.header import listing
from .._data.tables import has_any_value
from .._data.training_data import TrainingData
from .._data.warn import warn_caller
from .._policy.detour import Detour
from .._policy.graph import Graph
from .._policy.overlap import Overlap
from .._policy.policy import Policy, Router, Rule, Stage
from .._policy.prices import PriceList, Prices
from .._typing import Floats
from .log_comparison import Replay, replay_in_sample, warn_if_worse_than_log


@dataclass(frozen=True)
class Trained:
    """What a method of training has learned."""

    graph: Graph
    stages: Sequence[Stage]
    routers: Mapping[int, Router]
    #: Fitted attributes that the estimator should show, by name.
    attributes: Mapping[str, Any] = field(default_factory=dict)
    reads_arrays: bool = False
    detour: Detour | None = None
    #: Whether to add the rule that bars the purchases for which a log has no overlap.
    guarded: bool = True
    #: What the policy made of held-out rows, if it was cross-fitted.
    replay: Replay | None = None


#: A method of training. It keeps the work that does not depend on the prices, for the next call.
Trainer: TypeAlias = Callable[[Prices], Trained]


def already(trained: Trained) -> Trainer:
    """Return the trainer of a method that has done all its work."""
    return lambda prices: trained


@runtime_checkable
class PathTrainer(Protocol):
    """A trainer that can save work if it knows all the prices in advance."""

    def along_path(self, costs: Sequence[Floats]) -> list[Trainer]:
        """Return a trainer for each table of costs, which are in the task's unit."""


def fit_policy(
    data: TrainingData, train: Trainer, price_list: PriceList, *, one_purchase: bool
) -> tuple[Policy, Mapping[str, Any]]:
    """Return the policy for these prices, and the fitted attributes of its training."""
    prices = price_list.steering(data.cheap, data.task.must_buy)
    _warn_if_out_of_reach(prices, data)
    trained = train(prices)
    if data.log:
        parts = trained.graph, trained.stages, trained.routers
        if replay := trained.replay or replay_in_sample(data, *parts, prices):
            warn_if_worse_than_log(data, replay, prices)
    empty = [~has_any_value(inputs.blocks[1]) for inputs in data.inputs[1:]]
    policy = Policy(
        data.schema,
        data.task.take(np.arange(0)),
        trained.graph,
        trained.stages,
        trained.routers,
        price_list,
        data.trained,
        one_purchase,
        rules=_overlap(data, trained.graph) if trained.guarded else (),
        empty_shares=np.array([np.average(rows, weights=data.weight) for rows in empty]),
        reads_arrays=trained.reads_arrays,
        detour=trained.detour,
    )
    return policy, trained.attributes


def _overlap(data: TrainingData, graph: Graph) -> tuple[Rule, ...]:
    """Keep the policy from the purchases for which the log has no overlap, if there are any."""
    guards = {
        (node, group): guard
        for node, edges in zip(graph.nodes, graph.edges, strict=True)
        for group, later in edges.items()
        if data.log and (guard := data.log.guard(node, graph.nodes[later]))
    }
    return (Overlap(data.trained, guards),) if guards or not data.trained.all() else ()


def _warn_if_out_of_reach(prices: Prices, data: TrainingData) -> None:
    """Speak up if the cap or a fee rules purchases out, as when it is in the wrong unit."""
    groups, names = range(len(data.schema.groups)), data.schema.groups
    if groups and np.isinf(prices.ahead((), groups)).all():
        warn_caller(
            f"max_spend={prices.cap:g} is below the price of every group, fees included, so "
            "nothing is ever bought. Give it in the units of the prices."
        )
    worst = data.task.unit * np.max(data.task.ceiling)
    for covered, fee in () if data.task.must_buy else prices.fees:  # a router must pay some fee
        if fee.min() >= worst:
            warn_caller(
                f"The fee of {fee.min():g} in shared_costs is at least the cost of the worst error "
                f"({worst:g}), so {listing([names[g] for g in covered])} can never pay. Give it in "
                "the units of c."
            )
