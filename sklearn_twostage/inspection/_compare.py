"""Compare a two-stage model with simpler purchasing policies on held-out rows."""

from typing import Any

import numpy as np
from sklearn.utils import Bunch

from .._data.cells import is_missing
from .._data.checks import check_aligned, check_number
from .._data.header import listing
from .._data.tables import as_array, column_labels, is_frame, is_pandas
from .._typing import Cost, Floats, Ints, Table
from ._outcomes import Outcomes, along, evaluate_stages
from ._report import CASCADE, MODEL, NEVER, PolicyReport, always_buy_names
from ._statistics import cascade_route, mean_interval


def compare_policies(
    estimator: Any,
    X: Table,
    y: Any,
    *,
    Z: Any = None,
    price: Cost | None = None,
    groups: Any = None,
    sample_weight: Any = None,
    confidence: float = 0.95,
) -> PolicyReport:
    """Compare a model with never buying, always buying and a confidence cascade.

    All policies use the model's own stages and differ only in which rows they buy for. The
    cascade buys where the first stage is least sure. Its threshold, and its option if there
    are several, is cross-fitted: each fifth of the rows is routed by the threshold that is
    best on the other four.

    Parameters
    ----------
    estimator : estimator
        A fitted two-stage model, or a pipeline or fitted search that ends in one.
    X : {frame, array-like, sparse matrix} of shape (n_samples, n_features)
        Rows that the model has not seen, as ``estimator.predict`` takes them.
    y : array-like of shape (n_samples,)
        True classes.
    Z : {frame, array-like, sparse matrix}, callable or dict, default=None
        The costly columns of all rows, unless X holds them.
    price : float, callable or dict, default=None
        What a purchase is charged. By default the model's ``price``, or else its ``c``.
        It does not change which rows the model defers.
    groups : str or array-like of shape (n_samples,), default=None
        The name of a column of X, or one value a row, by which to break down the figures.
        Missing values form the group None.
    sample_weight : array-like of shape (n_samples,), default=None
        How much each row matters. Only their ratios count: the intervals take every row as
        one independent draw.
    confidence : float, default=0.95
        The level of the intervals. They are Student's, on the rows' costs or their paired
        differences, and are too narrow if only a handful of rows decide the result.

    Returns
    -------
    report : PolicyReport
        It prints as a table, and converts to frames.

    Examples
    --------
    >>> from sklearn_twostage import TwoStageClassifier
    >>> from sklearn_twostage.inspection import compare_policies
    >>> from sklearn_twostage.oracles import SlantedSigmoidTask
    >>> X, Z, y = SlantedSigmoidTask(2).sample(400, random_state=0)
    >>> model = TwoStageClassifier(random_state=0).fit(X[:200], Z[:200], y[:200])
    >>> report = compare_policies(model, X[200:], y[200:], Z=Z[200:])
    >>> list(report.policies)
    ['never buy', 'always buy', 'confidence cascade', 'model']
    """
    check_number(confidence, "confidence", above=0, below=1)
    outcomes = evaluate_stages(estimator, X, y, Z, sample_weight)
    spend, options = outcomes.spend(price), outcomes.model.options_
    routes = {NEVER: np.zeros_like(outcomes.route)}
    for stage, name in enumerate(always_buy_names(options), start=1):
        routes[name] = np.full_like(outcomes.route, stage)
    routes[CASCADE] = cascade_route(outcomes.doubt, outcomes.error_cost + spend, outcomes.weight)
    routes[MODEL] = outcomes.route

    def summarise(rows: Ints) -> dict[str, Bunch]:
        return {
            name: _figures(outcomes, spend, rows, route[rows], confidence)
            for name, route in routes.items()
        }

    counted = np.flatnonzero(outcomes.weight)
    by_row, members = _row_table(outcomes, spend), {}
    if groups is not None:
        by_row["group"] = _read_groups(groups, X, len(spend))
        members = _members(by_row["group"], counted)
    return PolicyReport(
        policies=summarise(counted),
        groups={group: summarise(rows) for group, rows in members.items()},
        rows=by_row,
        confidence=confidence,
        index=X.index if is_pandas(X) else None,
    )


