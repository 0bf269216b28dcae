"""The simple policies that a model is compared with. They use its own stages, if any."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from .._policy.prices import Prices
from .._training.evaluation import Evaluation, Outcome
from .._typing import Ints
from ._report import NEVER
from ._statistics import cascade_route


def fixed_policies(evaluation: Evaluation, paths: list[list[int]]) -> dict[str, Outcome]:
    """Return never buying and buying all of each path, or else each fixed model alone."""
    names = evaluation.policy.schema.options
    if evaluation.task.must_buy and not evaluation.is_complete:
        # Only a first call can be estimated.
        return {f"always {names[k]}": evaluation.along([k]) for k in evaluation.graph.edges[0]}
    if evaluation.task.must_buy:
        return {f"always {name}": _single_model(evaluation, k) for k, name in enumerate(names)}
    policies = {NEVER: evaluation.along([])}
    for path in paths:
        is_option = len(path) == 1 < len(names)
        policies["always buy" + f" {names[path[0]]}" * is_option] = evaluation.along(path)
    return policies


def _single_model(evaluation: Evaluation, model: int) -> Outcome:
    """Take one model's answers. Their losses are known even if the graph has no node for it."""
    decision = np.full(evaluation.n_rows, model)
    bought = decision[:, None] == np.arange(evaluation.graph.n_groups)
    trace = replace(evaluation.batch.start(), bought=bought)
    return Outcome(trace, decision, evaluation.cost(decision))


def cascade(
    evaluation: Evaluation, paths: list[list[int]], prices: Prices, clusters: Ints
) -> Outcome | None:
    """Return a confidence cascade along the best of the paths, if it has any choice to make."""
    start = int(evaluation.task.must_buy)
    if not (paths := [path for path in paths if len(path) > start]):
        return None
    ways, chains = [paths[0][:start]], []
    for path in paths:
        chains.append([0, *range(len(ways), len(ways) + len(path) - start)])
        ways += [path[: k + 1] for k in range(start, len(path))]
    stops = list(map(evaluation.along, ways))
    uncertainty = np.column_stack([evaluation.uncertainty(stop) for stop in stops])
    loss = np.column_stack([stop.loss(prices) for stop in stops])
    choice = cascade_route(uncertainty, loss, evaluation.weight, chains, clusters)
    return (
        pick(evaluation, stops, choice)
        if evaluation.is_complete
        else evaluation.choose(ways, choice)
    )


def by_route(evaluation: Evaluation) -> list[Outcome]:
    """Return a two-stage model's first stage and then each option, as ``route`` numbers them."""
    return [
        evaluation.along([]),
        *(evaluation.along([group]) for group in range(evaluation.graph.n_groups)),
    ]


def pick(evaluation: Evaluation, outcomes: Sequence[Outcome], choice: Ints) -> Outcome:
    """Treat each row as the policy of its ``choice`` does."""
    rows, traces = np.arange(len(choice)), [outcome.trace for outcome in outcomes]
    fields: dict[str, Any] = {
        name: np.stack([getattr(trace, name) for trace in traces])[choice, rows]
        for name in ("node", "output", "bought", "lacking")
    }
    return evaluation.judge(replace(evaluation.batch.start(), **fields))
