"""A card as plain JSON data. This is a stored format: whatever a release wrote must still load."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, NoReturn

import numpy as np

from ..._data.cells import as_category
from ..._data.header import listing
from .card import (
    COMPARISONS,
    Card,
    CardColumn,
    CardGroup,
    CardStep,
    Condition,
    Leads,
    PointRule,
    Tariff,
    Thresholds,
)

FORMAT = 1
#: For each kind of column, the conditions that it takes besides "missing" and "present".
_OPS = {"number": [*COMPARISONS], "boolean": ["is"], "category": ["in", "not in"], "other": []}
#: Far beyond any card, and small enough for totals to stay exact in a database's integers.
_MAX_POINTS = 10**6


def _plain(name: Any) -> Any:
    return name if isinstance(name, str | int | float) else str(name)


def _condition_data(card: Card, condition: Condition) -> list[Any]:
    (name, kind, categories), op, value = card.columns[condition.column], *condition[1:]
    if value is None:
        return [name, op]
    if kind == "boolean":
        return [name, "is", op == ">"]
    return [name, op, [categories[code] for code in value] if kind == "category" else value]


def _step_data(card: Card, step: CardStep) -> dict[str, Any]:
    def points(own: Sequence[int]) -> Any:
        return own[0] if len(own) == 1 else list(own)

    data = {} if step.group is None else {"after": _plain(card.groups[step.group].name)}
    data["rules"] = [
        {"if": [_condition_data(card, c) for c in rule.conditions], "points": points(rule.points)}
        for rule in step.rules
    ]
    verdict, goes_on = step.verdict, step is not card.steps[-1]
    if isinstance(verdict, Thresholds):
        data["answer_from"] = verdict.answer_from
        stops: dict[str, Any] = {"stop_up_to": verdict.stop_up_to, "stop_from": verdict.stop_from}
    else:
        data["always"], stops = list(step.base), {"stop_at_lead": list(verdict.stop_at_lead)}
    data |= stops if goes_on else {}
    if verdict.log_odds:
        at_zero, per_point = verdict.log_odds
        data["log_odds"] = {"at_zero": np.array(at_zero).tolist(), "per_point": per_point}
    return data


def to_dict(card: Card, tariff: Tariff) -> dict[str, Any]:
    def names(groups: Sequence[int]) -> list[Any]:
        return [_plain(card.groups[group].name) for group in groups]

    data: dict[str, Any] = {"format": FORMAT, "classes": list(map(_plain, card.classes))}
    if isinstance(verdict := card.steps[0].verdict, Thresholds):
        data["points_for"] = data["classes"][verdict.points_for]
    return data | {
        "steps": [_step_data(card, step) for step in card.steps],
        "groups": [
            {
                "name": _plain(name),
                "columns": [card.columns[j].name for j in columns],
                "price": tariff.prices[g],
                "requires": names(tariff.requires[g]),
            }
            for g, (name, columns) in enumerate(card.groups)
        ],
        "shared_costs": [{"groups": names(groups), "fee": fee} for groups, fee in tariff.fees],
        "max_spend": tariff.max_spend,
        "cost_matrix": tariff.cost_matrix,
        "empty_means": "result" if card.empty_is_result else "not_bought",
        "columns": [
            {"name": name, "kind": kind} | ({"categories": list(own)} if kind == "category" else {})
            for name, kind, own in card.columns
        ],
        "by_position": card.by_position,
    }


@dataclass(frozen=True)
class _Entry:
    """A part of the data that knows where it stands, so that an error can name it."""

    value: Any
    path: str

    def fail(self, problem: str) -> NoReturn:
        raise ValueError(f"{self.path} {problem}")

    def expect(self, is_valid: Any, wanted: str) -> None:
        if not is_valid:
            got = repr(self.value)
            self.fail(f"must be {wanted}, got {got if len(got) < 80 else got[:77] + '...'}.")

    def fields(self, *required: str, **defaults: Any) -> dict[str, "_Entry"]:
        self.expect(isinstance(self.value, Mapping), f"a dict with the keys {list(required)}")
        if unknown := [key for key in self.value if key not in (*required, *defaults)]:
            self.fail(f"can't have the key {unknown[0]!r}. It takes {[*required, *defaults]}.")
        if absent := [key for key in required if key not in self.value]:
            self.fail(f"lacks the key {absent[0]!r}.")
        values = {**defaults, **self.value}
        return {key: _Entry(value, f"{self.path}[{key!r}]") for key, value in values.items()}

    def items(self, least: int = 0, most: float = np.inf) -> list["_Entry"]:
        size = {least: f"{least}", np.inf: f"at least {least}"}.get(most, f"{least} to {most}")
        is_list = isinstance(self.value, list | tuple) and least <= len(self.value) <= most
        self.expect(is_list, f"a list of {size} item(s)" if least else "a list")
        return [_Entry(item, f"{self.path}[{k}]") for k, item in enumerate(self.value)]

    def number(self, least: float = -np.inf) -> float:
        is_number = isinstance(self.value, Real) and not isinstance(self.value, bool)
        is_valid = (
            is_number and least <= self.value and abs(self.value) <= np.finfo(float).max.item()
        )
        self.expect(is_valid, "a finite number" + f" of at least {least}" * (least > -np.inf))
        return float(self.value)

    def whole(self, least: float = -np.inf) -> int:
        self.expect(self.number(least).is_integer(), "a whole number")
        self.expect(abs(self.value) <= _MAX_POINTS, f"within {_MAX_POINTS:,} of zero")
        return int(self.value)

    def whole_or_none(self, least: float = -np.inf) -> int | None:
        return None if self.value is None else self.whole(least)

    def name(self) -> Any:
        is_name = isinstance(self.value, str | int | float) and self.value == self.value
        self.expect(is_name, "a text or a number")
        return self.value

    def among(self, choices: Collection[Any]) -> int:
        self.expect(self.name() in choices, f"one of {listing(list(choices), 12)}")
        return list(choices).index(self.value)


def _distinct(entries: Sequence[_Entry]) -> list[Any]:
    seen: dict[Any, _Entry] = {}
    for entry in entries:
        if seen.setdefault(entry.name(), entry) is not entry:
            entry.fail(f"repeats {entry.value!r}, which is in {seen[entry.value].path}.")
    return list(seen)


def _read_columns(entry: _Entry) -> tuple[CardColumn, ...]:
    columns = [item.fields("name", kind="number", categories=[]) for item in entry.items(1)]
    _distinct([own["name"] for own in columns])
    found = []
    for own in columns:
        name, kind, listed = own["name"], own["kind"], own["categories"]
        name.expect(isinstance(name.value, str), "a text")
        kind.among(_OPS)
        listed.expect(kind.value == "category" or not listed.value, "left out for this kind")
        categories = _distinct([replace(x, value=as_category(x.name())) for x in listed.items()])
        found.append(CardColumn(name.value, kind.value, tuple(categories)))
    return tuple(found)


def _read_groups(
    fields: Mapping[str, _Entry], columns: Sequence[CardColumn], n_classes: int
) -> tuple[tuple[CardGroup, ...], Tariff]:
    groups = [x.fields("name", "columns", "price", requires=[]) for x in fields["groups"].items()]
    names, labels = _distinct([own["name"] for own in groups]), [own.name for own in columns]
    _distinct([column for own in groups for column in own["columns"].items(1)])
    fees = [item.fields("groups", "fee") for item in fields["shared_costs"].items()]
    cap, matrix, size = fields["max_spend"], fields["cost_matrix"], (n_classes, n_classes)
    costs = None
    if matrix.value is not None:
        costs = [[cell.number() for cell in row.items(*size)] for row in matrix.items(*size)]
    tariff = Tariff(
        [own["price"].number(0) for own in groups],
        [([x.among(names) for x in own["groups"].items(1)], own["fee"].number(0)) for own in fees],
        [[item.among(names) for item in own["requires"].items()] for own in groups],
        None if cap.value is None else cap.number(0),
        costs,
    )
    places = [tuple(item.among(labels) for item in own["columns"].items()) for own in groups]
    return tuple(map(CardGroup, names, places)), tariff


def _read_condition(entry: _Entry, card: Card, known: Collection[int]) -> Condition:
    name, op, *rest = entry.items(2, 3)
    column = card.columns[j := name.among([own.name for own in card.columns])]
    if j not in known:
        name.fail(f"is {name.value!r}, which this step has not bought yet. Move the rule down.")
    if column.kind == "other":
        name.fail(f"is {name.value!r}, which has the kind 'other'. Give it a kind in 'columns'.")
    op.among([*_OPS[column.kind], "missing", "present"])
    if op.value in ("missing", "present"):
        entry.expect(not rest, f"[column, {op.value!r}], without a value")
        return Condition(j, op.value)
    value = entry.items(3, 3)[2]
    if column.kind == "boolean":
        value.expect(isinstance(value.value, bool), "true or false")
        return Condition(j, ">" if value.value else "<=", 0.0)
    if column.kind == "number":
        return Condition(j, op.value, value.number())
    listed = [replace(item, value=as_category(item.name())) for item in value.items(1)]
    return Condition(j, op.value, tuple(item.among(column.categories) for item in listed))


def _read_verdict(
    own: Mapping[str, _Entry], n_classes: int, points_for: int, is_last: bool
) -> Thresholds | Leads:
    log_odds: Any = None
    if own["log_odds"].value is not None:
        odds = own["log_odds"].fields("at_zero", "per_point")
        at_zero, size = odds["at_zero"], (n_classes, n_classes)
        zero = (
            at_zero.number() if n_classes == 2 else tuple(x.number() for x in at_zero.items(*size))
        )
        log_odds = zero, odds["per_point"].number(0)
    if n_classes > 2:
        if is_last:
            return Leads((0,) * n_classes, log_odds)
        leads = own["stop_at_lead"].items(n_classes, n_classes)
        return Leads(tuple(lead.whole_or_none(0) for lead in leads), log_odds)
    cut = own["answer_from"].whole()
    if is_last:
        return Thresholds(points_for, cut, cut - 1, cut, log_odds)
    low, high = own["stop_up_to"].whole_or_none(), own["stop_from"].whole_or_none()
    own["stop_up_to"].expect(low is None or low < cut, f"below 'answer_from', which is {cut}")
    own["stop_from"].expect(high is None or high >= cut, f"at least 'answer_from', which is {cut}")
    return Thresholds(points_for, cut, low, high, log_odds)


def _read_steps(entry: _Entry, card: Card, tariff: Tariff, points_for: int) -> list[CardStep]:
    n, names = len(card.classes), [group.name for group in card.groups]
    steps: list[CardStep] = []
    order: list[int] = []
    known = set(card.cheap_columns)

    def points(entry: _Entry) -> tuple[int, ...]:
        return tuple(item.whole() for item in ([entry] if n == 2 else entry.items(n, n)))

    for item in (items := entry.items(1)):
        is_last, group = item is items[-1], None
        stops = [] if is_last else ["stop_up_to", "stop_from"] if n == 2 else ["stop_at_lead"]
        keys = ["after"] * bool(steps) + ["answer_from"] * (n == 2) + stops
        own = item.fields(*keys, rules=[], log_odds=None, **{"always": [0] * n} if n > 2 else {})
        if steps:
            after = own["after"]
            after.expect((group := after.among(names)) not in order, "a group of no earlier step")
            if lacking := [names[g] for g in tariff.requires[group] if g not in order]:
                after.fail(f"is {after.value!r}, which requires {lacking} in earlier steps.")
            order.append(group)
            if not tariff.affords(order):
                after.fail(f"takes the spend to {sum(tariff.along(order)):g}, past 'max_spend'.")
            known.update(card.groups[group].columns)
        rules = tuple(
            PointRule(
                tuple(_read_condition(part, card, known) for part in rule["if"].items(1, 2)),
                points(rule["points"]),
            )
            for rule in (rule.fields("if", "points") for rule in own["rules"].items())
        )
        base = points(own["always"]) if n > 2 else (0,)
        steps.append(CardStep(group, rules, base, _read_verdict(own, n, points_for, is_last)))
    return steps


def from_dict(data: Any) -> tuple[Card, Tariff]:
    """Check plain data, and return what it describes."""
    root = _Entry(data, "card")
    if isinstance(data, Mapping) and _Entry(data.get("format"), "card['format']").whole(1) > FORMAT:
        root.fail(f"has format {data['format']}, but this release reads up to {FORMAT}. Upgrade.")
    fields = root.fields(
        *("format", "classes", "steps", "columns"),
        points_for=None,
        groups=[],
        shared_costs=[],
        max_spend=None,
        cost_matrix=None,
        empty_means="not_bought",
        by_position=False,
    )
    entry, points_for, by_position = fields["classes"], fields["points_for"], fields["by_position"]
    classes = _distinct(entry.items(2))
    entry.expect(len({isinstance(x, str) for x in classes}) == 1, "all texts or all numbers")
    entry.expect(classes == sorted(classes), f"in sorted order, {listing(sorted(classes))}")
    if len(classes) > 2:
        points_for.expect(points_for.value is None, "left out with more than two classes")
    else:
        points_for.expect(points_for.value is not None, "the class that points speak for")
    by_position.expect(isinstance(by_position.value, bool), "true or false")
    columns = _read_columns(fields["columns"])
    groups, tariff = _read_groups(fields, columns, len(classes))
    empty_is_result = bool(fields["empty_means"].among(["not_bought", "result"]))
    card = Card(columns, groups, tuple(classes), (), by_position.value, empty_is_result)
    steps = _read_steps(
        fields["steps"], card, tariff, len(classes) == 2 and points_for.among(classes)
    )
    return replace(card, steps=tuple(steps)), tariff
