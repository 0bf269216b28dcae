"""Checked training rows, in the one form that every estimator learns from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn import get_config

from .._tasks.base import Task, TaskReader
from .._typing import Bools, Cost, Floats, Ints, Table
from .cells import is_null
from .checks import check_aligned, check_choice, check_indexes, read_weights
from .costs import read_costs, resolve_cost, unscaled, warn_if_never_pays
from .counts import rows_per_cell
from .duplicates import as_evidence, find_duplicates, join_bare_copies
from .input_warnings import warn_if_row_numbers
from .masks import read_mask
from .propensity import read_propensity
from .purchases import read_purchases
from .schema import Schema, split_columns
from .tables import StageInputs, as_array, take_rows
from .terms import Terms
from .warn import model_selection_calls, warn_caller


@dataclass(frozen=True)
class TrainingData:
    """The rows of positive weight. Stage 0 is the first stage, and stage l serves option l.

    Attributes
    ----------
    inputs : list of StageInputs
        The raw columns of each stage, for all rows.
    bought : ndarray of shape (n_rows, n_stages)
        Whether a row has what a stage needs; always true for stage 0.
    y : ndarray of shape (n_rows,)
        As ``task`` reads it.
    weight : ndarray of shape (n_rows,)
        Positive, and scaled so that their sum is the effective number of independent draws.
    duplicates : ndarray of shape (n_rows,)
        A number that a row shares with its copies and with no other row.
    costs : ndarray of shape (n_rows, n_options)
        In the task's unit.
    kept : ndarray of shape (n_caller_rows,)
        Which of the caller's rows these are.
    repeats : ndarray or None
        How many rows each of those became, if the caller passed a table of cells with counts.
    terms : Terms
        The fees, prerequisites and cap.
    propensity : ndarray of shape (n_rows, n_options) or None
        The propensities of buying, if the caller knows them.
    log : TrainingLog or None
        What is known of why some rows lack a group. None if no row does.
    """

    schema: Schema
    inputs: list[StageInputs]
    bought: Bools
    task: Task
    y: np.ndarray
    weight: Floats
    duplicates: Ints
    costs: Floats
    cv_groups: np.ndarray | None
    kept: Bools
    terms: Terms
    propensity: Floats | None = None
    log: Any = None
    repeats: Ints | None = None

    @property
    def cheap(self) -> Table:
        return self.inputs[0].blocks[0]

    @property
    def trained(self) -> Bools:
        """For each option, whether any row bought it."""
        return np.asarray(self.bought[:, 1:].any(axis=0))

    @property
    def classes(self) -> np.ndarray:
        return self.task.classes

    def weight_at(self, groups: Sequence[int]) -> Floats:
        """Return how much each row counts for what is learned from these groups.

        It is zero if the row lacks one of them, and makes up for any selective buying.
        """
        if self.log and (weight := self.log.corrected(groups)) is not None:
            return weight.copy()
        return self.weight * self.bought[:, [group + 1 for group in groups]].all(axis=1)

    @property
    def stage_factors(self) -> Floats:
        """For each row and stage, ``weight_at`` as a multiple of ``weight``."""
        nodes = [(), *((group,) for group in range(self.costs.shape[1]))]
        return np.column_stack([self.weight_at(node) / self.weight for node in nodes])

    @property
    def is_skewed(self) -> bool:
        """Whether having an option tells of y. Joint training would then bias the first stage."""
        options = range(self.costs.shape[1] if self.log else 0)
        return any(self.log.corrected([option]) is not None for option in options)

    def node_inputs(self, groups: Sequence[int]) -> StageInputs:
        """Return the raw columns of a stage that has seen these groups."""
        names = [self.schema.options[group] for group in groups]
        costly = [self.inputs[group + 1].blocks[1] for group in groups]
        return self.schema.stage_inputs(names, self.cheap, costly)

    def take(self, rows: Ints) -> "TrainingData":
        """Return some rows as if the caller had passed just those, but keep all classes."""
        by_row = ("bought", "y", "weight", "duplicates", "costs")
        part = replace(
            self,
            propensity=None if self.propensity is None else self.propensity[rows],
            task=self.task.take(rows),
            inputs=[inputs.take(rows) for inputs in self.inputs],
            cv_groups=None if self.cv_groups is None else self.cv_groups[rows],
            kept=np.ones(len(rows), dtype=bool),
            repeats=None,
            **{name: getattr(self, name)[rows] for name in by_row},
        )
        return replace(part, log=self.log and type(self.log)(part))

    def at_cost(self, c: Cost) -> "TrainingData":
        """Return the same rows with other deferral costs."""
        c, factor = unscaled(c)
        costs = factor * read_costs(resolve_cost(c, self.task), self.cheap, self.schema.options)
        warn_if_never_pays(costs, self.schema, self.task)
        return replace(self, costs=self.task.in_units(costs))


def read_training_data(
    X: Any,
    y: Any,
    Z: Any,
    *,
    c: Cost,
    costly_features: Any,
    select: Callable[[Any, Table], dict[str, Ints]],
    empty_means: str,
    task_reader: TaskReader,
    check_sizes: Callable[[Task, list[Table]], None],
    sample_weight: Any,
    groups: Any,
    propensity: Any = None,
    bought: Any = None,
) -> TrainingData:
    """Check the arguments of ``fit``, and drop the rows of weight zero."""
    allow_empty = task_reader.groups is not None
    schema, cheap, costly = split_columns(X, Z, costly_features, select, allow_empty)
    check_choice(empty_means, "empty_means", ("not_bought", "result"))
    schema = replace(schema, empty_is_result=empty_means == "result")
    labels, weight = task_reader.read_y(y, cheap), read_weights(sample_weight, cheap)
    check_indexes(len(labels), X=cheap, Z=Z, y=y, sample_weight=sample_weight, groups=groups)
    if groups is not None:
        groups = read_groups(groups, cheap)
    else:
        _warn_if_groups_were_withheld()
    names = schema.groups
    propensities = read_propensity(propensity, cheap, names)
    paid = None if bought is None else read_mask(bought, "bought", cheap, names)
    kept = weight > 0
    if not kept.all():
        rows = np.flatnonzero(kept)
        cheap, *costly = (take_rows(table, rows) for table in (cheap, *costly))
        labels, weight = labels[rows], weight[rows]
        groups = None if groups is None else groups[rows]
    task, codes = task_reader.make_task(labels, cheap, weight)
    check_sizes(task, [cheap, *costly])
    duplicates = find_duplicates([cheap, *costly], codes, groups)
    has, propensities = read_purchases(schema, costly, codes, paid, propensities, kept, weight)
    if codes.ndim == 1 and (bare := has.sum(axis=1) == 0).any() and not bare.all():
        duplicates = join_bare_copies(duplicates, find_duplicates([cheap], codes, groups), bare)
    has = np.column_stack([np.ones(len(codes), dtype=bool), has])
    inputs = schema.training_inputs(cheap, costly)
    for origin in ((stage.origins or [])[-1] for stage in inputs):
        warn_if_row_numbers(origin, codes, np.unique(duplicates))
    data = TrainingData(
        schema=schema.trained_on(inputs, has),
        inputs=inputs,
        bought=has,
        task=task,
        y=codes,
        weight=as_evidence(weight, duplicates),
        duplicates=duplicates,
        costs=np.empty((len(codes), 0)),
        cv_groups=groups,
        kept=kept,
        terms=Terms.none(len(names)),
        propensity=propensities,
    ).at_cost(c)
    _warn_about_absent_options(schema, data.trained)
    repeats = rows_per_cell([cheap, *costly], codes, weight, groups)
    return data if repeats is None else _repeated(data, repeats, weight)


def _repeated(data: TrainingData, repeats: Ints, weight: Floats) -> TrainingData:
    """Return the sample that a table of cells with these weights sums up."""
    rows = np.repeat(np.arange(len(repeats)), repeats)
    sample = data.take(rows)
    cheap, *costly = (inputs.blocks[-1] for inputs in sample.inputs)
    duplicates = find_duplicates([cheap, *costly], sample.y, sample.cv_groups)
    return replace(
        sample,
        inputs=data.schema.training_inputs(cheap, costly),
        weight=as_evidence((weight / repeats)[rows], duplicates),
        duplicates=duplicates,
        kept=data.kept,
        repeats=repeats,
    )


def _warn_if_groups_were_withheld() -> None:
    """Without metadata routing, a search gives ``groups`` to its splitter alone."""
    for call in [] if get_config()["enable_metadata_routing"] else model_selection_calls():
        arguments = call.f_locals | (call.f_locals.get("params") or {})
        if arguments.get("groups") is not None:
            warn_caller(
                "The search or cross-validation was given groups, but does not pass them to fit, "
                "whose own folds will split groups and overrate the more flexible stage. Call "
                "sklearn.set_config(enable_metadata_routing=True), and they arrive. Functions such "
                'as cross_validate then take params={"groups": groups}.'
            )


def read_groups(groups: Any, X: Table) -> np.ndarray:
    array = as_array(groups, "groups")
    if array.ndim != 1:
        raise ValueError(f"groups must be one-dimensional, got shape {array.shape}.")
    check_aligned(X, groups, len(array), "groups")
    unknown = array != array if array.dtype != object else [is_null(group) for group in array]
    if np.any(unknown):
        raise ValueError("groups has missing values. Give each of those rows a group of its own.")
    if array.dtype == object and len({isinstance(group, str) for group in array}) > 1:
        raise TypeError("groups mixes text with other values. Convert all of them to one type.")
    return array


def _warn_about_absent_options(schema: Schema, trained: Bools) -> None:
    if not schema.options:
        warn_caller(
            "No costly features were given, so only the first stage is trained and no row is "
            "deferred. Pass Z to fit, or set costly_features."
        )
    for option, seen in zip(schema.options, trained, strict=True):
        if not seen:
            warn_caller(
                f"The costly columns {schema.name_of(option)} are missing in every row, so no "
                "row is deferred to them. Train on rows for which they were bought."
            )
