"""Buy costly features through a pipeline, and check that the pipeline allows it."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from scipy import sparse

from .._data.alignment import in_asked_order
from .._data.cells import as_category, is_missing
from .._data.checks import check_choice
from .._data.filling import blank, fill
from .._data.header import listing
from .._data.tables import (
    as_table,
    column_labels,
    column_values,
    has_any_value,
    is_frame,
    is_pandas,
    take_columns,
    take_rows,
)
from .._estimators.raw_table import locate_costly
from .._estimators.unwrap import Unwrapped, cheap_positions, unwrap, unwrap_two_stage
from .._typing import Bools, Ints, Table

_METHODS = ("predict", "predict_proba", "decision_function")
_PROBED_ROWS = 1000


def predict_on_demand(
    estimator: Any,
    X: Table,
    buy: Callable[[Ints], Table] | Mapping[str, Callable[[Ints], Table]],
    *,
    costly_features: Any = None,
    method: str = "predict",
) -> np.ndarray:
    """Buy raw costly features for the deferred rows, and predict through a pipeline.

    What ``buy`` returns goes into a copy of the raw table, so the pipeline's steps treat it
    as they treated the training data.

    Parameters
    ----------
    estimator : estimator
        A fitted two-stage model, or any nesting of pipelines, fitted searches and frozen
        estimators that ends in one.
    X : {frame, array-like, sparse matrix} of shape (n_samples, n_features)
        The raw table, usually with missing values in its costly columns. A frame may lack
        these columns. What they hold for a deferred row is replaced by what is bought.
    buy : callable or dict
        Called once with the positions of the deferred rows, if there are any. It returns
        their raw costly columns, one row a position: a frame with these columns, or an array
        with them in the order of ``costly_features``, by default the model's. With several
        options, a dict of functions by name.
    costly_features : column selector or dict, default=None
        The costly columns of the raw table, in any form that ``TwoStageClassifier`` takes.
        Needed only if the pipeline's steps rename or combine them.
    method : {"predict", "predict_proba", "decision_function"}, default="predict"
        What to return.

    Returns
    -------
    result : ndarray of shape (n_samples,) or (n_samples, n_classes)
        The result of ``method``.

    See Also
    --------
    check_pipeline : Check that a pipeline keeps cheap and costly columns apart.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.pipeline import make_pipeline
    >>> from sklearn.preprocessing import StandardScaler
    >>> from sklearn_twostage import TwoStageClassifier
    >>> from sklearn_twostage.inspection import predict_on_demand
    >>> X, y = load_iris(return_X_y=True, as_frame=True)
    >>> model = TwoStageClassifier(costly_features=[2, 3], random_state=0)
    >>> pipeline = make_pipeline(StandardScaler(), model).fit(X, y)
    >>> sepals, petals = X.iloc[[0, 71], :2], X.iloc[[0, 71], 2:]
    >>> predict_on_demand(pipeline, sepals, lambda rows: petals.iloc[rows])
    array([0, 1])
    """
    check_choice(method, "method", _METHODS)
    unwrapped = unwrap_two_stage(estimator, "predict_on_demand", "acquire")
    model = unwrapped.model
    sellers = _by_option(buy, model.options_)
    if not _reads_one_table(model, costly_features):
        cheap = unwrapped.transform(X)
        if is_pandas(X) and not is_pandas(cheap):
            sellers = {option: _by_index(seller, X) for option, seller in sellers.items()}
        return getattr(model, method)(cheap, Z=sellers or None)

    table, positions = locate_costly(unwrapped, X, costly_features)
    routes = model.route(unwrapped.transform(table))
    for route, (option, columns) in enumerate(positions.items(), start=1):
        rows = np.flatnonzero(routes == route)
        if len(rows):
            bought = _read_purchase(_by_index(sellers[option], table)(rows), table, rows, columns)
            table = fill(table, rows, columns, bought)
            failed = rows[~has_any_value(bought)]
            if len(failed):  # the model must get to see that these never came
                _refuse(_hidden_gaps(unwrapped, take_rows(table, failed), {option: columns}))
    filled = unwrapped.transform(table)
    if unwrapped.steps and (model.route(filled) != routes).any():
        raise ValueError(
            "The routes changed once the costly features were filled in, so the pipeline leaks "
            "them into the cheap columns. check_pipeline names the columns."
        )
    return getattr(model, method)(filled)


def _by_option(buy: Any, options: list[str]) -> dict[str, Any]:
    sellers = dict(buy) if isinstance(buy, Mapping) else dict.fromkeys(options[:1], buy)
    if set(sellers) != set(options):
        raise ValueError(f"buy must be a dict with a function for each of {listing(options)}.")
    if not all(map(callable, sellers.values())):
        raise TypeError(
            "buy must be a function from row positions to their costly columns. If you already "
            "have the values, put them in X and call predict."
        )
    return sellers


def _by_index(seller: Callable[[Ints], Table], X: Table) -> Callable[[Ints], Table]:
    """Match a function's result with the raw table, whose index a pipeline's steps may drop."""

    def buy(rows: Ints) -> Table:
        result = in_asked_order(seller(rows.copy()), X, rows, "The result of buy")
        return result.reset_index(drop=True) if is_pandas(result) else result

    return buy


def _reads_one_table(model: Any, costly_features: Any) -> bool:
    if model.costly_features_ is None and costly_features is not None:
        raise ValueError(
            "costly_features was passed, but the model was fitted without costly_features, so "
            "it takes every column of its table as cheap. Set costly_features on the model."
        )
    return model.costly_features_ is not None


def _read_purchase(result: Any, table: Table, rows: Ints, columns: Ints) -> Table:
    name = "The result of buy"
    bought = as_table(result, name, allow_1d=True, allow_empty=True)
    if bought.shape != (len(rows), len(columns)):
        raise ValueError(
            f"{name} has shape {bought.shape}, but must have one row for each of the {len(rows)} "
            f"positions and the {len(columns)} costly column(s) {_describe(table, columns)}."
        )
    unnamed = is_frame(result) and len(result.shape) == 1 and not result.name
    if unnamed or not (is_frame(bought) and is_frame(table)):
        return bought
    given, wanted = list(bought.columns), [table.columns[j] for j in columns.tolist()]
    if set(given) != set(wanted):
        raise ValueError(
            f"{name} has the columns {listing(given)}, but the costly ones are {listing(wanted)}."
        )
    return take_columns(bought, np.array([given.index(label) for label in wanted]))


def check_pipeline(estimator: Any, X: Table, *, costly_features: Any = None) -> None:
    """Raise if a pipeline hides cells that were not bought, or leaks them into cheap columns.

    Both faults are silent otherwise. After an imputer or an encoder, the model takes a row
    that was never bought for a bought one. After a step that mixes columns, the first stage
    and the router use costly features without paying. The check blanks and shuffles the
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
    unwrapped = unwrap(estimator)
    if not _reads_one_table(unwrapped.model, costly_features):
        return  # a separate Z never meets the pipeline's steps
    if not any(map(len, unwrapped.model.costly_features_.values())):
        return  # fixed models need not reveal any columns
    table, positions = locate_costly(unwrapped, X, costly_features)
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
    _refuse(_hidden_gaps(unwrapped, table, positions) + _leaks(unwrapped, table, positions))


