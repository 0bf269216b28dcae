"""The simple policies that a model is compared with. They all use the model's own stages."""

from collections.abc import Sequence

import numpy as np

from .._engine.loop import Trace
from .._engine.prices import Prices
from ..metrics._trial import Outcome, Trial
from ._report import CASCADE, NEVER
from ._statistics import cascade_route


def reference_policies(trial: Trial, paths: list[list[int]], prices: Prices) -> dict[str, Outcome]:
    """Return never buying, buying all of each path, and a confidence cascade along the best."""
    stops, chains, policies = [trial.along([])], [], {}
    policies[NEVER] = stops[0]
    for path in paths:
        chains.append([0, *range(len(stops), len(stops) + len(path))])
        stops += [trial.along(path[: k + 1]) for k in range(len(path))]
        is_option = len(path) == 1 < trial.graph.n_groups
        policies["always buy" + f" {trial.model.options_[path[0]]}" * is_option] = stops[-1]
    if paths:
        doubt = np.column_stack([trial.doubt(stop) for stop in stops])
        loss = np.column_stack([stop.loss(prices) for stop in stops])
        policies[CASCADE] = pick(trial, stops, cascade_route(doubt, loss, trial.weight, chains))
    return policies


def pick(trial: Trial, outcomes: Sequence[Outcome], choice: np.ndarray) -> Outcome:
    """Treat each row as the policy of its ``choice`` does."""
    fields = zip(*(vars(outcome.trace).values() for outcome in outcomes), strict=True)
    return trial.judge(Trace(*(np.stack(f)[choice, np.arange(len(choice))] for f in fields)))
