"""Judge another policy on a model's rows, by the model's own costs and prices."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from .._data.checks import check_aligned, label_codes, read_labels, read_numbers
from .._data.header import listing
from .._data.masks import group_number, read_mask
from .._data.tables import as_array, as_table, copy_of, is_frame, join, without_arrow
from .._policy.policy import Policy, policy_of
from .._policy.prices import Prices
from .._tasks.models import Models
from .._training.log_evaluation import LogEvaluation
from .._typing import Bools, Floats, Table
from ..metrics._draws import own_columns
from ..metrics._row_costs import RowCosts, cost_bounds

#: Fewer rows than this may lack every rare outcome, so they don't speak for a larger number.
_LEAST_JUDGED = 20


def own_sources(policy: Policy, Z: Any) -> Any:
    """Leave out of a dict the groups that only another policy buys."""
    if not isinstance(Z, Mapping):
        return Z
    return {name: source for name, source in Z.items() if name in policy.schema.options} or None


class Rivals:
    """The rows of a comparison, as a rival needs them. A function in Z is not called again."""

    def __init__(self, evaluation: LogEvaluation, X: Table, y: Any, Z: Any) -> None:
        self.evaluation, self.X, self.y = evaluation, without_arrow(X), y
        purchased, schema = evaluation.purchased, evaluation.policy.schema
        self.has, self.cells = evaluation.has.copy(), {}
        for group, name in enumerate(schema.options):
            self.has[:, group] = evaluation.results(group)
            if (cells := purchased.whole(group)) is not None:
                self.cells[name] = cells
        self.Z = None if Z is None else {**(Z if isinstance(Z, Mapping) else {}), **self.cells}

    def judge(self, name: str, rival: Any) -> RowCosts:
        try:
            if callable(rival) and not hasattr(rival, "fit"):
                return self._function(rival)
            return self._estimator(rival)
        except (TypeError, ValueError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"The rival {name!r} can't be judged. {error}") from error

    def _estimator(self, rival: Any) -> RowCosts:
        model, policy = self.evaluation, policy_of(rival)
        if _kind(policy) != _kind(model.policy):
            raise TypeError(f"It is a {_kind(policy)}, but the model is a {_kind(model.policy)}.")
        shared, logged = _shared_groups(policy, model.policy), [model.propensity, model.paid]
        if len(shared) == len(policy.groups):
            logged = [None if part is None else part[:, list(shared.values())] for part in logged]
        else:  # the log tells nothing of a group that the model does not have
            logged = [None, None]
        y = self.y
        if isinstance(policy.task, Models):
            y = model.y[:, _decisions(model, np.array(policy.task.names, dtype=object))]
        X, Z = own_columns(policy, self.X), own_sources(policy, self.Z)
        evaluation = _ByModelsCosts(rival, X, y, Z, model.weight, logged[0], None, logged[1])
        evaluation.model = model
        evaluation.charges = _charges(evaluation.charges, model.charges, shared)
        costs = RowCosts.of(evaluation, evaluation.check_any().run(), evaluation.charges)
        if costs.chosen is not None:
            place = np.eye(len(model.task.classes))[_decisions(model, policy.task.classes)]
            costs = replace(costs, chosen=costs.chosen @ place)
        return replace(costs, bounds=cost_bounds(model.task, model.truth))

    def _function(self, rival: Any) -> RowCosts:
        model, table = self.evaluation, self.X
        for cells in self.cells.values() if self.Z is not None else ():
            table = join(as_table(table, "X", allow_1d=True), cells)
        result = rival(copy_of(table))
        if not isinstance(result, tuple) or len(result) != 2:
            raise TypeError("A function must return a pair: (predictions, bought).")
        predictions, bought = as_array(result[0], "predictions"), self._read_bought(result[1])
        if predictions.ndim != 1:
            raise ValueError(f"predictions must be a vector, got shape {predictions.shape}.")
        check_aligned(self._rows, result[0], len(predictions), "predictions")
        # A rule reads only what it buys, so a row that has all of that went as it would have.
        lacks = bought & ~self.has & (True if model.paid is None else ~model.paid)
        known = ~lacks.any(axis=1)
        if not (known & (model.weight > 0)).any():
            raise ValueError("No row has all that it buys. Pass rows for which that was bought.")
        given = _decisions(model, predictions[known])
        decision = np.full(model.n_rows, given[0])
        decision[known] = given
        if model.task.must_buy and len(rows := np.flatnonzero(known)[~bought[known, given]]):
            raise ValueError(
                f"In the rows {listing(rows)} it answers with a model that it has not called. "
                "Mark that model in bought."
            )
        cost = model.task.cost(model.truth, decision)
        known &= ~np.isnan(cost)
        values = np.column_stack([cost, model.charges.spend(bought)])
        uncovered: Floats = np.zeros(len(cost))
        if (classes := model.task.classes) is not None:
            values = np.column_stack([values, decision[:, None] == np.arange(len(classes))])
        bounds = cost_bounds(model.task, model.truth)
        room: Floats = np.zeros((model.n_rows, 2))
        if not known.all():
            values, uncovered = _estimate(model, values, bought, known)
            worst = bounds[1] if bounds[1] < np.inf else np.max(cost[known])
            room = uncovered[:, None] * (np.array([bounds[0], worst]) - values[:, :1])
        return RowCosts(
            values[:, 0],
            values[:, 1],
            np.asarray(bought.any(axis=1)),
            None if classes is None else values[:, 2:],
            bounds,
            not known.all(),
            lambda weight: float(np.average(uncovered, weights=weight)),
            lambda weight: np.average(room, axis=0, weights=weight),
        )

    @property
    def _rows(self) -> Table:
        return self.X if is_frame(self.X) else np.empty((self.evaluation.n_rows, 0))

    def _read_bought(self, bought: Any) -> Bools:
        groups = self.evaluation.policy.groups
        if not isinstance(bought, Mapping):
            return read_mask(bought, "bought", self._rows, groups)
        mask = read_mask(None, "bought", self._rows, groups)
        for name, rows in bought.items():
            rows = np.full(len(mask), rows) if np.ndim(rows) == 0 else rows
            mask[:, group_number(name, groups)] = read_mask(rows, "bought", self._rows, [name])[
                :, 0
            ]
        return mask


class _ByModelsCosts(LogEvaluation):
    """A rival decides by its own costs, and is charged the model's."""

    model: LogEvaluation

    def cost(self, decision: np.ndarray) -> Floats:
        super().cost(decision)  # which refuses a missing loss
        cost = self.model.task.cost(self.model.truth, self._as_models(decision))
        return np.nan_to_num(cost)

    def _as_models(self, decision: np.ndarray) -> np.ndarray:
        if isinstance(self.task, Models):
            names = np.array(self.task.names, dtype=object)
            return np.r_[_decisions(self.model, names), -1][decision]
        classes = self.task.classes
        return decision if classes is None else _decisions(self.model, classes)[decision]