def _spread(rows: Ints) -> Ints:
    return rows[:: -(-len(rows) // _PROBED_ROWS)]


def _refuse(faults: list[str]) -> None:
    if faults:
        raise ValueError("\n".join(dict.fromkeys(faults)))


def _hidden_gaps(unwrapped: Unwrapped, table: Table, positions: dict[str, Ints]) -> list[str]:
    """Check that an option which was not bought arrives as missing cells."""
    remedy = "Apply it to the cheap columns only, or move it into the model's second_stage."
    faults = []
    for option, columns in positions.items():
        unbought, suspects = blank(table, columns), []
        for name, step in unwrapped.steps:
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
            costly = unwrapped.model.costly_features_[option]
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


def _leaks(unwrapped: Unwrapped, table: Table, positions: dict[str, Ints]) -> list[str]:
    """Check that raw costly columns reach only the options that pay for them."""
    model = unwrapped.model
    reference = as_table(unwrapped.transform(table), "X")
    cheap = cheap_positions(model, reference.shape[1])
    receivers: dict[str, tuple[Ints, Any]] = {"cheap columns": (cheap, [])}
    for option, raw in positions.items():
        receivers[f"columns of option {option!r}"] = model.costly_features_[option], raw
    all_costly = np.unique(np.concatenate(list(positions.values())))
    rows = np.arange(table.shape[0])
    shuffled = take_rows(table, np.roll(rows, 1 + len(rows) // 2))
    faults = []
    for receiver, (columns, paid_for) in receivers.items():
        unpaid = np.setdiff1d(all_costly, paid_for).astype(np.intp)
        if len(unpaid) == 0:
            continue
        probes = [unwrapped.transform(fill(table, rows, unpaid, take_columns(shuffled, unpaid)))]
        with suppress(TypeError, ValueError):  # _hidden_gaps reports a step that refuses gaps
            probes.append(unwrapped.transform(blank(table, unpaid)))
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
