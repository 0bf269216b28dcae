"""Compare a model with simpler purchasing policies on held-out rows."""

from itertools import compress
from typing import Any

import numpy as np
from sklearn.utils import Bunch

from .._data.cells import is_missing
from .._data.checks import check_aligned, check_number
from .._data.header import listing
from .._data.tables import as_array, column_labels, is_frame, is_pandas
from .._engine.prices import Prices
from .._typing import Cost, Ints, Table
from ..metrics._log import LogTrial
from ..metrics._trial import Outcome, Trial
from ._figures import figures
from ._references import cascade, fixed_policies
from ._report import CASCADE, MODEL, NEVER, PolicyReport


def compare_policies(
    estimator: Any,
    X: Table,
    y: Any,
    *,
    Z: Any = None,
    propensity: Any = None,
    price: Cost | None = None,
    groups: Any = None,
    sample_weight: Any = None,
    confidence: float = 0.95,
) -> PolicyReport:
    """Compare a model with never buying, always buying and a confidence cascade.

    All policies use the model's own stages and differ only in what they buy for which rows. The
    cascade buys where the first stage is least sure. Its threshold, and its option if there
    are several, is cross-fitted: each fifth of the rows is routed by the threshold that is
    best on the other four.

    If a row may buy several groups, always buying and the cascade follow the model's longest
    path, within its ``max_spend``, and the cascade has a threshold for each step. A
    ``ModelRouter`` is compared with each single model, and with such a cascade.

    Parameters
    ----------
    estimator : estimator
        A fitted model that buys, or a pipeline or fitted search that ends in one.
    X : {frame, array-like, sparse matrix} of shape (n_samples, n_features)
        Rows that the model has not seen, as ``estimator.predict`` takes them.
    y : array-like of shape (n_samples,) or (n_samples, n_models)
        The true answers, or the losses of the fixed models, as in ``fit``.
    Z : {frame, array-like, sparse matrix}, callable or dict, default=None
        The costly columns of all rows, unless X holds them. If some rows lack them, the figures
        are estimated as in :func:`~sklearn_twostage.metrics.estimate_risk`.
    propensity : array-like of shape (n_samples, n_groups), default=None
        For such a log, the chance that each row had of each group. None estimates it.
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
    trial = LogTrial(estimator, X, y, Z, sample_weight, propensity, price).check_any()
    prices, paths = trial.charges, trial.main_paths()
    policies = fixed_policies(trial, paths)
    if by_confidence := cascade(trial, paths, prices):
        policies[CASCADE] = by_confidence
    policies[MODEL] = trial.run()
    model, never = policies[MODEL], policies.get(NEVER)

    def summarise(rows: Ints) -> dict[str, Bunch]:
        return {
            name: figures(trial, prices, rows, confidence, policy=policy, model=model, never=never)
            for name, policy in policies.items()
        }

    counted = np.flatnonzero(trial.weight)
    by_row, members = _row_table(trial, prices, trial.judge(model.trace), never), {}
    if groups is not None:
        by_row["group"] = _read_groups(groups, X, len(trial.weight))
        members = _members(by_row["group"], counted)
    return PolicyReport(
        policies=summarise(counted),
        groups={group: summarise(rows) for group, rows in members.items()},
        rows=by_row,
        confidence=confidence,
        index=X.index if is_pandas(X) else None,
        path=tuple(trial.model.groups_[g] for path in paths if len(path) > 1 for g in path),
    )


def _row_table(trial: Trial, prices: Prices, outcome: Outcome, never: Outcome | None) -> Bunch:
    model, gains = trial.model, {}
    if hasattr(model, "route"):  # otherwise a gain depends on the step
        gain = np.full(prices.own.shape, np.nan)
        if hasattr(model, "expected_gain"):
            gain = model.expected_gain(trial.table).reshape(gain.shape)
        names = [f"expected_gain_{option}" for option in model.options_]
        gains = dict(zip(names if len(names) > 1 else ["expected_gain"], gain.T, strict=True))
    before = {}
    if never is not None:
        before = {
            "y_true": trial.y.copy(),
            "first_stage_prediction": model._answers(never.decision),
        }
    baskets, basket = np.unique(outcome.trace.bought, axis=0, return_inverse=True)
    stages = [" + ".join(map(str, compress(model.options_, b))) or "first stage" for b in baskets]
    return Bunch(
        stage=np.array(stages, dtype=object)[basket.ravel()],
        **gains,
        spend=outcome.spend(prices),
        **before,
        prediction=model._answers(outcome.decision),
        error_cost=np.where(outcome.trace.lacking < 0, outcome.error_cost, np.nan),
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
