"""What every stage of a fitted model would do on labelled rows."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._data.checks import read_labels, read_weights
from .._data.costs import read_costs
from .._data.tables import as_table, has_any_value, is_pandas, take_columns
from .._data.warn import warn_caller
from .._estimators.buyer import MissingCostlyFeaturesError
from .._estimators.unwrap import cheap_columns, own_price, unwrap
from .._typing import Bools, Cost, Floats, Ints, Table


@dataclass(frozen=True)
class Outcomes:
    """Arrays of shape (n, L + 1) have a column for the first stage and one for each option."""

    model: Any
    table: Table  # as the model receives it
    weight: Floats
    route: Ints
    labels: np.ndarray
    prediction: np.ndarray  # (n, L + 1)
    wrong: Bools  # (n, L + 1)
    error_cost: Floats  # (n, L + 1)
    doubt: Floats  # the first stage's expected regret: 1 - confidence without a cost matrix

    def spend(self, price: Cost | None) -> Floats:
        """Return what each stage costs for each row, with shape (n, L + 1)."""
        price = own_price(self.model) if price is None else price
        cheap = cheap_columns(self.model, self.table)
        prices = read_costs(price, cheap, self.model.options_, "price")
        return np.column_stack([np.zeros(len(prices)), prices])

    def risk(self, route: Ints, price: Cost) -> float:
        loss = along(self.error_cost + self.spend(price), route)
        return float(np.average(loss, weights=self.weight))


def along(by_stage: np.ndarray, route: Ints) -> np.ndarray:
    """Pick each row's entry for the stage that it is routed to."""
    return by_stage[np.arange(len(route)), route]


def evaluate_stages(estimator: Any, X: Table, y: Any, Z: Any, sample_weight: Any) -> Outcomes:
    """Run all stages on all rows."""
    unwrapped = unwrap(estimator)
    model, table = unwrapped.model, unwrapped.transform(X)
    if not model.options_:
        raise ValueError(
            "estimator was fitted without costly features, so there is no purchase to judge. "
            "Refit it with Z or costly_features."
        )
    route = model.route(table)
    rows = X if is_pandas(X) else as_table(table, "X")
    labels, weight = read_labels(y, rows), read_weights(sample_weight, rows)
    truth, task = model._truth(y, rows), model._task(cheap_columns(model, table))
    proba = [model.stage_proba(table)] + [
        _costly_stage_proba(model, table, Z, stage) for stage in range(1, len(model.options_) + 1)
    ]
    logits = np.log(np.maximum(proba, np.finfo(float).tiny))
    decisions = [task.decide(output) for output in logits]
    decision = np.column_stack(decisions)
    return Outcomes(
        model=model,
        table=table,
        weight=weight,
        route=route,
        labels=labels,
        prediction=model.classes_[decision],
        wrong=decision != truth[:, None],
        error_cost=np.column_stack([task.cost(truth, own) for own in decisions]),
        doubt=task.doubt(logits[0]).loss.round(12),  # equal rows tie despite rounding
    )


def _costly_stage_proba(model: Any, table: Table, Z: Any, stage: int) -> Floats:
    """Return a costly stage's probabilities, and speak up if some rows lack its features."""
    option = model.options_[stage - 1]
    source = Z.get(option) if isinstance(Z, Mapping) else Z
    whole = as_table(table, "X")
    n_rows = whole.shape[0]
    if Z is None and model.costly_features_ and whole.shape[1] == model.n_features_in_:
        source = take_columns(whole, model.costly_features_[option])
    elif callable(source):
        source = source(np.arange(n_rows))
        answer = {option: lambda rows: source}
        Z = {**Z, **answer} if isinstance(Z, Mapping) else answer[option]
    n_bought = 0
    if source is not None:
        n_bought = has_any_value(as_table(source, "Z", allow_1d=True, allow_empty=True)).sum()
    if n_bought >= n_rows:
        return model.stage_proba(table, Z, option=stage)

    problem = (
        f"Judging a purchase needs the costly features of every row, deferred or not, but "
        f"{n_rows - n_bought} of {n_rows} rows lack those of option {option!r}."
    )
    remedy = "Pass held-out rows for which everything was bought."
    if n_bought == 0 or as_table(source, "Z", allow_1d=True).shape[0] != n_rows:
        raise ValueError(f"{problem} {remedy}")
    try:
        proba = model.stage_proba(table, Z, option=stage)
    except MissingCostlyFeaturesError:
        raise ValueError(f"{problem} {remedy}") from None
    warn_caller(
        f"{problem} They count as purchases that never came: charged, and answered by the first "
        "stage."
    )
    return proba
