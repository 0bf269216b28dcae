"""Keep a pipeline's steps from turning results that were never bought into made-up ones.

After an imputer or an encoder, a row that lacks a group looks like any other. Only the raw table
still tells, so the group's cells are blanked again from that. scikit-learn hands a pipeline's last
step nothing but the transformed table, and the raw one has to be read off the call.
"""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import dropwhile, takewhile
from traceback import walk_stack
from typing import Any, TypeAlias

import numpy as np
from sklearn.pipeline import Pipeline

from .._typing import Ints, Table
from .filling import fill
from .header import listing
from .pipelines import Steps, transform, upstream_of
from .raw_table import gap_indicators, raw_positions
from .schema import Schema
from .tables import as_table, column_labels, dense, has_any_value, take_columns, take_rows

#: From the table that a model receives to each group's columns in it, if gaps mean "not bought".
Locate: TypeAlias = Callable[[Table], Mapping[Any, Ints] | None]

_handled: ContextVar[tuple[Pipeline, ...]] = ContextVar("handled_pipelines", default=())


def located_by(schema: Schema) -> Locate:
    def locate(table: Table) -> Mapping[Any, Ints] | None:
        is_whole = table.shape[1] == schema.table.width
        return schema.positions if is_whole and not schema.empty_is_result else None

    return locate


def transform_keeping_gaps(steps: Steps, X: Table, schema: Schema) -> Table:
    """Apply the steps that a policy holds, after any pipeline that is calling it."""
    if steps:
        return _restored(steps, X, transform(steps, X), located_by(schema), same_rows=True)
    return restore_gaps(X, located_by(schema))


def restore_gaps(X: Table, locate: Locate) -> Table:
    """Return X as it is, unless it comes from a pipeline whose steps have filled in a group."""
    steps: list[tuple[str, Any]] = []
    for pipeline, raw, is_fit in _calling_pipelines():
        steps = [*upstream_of(pipeline), *steps]
        resamples = any(hasattr(step, "fit_resample") for _, step in pipeline.steps[:-1])
        X = _restored(steps, raw, X, locate, same_rows=not resamples, is_fit=is_fit)
    return X


@contextmanager
def gaps_restored(X: Table, locate: Locate) -> Iterator[Table]:
    """Restore the gaps once, for a caller that hands parts of X on to other models."""
    X = restore_gaps(X, locate)
    token = _handled.set((*_handled.get(), *(call[0] for call in _calling_pipelines())))
    try:
        yield X
    finally:
        _handled.reset(token)


def _calling_pipelines() -> Iterator[tuple[Pipeline, Table, bool]]:
    """Yield the calling pipelines from the inside out, their input, and whether they fit."""

    def is_ours(frame: Any) -> bool:
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        return package in (__name__.partition(".")[0], "contextlib")

    # A model of ours further out, such as a budget, has restored the gaps already.
    frames = dropwhile(is_ours, (frame for frame, _ in walk_stack(sys._getframe())))
    for frame in takewhile(lambda frame: not is_ours(frame), frames):
        if frame.f_globals.get("__name__", "").endswith("learn.pipeline"):
            pipeline, raw = frame.f_locals.get("self"), frame.f_locals.get("X")
            is_new = isinstance(pipeline, Pipeline) and pipeline not in _handled.get()
            if is_new and _is_table(raw):
                yield pipeline, raw, frame.f_code.co_name.startswith("fit")


def _is_table(raw: Any) -> bool:
    """Tell a table from a list of texts or of dicts, which has no costly columns."""
    if hasattr(raw, "shape"):
        return len(raw.shape) == 2
    return isinstance(raw, list | tuple) and len(raw) > 0 and np.ndim(raw[0]) == 1


def _restored(
    steps: Steps, raw: Table, X: Table, locate: Locate, *, same_rows: bool, is_fit: bool = False
) -> Table:
    if not steps or not _is_table(raw):
        return X
    try:
        raw, table = as_table(raw, "X"), as_table(X, "X")
        positions = locate(table) or {}
    except (TypeError, ValueError):  # the model names the fault
        return X
    try:
        origins = raw_positions(steps, positions, raw, column_labels(table))
    except ValueError:  # the steps give no names, or mix the columns
        origins = {k: own for k, own in positions.items() if _stay_in_place(steps, raw, table, own)}
    if is_fit:
        _refuse_cheap_indicators(steps, raw, table, positions, origins)
    for name, columns in ((name, positions[name]) for name in origins):
        rows = np.flatnonzero(~has_any_value(take_columns(raw, origins[name])))
        if not len(rows) or not len(columns):
            continue
        if same_rows and raw.shape[0] == table.shape[0]:
            if has_any_value(take_rows(take_columns(table, columns), rows)).any():
                X = table = fill(table, rows, columns, np.full((len(rows), len(columns)), np.nan))
        elif has_any_value(take_columns(transform(steps, take_rows(raw, rows)), columns)).any():
            raise ValueError(
                f"The pipeline's steps fill in the costly columns of {len(rows)} row(s) for which "
                "they were not bought, and a search or a sampler then hides which rows those are. "
                "Apply the imputer or encoder to the cheap columns only, or leave it out: the "
                "stages impute and encode for themselves."
            )
    return X


def _stay_in_place(steps: Steps, raw: Table, table: Table, columns: Ints) -> bool:
    """Tell whether a row lacks these raw columns, and a value there moves just these columns."""
    if raw.shape[1] != table.shape[1] or not len(columns):
        return False
    if not len(lacking := np.flatnonzero(~has_any_value(take_columns(raw, columns)))):
        return False
    row, results = take_rows(raw, lacking[:1]), []
    try:
        for value in (1.0, 100.0):
            probe = fill(row, np.array([0]), columns, np.full((1, len(columns)), value))
            results.append(np.asarray(dense(transform(steps, probe)))[0].astype(str))
    except Exception:  # a step of the user's may refuse such values in any way
        return False
    moved = np.flatnonzero(results[0] != results[1])
    return len(moved) > 0 and bool(np.isin(moved, columns).all())


def _refuse_cheap_indicators(
    steps: Steps,
    raw: Table,
    table: Table,
    positions: Mapping[Any, Ints],
    origins: Mapping[Any, Ints],
) -> None:
    costly, sources = ({j for own in part.values() for j in own} for part in (positions, origins))
    marks = gap_indicators(steps, raw, labels := column_labels(table))
    if leaks := [j for j, source in marks.items() if source in sources and j not in costly]:
        raise ValueError(
            f"The columns {listing([labels[j] for j in leaks] if labels else leaks)} mark the gaps "
            "of costly columns, but count as cheap. They would tell the model what was bought "
            "before it decides. Pass add_indicator=False, since the stages mark gaps for "
            "themselves, or name them among costly_features."
        )
