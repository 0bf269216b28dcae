"""The one place where a policy's rows turn into figures and intervals."""

from typing import Any

import numpy as np
from sklearn.utils import Bunch

from .._typing import Floats, Ints
from ..metrics._interval import Draws
from ..metrics._row_costs import Interval, RowCosts
from ._report import MODEL, NEVER


def figures(
    policies: dict[str, RowCosts],
    rows: Ints,
    draws: Draws,
    truth: np.ndarray,
    classes: Any,
    *,
    confidence: float,
    is_estimate: bool,
) -> dict[str, Bunch]:
    """Summarise each policy on some rows, beside the model's own and never buying, if one can."""
    policies = {name: policy.take(rows) for name, policy in policies.items()}
    draws, never, found = draws.take(rows), policies.get(NEVER), {}
    weight = draws.weight
    is_class = None if classes is None else truth[rows, None] == np.arange(len(classes))
    for name, policy in policies.items():
        error_cost, spend = policy.means(weight)
        bought = float(np.average(policy.buys, weights=weight))
        saved = np.nan if never is None else never.means(weight)[0] - error_cost
        error, counts, by_class = {}, {}, {}
        if never is not None and is_class is not None:
            wrong, at_first = (1 - (p.chosen * is_class).sum(axis=1) for p in (policy, never))
            error = {"error": float(np.clip(np.average(wrong, weights=weight), 0, 1))}
            counts = {
                "errors_fixed": int(np.clip(round(at_first @ (1 - wrong)), 0, at_first.sum())),
                "errors_introduced": max(round(wrong @ (1 - at_first)), 0),
            }
            by_class = _by_class(policy, is_class, classes.tolist(), draws, confidence)
        found[name] = Bunch(
            n_rows=len(rows),
            **error,
            error_cost=error_cost,
            share_bought=bought,
            spend=spend,
            **named("risk", policy.risk(draws, confidence)),
            **named("excess", policy.excess_over(policies[MODEL], draws, confidence)),
            **({"uncovered": policy.share_uncovered(weight)} if is_estimate else {}),
            **counts,
            break_even_price=saved / bought if bought else np.nan,
            **by_class,
        )
    return found


def named(name: str, interval: Interval) -> dict[str, float]:
    return dict(zip([name, f"{name}_low", f"{name}_high"], interval, strict=True))


def _by_class(
    policy: RowCosts, is_class: np.ndarray, labels: list[Any], draws: Draws, confidence: float
) -> dict[str, dict[Any, float]]:
    assert policy.chosen is not None
    weight, found = draws.weight, dict[str, dict[Any, float]]()

    def share(hits: Floats, among: Floats, doubtful: Floats) -> Interval:
        """The rows that a log can't judge, of those in ``doubtful``, may go either way."""
        value, low, high = draws.interval(hits, (0, 1), confidence, among)
        if np.isnan(value):
            return value, low, high
        slack = policy.share_uncovered(doubtful) * doubtful.sum() / (weight @ among)
        return value, float(np.maximum(low - slack, 0)), float(np.minimum(high + slack, 1))

    for label, cases, chosen in zip(labels, is_class.T, policy.chosen.T, strict=True):
        own = named("recall", share(chosen * cases, cases, weight * cases))
        own |= named("precision", share(chosen * cases, chosen, weight))
        for name, value in (own | {"cases": int(cases.sum())}).items():
            found.setdefault(name, {})[label] = value
    return found
