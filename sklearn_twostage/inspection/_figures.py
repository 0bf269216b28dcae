"""The one place where a policy's rows turn into figures and intervals."""

import numpy as np
from sklearn.utils import Bunch

from .._engine.prices import Prices
from .._typing import Bools, Floats, Ints
from ..metrics._interval import mean_interval
from ..metrics._trial import Outcome, Trial, has_classes


def figures(
    trial: Trial,
    prices: Prices,
    rows: Ints,
    confidence: float,
    *,
    policy: Outcome,
    model: Outcome,
    never: Outcome | None,
) -> Bunch:
    """Summarise a policy on some rows, beside the model's own and never buying, if one can."""
    weight = trial.weight[rows]

    def mean(values: np.ndarray) -> float:
        return float(np.average(values[rows], weights=weight))

    def interval(name: str, values: Floats) -> dict[str, float]:
        names = (name, f"{name}_low", f"{name}_high")
        return dict(zip(names, mean_interval(values[rows], weight, confidence), strict=True))

    def share(hits: Bools, among: Bools) -> float:
        return mean(hits & among) / mean(among) if among[rows].any() else np.nan

    errors, counts, by_class = {}, {}, {}
    if never is not None and has_classes(trial.task):
        wrong, wrong_at_first = policy.decision != trial.truth, never.decision != trial.truth
        errors = {"error": mean(wrong)}
        counts = {
            "errors_fixed": int((wrong_at_first & ~wrong)[rows].sum()),
            "errors_introduced": int((wrong & ~wrong_at_first)[rows].sum()),
        }
        classes = list(enumerate(trial.task.classes.tolist()))
        by_class = {
            "recall": {label: share(~wrong, trial.truth == k) for k, label in classes},
            "precision": {label: share(~wrong, policy.decision == k) for k, label in classes},
        }
    loss, bought = policy.loss(prices), mean(policy.buys)
    saved = np.nan if never is None else mean(never.error_cost - policy.error_cost)
    return Bunch(
        n_rows=len(rows),
        **errors,
        error_cost=mean(policy.error_cost),
        share_bought=bought,
        spend=mean(policy.spend(prices)),
        **interval("risk", loss),
        **interval("excess", loss - model.loss(prices)),
        **counts,
        break_even_price=saved / bought if bought else np.nan,
        **by_class,
    )
