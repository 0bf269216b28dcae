"""The simple policies that a model is compared with. They use its own stages, if any."""

from collections.abc import Sequence

import numpy as np

from .._engine.loop import Trace
from .._engine.prices import Prices
from .._typing import Ints
from ..metrics._trial import Outcome, Trial
from ._report import NEVER
from ._statistics import cascade_route


def fixed_policies(trial: Trial, paths: list[list[int]]) -> dict[str, Outcome]:
    """Return never buying and buying all of each path, or else each fixed model alone."""
    names = trial.model.options_
    if trial.graph.must_buy and not trial.is_complete:  # only a first call can be estimated
        return {f"always {names[k]}": trial.along([k]) for k in trial.graph.edges[0]}
    if trial.graph.must_buy:
        return {f"always {name}": _single_model(trial, k) for k, name in enumerate(names)}
    policies = {NEVER: trial.along([])}
    for path in paths:
        is_option = len(path) == 1 < len(names)
        policies["always buy" + f" {names[path[0]]}" * is_option] = trial.along(path)
    return policies


def _single_model(trial: Trial, model: int) -> Outcome:
    """Take one model's answers. Their losses are known even if the graph has no node for it."""
    decision = np.full(trial.shelf.n_rows, model)
    bought = decision[:, None] == np.arange(trial.graph.n_groups)
    nowhere = np.full_like(decision, -1)
    trace = Trace(nowhere, np.empty((len(decision), 0)), bought, nowhere)
    return Outcome(trace, decision, trial.cost(decision))


def cascade(trial: Trial, paths: list[list[int]], prices: Prices) -> Outcome | None:
    """Return a confidence cascade along the best of the paths, if it has any choice to make."""
    start = int(trial.graph.must_buy)
    if not (paths := [path for path in paths if len(path) > start]):
        return None
    ways, chains = [paths[0][:start]], []
    for path in paths:
        chains.append([0, *range(len(ways), len(ways) + len(path) - start)])
        ways += [path[: k + 1] for k in range(start, len(path))]
    stops = list(map(trial.along, ways))
    doubt = np.column_stack([trial.doubt(stop) for stop in stops])
    loss = np.column_stack([stop.loss(prices) for stop in stops])
    choice = cascade_route(doubt, loss, trial.weight, chains)
    return pick(trial, stops, choice) if trial.is_complete else trial.choose(ways, choice)


def by_route(trial: Trial) -> list[Outcome]:
    """Return a two-stage model's first stage and then each option, as ``route`` numbers them."""
    return [trial.along([]), *(trial.along([group]) for group in range(trial.graph.n_groups))]


def pick(trial: Trial, outcomes: Sequence[Outcome], choice: Ints) -> Outcome:
    """Treat each row as the policy of its ``choice`` does."""
    fields = zip(*(vars(outcome.trace).values() for outcome in outcomes), strict=True)
    return trial.judge(Trace(*(np.stack(f)[choice, np.arange(len(choice))] for f in fields)))
