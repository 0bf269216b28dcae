"""Check that a pipeline keeps cheap and costly columns apart."""

from contextlib import suppress
from typing import Any

import numpy as np
from scipy import sparse

from .._data.cells import as_category, is_missing
from .._data.filling import blank, fill
from .._data.header import listing
from .._data.pipelines import transform
from .._data.raw_table import locate_costly
from .._data.tables import (
    as_table,
    column_labels,
    column_values,
    has_any_value,
    take_columns,
    take_rows,
)
from .._data.warn import warns_once
from .._policy.policy import Policy, policy_of
from .._typing import Bools, Ints, Table

_PROBED_ROWS = 1000


def reads_one_table(policy: Policy, costly_features: Any) -> bool:
    if policy.schema.positions is None and costly_features is not None:
        raise ValueError(
            "costly_features was passed, but the model was fitted without costly_features, so "
            "it takes every column of its table as cheap. Set costly_features on the model."
        )
    return policy.schema.positions is not None


@warns_once
def check_pipeline(estimator: Any, X: Table, *, costly_features: Any = None) -> None:
    """Raise if a pipeline hides cells that were not bought, or leaks them into cheap columns.

    A model blanks what an imputer or an encoder made up only if the pipeline itself calls it, so
    gaps are safest left alone. After a step that mixes columns, the first stage and the router use
    costly features without paying, and nothing else tells. The check blanks and shuffles the
    costly columns of up to 1,000 rows, and watches what reaches the model.

    Parameters
    ----------
    estimator : estimator
        A fitted pipeline that ends in a model that buys, or a fitted search over one.
    X : {frame, array-like, sparse matrix} of shape (n_samples, n_features)
        Raw rows whose costly columns are filled in, such as the training table.
    costly_features : column selector or dict, default=None
        The costly columns of the raw table, in any form that ``TwoStageClassifier`` takes.
        By default, those whose names the model's costly columns carry. Pass it also to check
        that the model was pointed at the right columns.

    Raises
    ------
    ValueError
        Naming each fault, its step or columns, and the remedy.

    See Also
    --------
    predict_on_demand : Buy costly features through a pipeline.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.impute import SimpleImputer
    >>> from sklearn.pipeline import make_pipeline
    >>> from sklearn_twostage import TwoStageClassifier
    >>> from sklearn_twostage.inspection import check_pipeline
    >>> X, y = load_iris(return_X_y=True)
    >>> model = TwoStageClassifier(costly_features=[2, 3], random_state=0)
    >>> check_pipeline(make_pipeline(SimpleImputer(), model).fit(X, y), X)
    Traceback (most recent call last):
    ValueError: The step 'simpleimputer' hides cells that were not bought: ...
    """
    policy = policy_of(estimator)
    if not reads_one_table(policy, costly_features):
        return  # a separate Z never meets the pipeline's steps
    if not any(header.width for header in policy.schema.costly.values()):
        return  # fixed models need not reveal any columns
    table, positions = locate_costly(policy.steps, policy.schema, X, costly_features)
    positions = {option: columns for option, columns in positions.items() if len(columns)}
    bought = [has_any_value(take_columns(table, columns)) for columns in positions.values()]
    for option, rows in zip(positions, bought, strict=True):
        if not rows.any():
            raise ValueError(
                f"The costly columns {_describe(table, positions[option])} are missing in every "
                "row of X, so there is nothing to follow through the pipeline. Pass rows for "
                "which they were bought."
            )
    sample = np.unique(np.concatenate([_spread(np.flatnonzero(rows)) for rows in bought]))
    table = take_rows(table, sample)
    _refuse(_hidden_gaps(policy, table, positions) + _leaks(policy, table, positions))