def _figures(outcomes: Outcomes, spend: Floats, rows: Ints, route: Ints, level: float) -> Bunch:
    """Summarise the policy that sends ``rows`` to the stages in ``route``."""
    weight, chosen = outcomes.weight[rows], outcomes.route[rows]
    wrong, wrong_at_first = outcomes.wrong[rows, route], outcomes.wrong[rows, 0]
    error_cost = outcomes.error_cost[rows, route]
    loss = error_cost + spend[rows, route]
    excess = loss - (outcomes.error_cost[rows, chosen] + spend[rows, chosen])

    def mean(values: np.ndarray) -> float:
        return float(np.average(values, weights=weight))

    def interval(name: str, values: Floats) -> dict[str, float]:
        names = (name, f"{name}_low", f"{name}_high")
        return dict(zip(names, mean_interval(values, weight, level), strict=True))

    share, saved = mean(route > 0), mean(outcomes.error_cost[rows, 0] - error_cost)
    return Bunch(
        n_rows=len(rows),
        error=mean(wrong),
        error_cost=mean(error_cost),
        share_bought=share,
        spend=mean(spend[rows, route]),
        **interval("risk", loss),
        **interval("excess", excess),
        errors_fixed=int((wrong_at_first & ~wrong).sum()),
        errors_introduced=int((wrong & ~wrong_at_first).sum()),
        break_even_price=saved / share if share else np.nan,
    )


def _row_table(outcomes: Outcomes, spend: Floats) -> Bunch:
    model, route = outcomes.model, outcomes.route
    gain = np.full((len(route), len(model.options_)), np.nan)
    if hasattr(model, "expected_gain"):
        gain = model.expected_gain(outcomes.table).reshape(gain.shape)
    names = [f"expected_gain_{option}" for option in model.options_]
    return Bunch(
        stage=np.array(["first stage", *model.options_], dtype=object)[route],
        **dict(zip(names if len(names) > 1 else ["expected_gain"], gain.T, strict=True)),
        spend=along(spend, route),
        y_true=outcomes.labels.copy(),
        first_stage_prediction=outcomes.prediction[:, 0],
        prediction=along(outcomes.prediction, route),
        error_cost=along(outcomes.error_cost, route),
    )


def _read_groups(groups: Any, X: Table, n_rows: int) -> np.ndarray:
    if isinstance(groups, str):
        labels = column_labels(X) or ()
        if groups not in labels:
            raise ValueError(
                f"groups names {groups!r}, which is not among the columns of X: "
                f"{listing(labels)}. Pass one value for each row instead."
            )
        groups = X[groups]
    values = as_array(groups, "groups")
    if values.ndim != 1:
        raise ValueError(
            f"groups must be a column's name or one value for each row, got shape {values.shape}."
        )
    check_aligned(X if is_frame(X) else np.empty((n_rows, 0)), groups, len(values), "groups")
    cells = groups.to_list() if is_frame(groups) else _python_cells(values)
    # Text such as "NA" may well name a group.
    present = (None if not isinstance(cell, str) and is_missing(cell) else cell for cell in cells)
    return np.fromiter(present, dtype=object, count=n_rows)


def _python_cells(values: np.ndarray) -> list[Any]:
    # tolist() would turn dates in nanoseconds into integers.
    return list(values) if values.dtype.kind in "mM" else values.tolist()


def _members(groups: np.ndarray, rows: Ints) -> dict[Any, Ints]:
    """Return the rows of each group, in sorted order and with None last."""
    members: dict[Any, list[int]] = {}
    for row in rows.tolist():
        members.setdefault(groups[row], []).append(row)
    try:
        order = sorted(members, key=lambda group: (group is None, group))
    except TypeError:
        order = sorted(members, key=lambda group: (group is None, str(group)))
    return {group: np.array(members[group]) for group in order}