def _kind(policy: Policy) -> str:
    if isinstance(policy.task, Models):
        return "router"
    return "regressor" if policy.task.classes is None else "classifier"


def _decisions(model: LogEvaluation, answers: np.ndarray) -> np.ndarray:
    """Return answers as the model's decisions."""
    task, rows = model.task, np.empty((len(answers), 0))
    if isinstance(task, Models):
        known = task.names
        codes = np.array([known.index(name) if name in known else -1 for name in answers.tolist()])
    elif task.classes is None:
        return read_numbers(answers, rows)
    else:
        known, codes = task.classes, label_codes(read_labels(answers, rows), task.classes)
    if (codes < 0).any():
        raise ValueError(
            f"It answers {listing(list(dict.fromkeys(answers[codes < 0].tolist())))}, but the "
            f"model has costs only for {listing(known)}."
        )
    return codes


def _shared_groups(rival: Policy, model: Policy) -> dict[int, int]:
    """Return the model's number of each group that the rival has too: by its columns, or name."""
    shared, ours = {}, list(model.schema.costly.items())
    for group, (name, header) in enumerate(rival.schema.costly.items()):
        for number, (own_name, own) in enumerate(ours):
            if header.labels and own.labels:
                is_same = set(header.labels) == set(own.labels)
            else:
                is_same = name == own_name and header.width == own.width
            if is_same and (group not in shared or name == own_name):
                shared[group] = number
    return shared


def _charges(rival: Prices, model: Prices, shared: dict[int, int]) -> Prices:
    """Return the model's prices and fees, and the rival's own for groups that only it has."""
    own = rival.own.copy()
    own[:, list(shared)] = model.own[:, list(shared.values())]
    if len(shared) < own.shape[1]:
        return replace(rival, own=own)
    fees = [([g for g in shared if shared[g] in groups], fee) for groups, fee in model.fees]
    return replace(rival, own=own, fees=fees)


def _estimate(
    model: LogEvaluation, values: Floats, bought: Bools, known: Bools
) -> tuple[Floats, Floats]:
    """Estimate a rule's values on a log, doubly robustly, and tell the rows that it can't judge.

    A function shows no steps, so the rows that have all that it buys correct a regression for the
    others, each by its odds of lacking that. The regression reads y and the first stage's answer.
    """
    counted, weight = model.weight > 0, model.weight
    odds, uncovered = np.zeros(len(known)), np.zeros(len(known), dtype=bool)
    for basket in np.unique(bought[counted], axis=0):
        if groups := np.flatnonzero(basket).tolist():
            rows = (bought == basket).all(axis=1) & counted
            rare = model.log.no_overlap(groups)[rows[counted]]
            uncovered[rows] = rare & ~known[rows]
            chance = model.log.propensity(groups)[rows[counted]]
            odds[rows] = 1 / np.where(rare | ~known[rows], 1, chance) - 1
    judged = known & counted & bought.any(axis=1)
    if weight @ odds <= 0 or judged.sum() < min(_LEAST_JUDGED, (~known).sum()):
        uncovered = ~known
    # A row that can't be judged pays, and keeps the first stage's answer.
    start = np.zeros_like(values)
    start[:, 1] = values[:, 1]
    if model.task.must_buy:
        start[:, 0] = values[known, 0].mean()
        basis = np.ones((len(known), 1))
    else:
        first = model.along([])
        start[:, 0] = first.error_cost
        basis = np.column_stack([np.ones(len(known)), first.error_cost / model.task.unit])
        if model.task.classes is not None:
            start[:, 2:] = first.chosen(len(model.task.classes))
            basis = np.column_stack([basis, model.task.as_numbers(model.truth)])
    lacking = ~known & ~uncovered
    if not weight @ lacking:
        return np.where(known[:, None], values, start), 1.0 * uncovered
    odds *= (weight @ lacking) / (weight @ odds)  # steadier than raw odds
    root = np.sqrt(weight * odds)[judged, None]
    start[:, 1] = 0
    change = np.where(known[:, None], values - start, 0)
    guess = basis @ np.linalg.lstsq(root * basis[judged], root * change[judged], rcond=None)[0]
    change = np.where(known[:, None], change + odds[:, None] * (change - guess), guess)
    change[uncovered] = 0
    change[uncovered, 1] = values[uncovered, 1]
    return start + change, 1.0 * uncovered