def _spread(rows: Ints) -> Ints:
    return rows[:: -(-len(rows) // _PROBED_ROWS)]


def _refuse(faults: list[str]) -> None:
    if faults:
        raise ValueError("\n".join(dict.fromkeys(faults)))


def _hidden_gaps(policy: Policy, table: Table, positions: dict[str, Ints]) -> list[str]:
    """Check that an option which was not bought arrives as missing cells."""
    remedy = "Apply it to the cheap columns only, or move it into the model's second_stage."
    faults = []
    for option, columns in positions.items():
        unbought, suspects = blank(table, columns), []
        for name, step in policy.steps:
            try:
                before, unbought = _count_empty(unbought), step.transform(unbought)
            except (TypeError, ValueError) as error:
                reason = str(error).splitlines()[0]
                faults.append(
                    f"The step {name!r} fails on cells that were not bought ({reason}). {remedy}"
                )
                break
            if _count_empty(unbought) < before:
                suspects.append(name)
        else:
            arrived = as_table(unbought, "X")
            costly = policy.schema.columns(option)
            filled = [j for j in costly if has_any_value(take_columns(arrived, j[None])).any()]
            if filled:
                culprit = f"The step {suspects[0]!r}" if suspects else "The pipeline"
                faults.append(
                    f"{culprit} hides cells that were not bought: with "
                    f"{_describe(table, columns)} missing, the model's costly columns "
                    f"{_describe(arrived, filled)} still hold values. {remedy}"
                )
    return faults


def _count_empty(data: Table) -> int:
    """Count the columns that are missing in every row."""
    table = as_table(data, "X")
    if sparse.issparse(table):
        gaps = np.bincount(table.indices[np.isnan(table.data)], minlength=table.shape[1])
        return int((gaps == table.shape[0]).sum())
    columns = (take_columns(table, np.array([j])) for j in range(table.shape[1]))
    return sum(not has_any_value(column).any() for column in columns)


def _leaks(policy: Policy, table: Table, positions: dict[str, Ints]) -> list[str]:
    """Check that raw costly columns reach only the options that pay for them."""
    reference = as_table(transform(policy.steps, table), "X")
    cheap = np.asarray(policy.schema.cheap_positions)
    receivers: dict[str, tuple[Ints, Any]] = {"cheap columns": (cheap, [])}
    for option, raw in positions.items():
        receivers[f"columns of option {option!r}"] = policy.schema.columns(option), raw
    all_costly = np.unique(np.concatenate(list(positions.values())))
    rows = np.arange(table.shape[0])
    shuffled = take_rows(table, np.roll(rows, 1 + len(rows) // 2))
    faults = []
    for receiver, (columns, paid_for) in receivers.items():
        unpaid = np.setdiff1d(all_costly, paid_for).astype(np.intp)
        if len(unpaid) == 0:
            continue
        probes = [
            transform(policy.steps, fill(table, rows, unpaid, take_columns(shuffled, unpaid)))
        ]
        with suppress(TypeError, ValueError):  # _hidden_gaps reports a step that refuses gaps
            probes.append(transform(policy.steps, blank(table, unpaid)))
        moved = np.any([_differs(reference, as_table(p, "X"), columns) for p in probes], axis=0)
        if moved.any():
            faults.append(
                f"The pipeline leaks costly features: the model's {receiver} "
                f"{_describe(reference, columns[moved])} change with {_describe(table, unpaid)}. "
                "Transform these apart, for example in a ColumnTransformer, and list all that "
                "is derived from them in the model's costly_features."
            )
    return faults


def _differs(a: Table, b: Table, columns: Ints) -> Bools:
    """Tell for each of the columns whether two tables differ in it by more than rounding."""
    a, b = take_columns(a, columns), take_columns(b, columns)
    if sparse.issparse(a):
        a, b = a.tocsc(), b.tocsc()
    pairs = ((column_values(a, j)[0], column_values(b, j)[0]) for j in range(len(columns)))
    return np.array([not _same(*pair) for pair in pairs])


def _same(a: np.ndarray, b: np.ndarray) -> bool:
    if a.dtype.kind in "biuf" and b.dtype.kind in "biuf":
        return np.allclose(a, b, rtol=1e-6, atol=0, equal_nan=True)
    first, second = ([is_missing(x) or as_category(x) for x in cells] for cells in (a, b))
    return first == second


def _describe(table: Table, columns: Any) -> str:
    labels = column_labels(table) or range(table.shape[1])
    return listing([labels[j] for j in columns])
