"""The one place where a policy's rows turn into figures and intervals."""

import numpy as np
from sklearn.utils import Bunch

from .._engine.prices import Prices
from .._typing import Floats, Ints
from ..metrics._interval import mean_interval
from ..metrics._log import LogTrial
from ..metrics._trial import Outcome, has_classes


def figures(
    trial: LogTrial,
    prices: Prices,
    rows: Ints,
    confidence: float,
    *,
    policy: Outcome,
    model: Outcome,
    never: Outcome | None,
) -> Bunch:
    """Summarise a policy on some rows, beside the model's own and never buying, if one can."""
    weight, counted = trial.weight[rows], np.zeros(len(trial.weight))
    counted[rows] = weight

    def mean(values: np.ndarray) -> float:
        return float(np.average(values[rows], weights=weight))

    def interval(name: str, values: Floats, slack: Floats) -> dict[str, float]:
        centre, low, high = mean_interval(
            values[rows], weight, confidence, skewed=not trial.is_complete
        )
        down, up = slack.tolist()
        return {name: centre, f"{name}_low": low + down, f"{name}_high": high + up}

    def share(hits: Floats, among: Floats) -> float:
        return min(max(mean(hits) / mean(among), 0.0), 1.0) if mean(among) > 0 else np.nan

    errors, counts, by_class = {}, {}, {}
    if never is not None and has_classes(trial.task):
        chosen = policy.chosen(len(trial.task.classes))
        truth = trial.truth[:, None] == np.arange(chosen.shape[1])
        wrong, wrong_at_first = 1 - (chosen * truth).sum(axis=1), never.decision != trial.truth
        errors = {"error": mean(wrong)}
        counts = {
            "errors_fixed": max(round((wrong_at_first * (1 - wrong))[rows].sum()), 0),
            "errors_introduced": max(round((wrong * ~wrong_at_first)[rows].sum()), 0),
        }
        classes = list(enumerate(trial.task.classes.tolist()))
        hits = chosen * truth
        by_class = {
            "recall": {label: share(hits[:, k], truth[:, k]) for k, label in classes},
            "precision": {label: share(hits[:, k], chosen[:, k]) for k, label in classes},
        }
    loss, bought = policy.loss(prices), mean(policy.buys)
    saved = np.nan if never is None else mean(never.error_cost - policy.error_cost)
    slack = policy.slack(counted)
    gap = (slack - model.slack(counted)[::-1]) * (policy is not model)
    return Bunch(
        n_rows=len(rows),
        **errors,
        error_cost=mean(policy.error_cost),
        share_bought=bought,
        spend=mean(policy.spend(prices)),
        **interval("risk", loss, slack),
        **interval("excess", loss - model.loss(prices), gap),
        **({} if trial.is_complete else {"uncovered": policy.share_uncovered(counted)}),
        **counts,
        break_even_price=saved / bought if bought else np.nan,
        **by_class,
    )
