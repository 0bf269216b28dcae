"""Write a card for people, as plain text and as HTML. Both say the same."""

import json
import re
from collections.abc import Sequence
from html import escape
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from ..._typing import Ints
from .card import COMPARISONS, Card, Condition, Leads, PointRule, Tariff, Thresholds

_WORDS = {"<": "below", "<=": "at most", ">": "above", ">=": "at least"}
_STYLE = """
.twostage-card {max-width: 44em}
.twostage-card table {border-collapse: collapse; margin: 0 0 1em; width: 100%}
.twostage-card td, .twostage-card th {padding: 0.15em 0.6em; text-align: left}
.twostage-card th {background: #8883}
.twostage-card .points {text-align: right; white-space: nowrap; width: 1%}
.twostage-card .rule td {border-bottom: 1px solid #8883}
.twostage-card .verdict td {font-weight: bold}
"""


class Section(NamedTuple):
    """A step in words. Each of its rules has a cell for each total, and then its conditions."""

    title: str
    totals: list[str]
    rules: list[list[str]]
    verdicts: list[str]


class Test(NamedTuple):
    name: str
    price: float

    @property
    def order(self) -> str:
        return f"order {self.name} (price {_number(float(f'{self.price:.6g}'))})"


def _name(name: Any) -> str:
    """Quote a name that could be mistaken for a part of the card."""
    text = str(name)
    is_plain = text.isprintable() and text == text.strip() and " and " not in text and text
    return text if is_plain and '"' not in text else _quoted(text)


def _labels(card: Card) -> list[str]:
    """Name the classes. A bare number would be mistaken for points."""
    is_bare = all(re.fullmatch(r"[-+]?[\d.]+", str(label)) for label in card.classes)
    return ["class " * is_bare + _name(label) for label in card.classes]


def _test_name(card: Card, group: int) -> str:
    name = card.groups[group].name
    return _name(name) if isinstance(name, str) else f"group {name}"


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=not text.isprintable())


def _number(value: float) -> str:
    """Write a threshold in full, since a reader must get the model's answer on it."""
    if 1e-7 < abs(value) < 1e16 or not value:
        return np.format_float_positional(value + 0.0, trim="-")
    return repr(value)


def _signed(points: int) -> str:
    return f"{points:+d}" if points else "0"


def _condition(card: Card, condition: Condition) -> str:
    column, op = card.columns[condition.column], condition.op
    if op in ("missing", "present"):
        said = "is blank" if op == "missing" else "is not blank"
    elif column.kind == "boolean":
        said = "is yes" if op == ">" else "is no"
    elif op in _WORDS:
        said = f"{_WORDS[op]} {_number(condition.value)}"
    else:
        names = " or ".join(_quoted(column.categories[code]) for code in condition.value)
        names = f"({names})" if len(condition.value) > 1 else names
        said = f"is {names}" if op == "in" else f"is other than {names}"
    return f"{_name(column.name)} {said}"


def rule_text(card: Card, rule: PointRule) -> str:
    return " and ".join(_condition(card, condition) for condition in rule.conditions)


def _chance(verdict: Thresholds, total: int, *, up: bool) -> str:
    """Round a chance away from the totals that it bounds, so that the bound is true."""
    assert verdict.log_odds is not None
    percent = 100 * expit(verdict.log_odds[0] + verdict.log_odds[1] * total)
    scale = 1 if 1 <= percent <= 99 else 10
    return f"{(np.ceil if up else np.floor)(percent * scale) / scale:g}%"


def _possible_totals(rules: Sequence[PointRule]) -> Ints:
    """Return all totals that a row can have, and maybe more. If they are very many, return none."""
    parts = [[0, rule.points[0]] for rule in rules if len(rule.conditions) > 1]
    singles = [(own[0], points[0]) for own, points in rules if len(own) == 1]
    for column in {condition.column for condition, _ in singles}:
        own = [(condition, x) for condition, x in singles if condition.column == column]
        named = np.hstack([0.0, *(c.value for c, _ in own if c.value is not None)])
        cells = np.r_[np.nan, named, np.nextafter(named, -np.inf), np.nextafter(named, np.inf)]
        parts.append(np.unique(sum(x * c.holds(cells) for c, x in own)).tolist())
    totals = np.zeros(1, dtype=np.intp)
    for part in parts:
        if len(totals := np.unique(np.add.outer(totals, part))) > 10_000:
            return totals[:0]
    return totals


def _bands(card: Card, verdict: Thresholds, test: Test | None, totals: Ints) -> list[str]:
    low, cut, high = verdict.stop_up_to, verdict.answer_from, verdict.stop_from
    yes, no = (_labels(card)[k] for k in (verdict.points_for, 1 - verdict.points_for))

    def stop(edge: int, side: str, answer: str, bound: str) -> str:
        line = f"Total {edge} or {side}: answer {answer}"
        if verdict.log_odds is None:
            return f"{line}."
        if side == "less":
            chance = _chance(verdict, max(totals[totals <= edge], default=edge), up=True)
        else:
            chance = _chance(verdict, min(totals[totals >= edge], default=edge), up=False)
        return f"{line} (chance of {yes} at {bound} {chance})."

    below = [] if low is None else [stop(low, "less", no, "most")]
    above = [] if high is None else [stop(high, "more", yes, "least")]
    if test is None or (low, high) == (cut - 1, cut):
        return below + above
    if low is None:
        span = "Any total" if high is None else f"Total {high - 1} or less"
    elif high is None:
        span = f"Total {low + 1} or more"
    else:
        span = f"Total {low + 1}" + f" to {high - 1}" * (high > low + 2)
    fallback = f"Without {test.name}: answer {yes} at a total of {cut} or more, otherwise {no}."
    return [*below, f"{span}: {test.order}.", *above, fallback]


def _leads(card: Card, verdict: Leads, test: Test | None) -> list[str]:
    if test is None or all(lead == 0 for lead in verdict.stop_at_lead):
        return ["Answer with the class that leads."]
    stops = [
        f"If {name} leads{f' by {lead} or more' * bool(lead)}: answer {name}."
        for name, lead in zip(_labels(card), verdict.stop_at_lead, strict=True)
        if lead is not None
    ]
    order = f"{'Otherwise' if stops else 'Any totals'}: {test.order}."
    return [*stops, order, f"Without {test.name}: answer with the class that leads."]


def _narrows(rule: PointRule, wider: PointRule) -> bool:
    """Tell if two lines look like bands of one value, of which a reader might count only one."""
    if len(rule.conditions + wider.conditions) > 2:
        return False
    (column, op, value), (other, other_op, edge) = rule.conditions + wider.conditions
    is_alike = column == other and op in COMPARISONS and op[0] == other_op[0]
    return is_alike and COMPARISONS[other_op](value, edge)


def _section(card: Card, k: int, test: Test | None) -> Section:
    step = card.steps[k]
    title = "Start" if step.group is None else f"After {_test_name(card, step.group)}"
    rules = [[*map(_signed, rule.points), rule_text(card, rule)] for rule in step.rules]
    for line, (above, rule) in zip(rules[1:], pairwise(step.rules), strict=True):
        line[-1] += " (on top of the line above)" * _narrows(rule, above)
    if isinstance(step.verdict, Thresholds):
        if not card.rules and not card.order:
            answer = _labels(card)[int(step.verdict.answers(np.zeros((1, 1)))[0])]
            return Section(title, ["points"], [], [f"Any total: answer {answer}."])
        totals = _possible_totals([rule for own in card.steps[: k + 1] for rule in own.rules])
        return Section(title, ["points"], rules, _bands(card, step.verdict, test, totals))
    base = [[*map(_signed, step.base), "always"]] * any(step.base)
    return Section(title, _labels(card), base + rules, _leads(card, step.verdict, test))


def _sections(card: Card, tariff: Tariff) -> list[Section]:
    names = [_test_name(card, group) for group in card.order]
    tests = [*map(Test, names, tariff.along(card.order)), None]
    return [_section(card, k, test) for k, test in enumerate(tests)]


def _instructions(card: Card) -> list[str]:
    notes = ["Add the points of every line that holds, and carry the total from step to step."]
    if len(card.classes) > 2:
        notes = [
            "Keep a total for each class. Add the points of every line that holds, and carry the",
            "totals from step to step. The highest total leads, by its margin over the second.",
            "In a tie, the one further left leads.",
        ]
    notes.append('A blank value meets no condition but "is blank".')
    if any(card.columns[j].kind == "boolean" for j in card.used_columns):
        notes[-1] += " Yes is true or 1."
    if card.order:
        notes.append("If you already have the next step's result, go on to it whatever the total.")
        notes += ["A later result counts only once you reach its step."] * (len(card.order) > 1)
        blank = ", or comes back all blank" * (not card.empty_is_result)
        notes.append(f'If a test can\'t be had{blank}, stop and follow the line "Without".')
        notes += ["A test that comes back blank is a result."] * card.empty_is_result
    return notes


def to_text(card: Card, tariff: Tariff) -> str:
    lines = _instructions(card)
    for title, totals, rules, verdicts in _sections(card, tariff):
        table = [[*totals, ""], *rules] if len(totals) > 1 and rules else rules
        widths = [max(3, *map(len, column)) for column in zip(*table, strict=True)]
        lines += ["", title]
        for *points, conditions in table:
            lines.append("  ".join(["", *map(str.rjust, points, widths), conditions]).rstrip())
        lines += [f"  {verdict}" for verdict in verdicts]
    return "\n".join(lines)


def to_html(card: Card, tariff: Tariff) -> str:
    def row(kind: str, tag: str, words: str, points: list[str]) -> str:
        cells = "".join(f'<{tag} class="points">{escape(cell)}</{tag}>' for cell in points)
        return f'<tr class="{kind}"><{tag}>{escape(words)}</{tag}>{cells}</tr>'

    parts = [f"<style>{_STYLE}</style>", f"<p>{escape(' '.join(_instructions(card)))}</p>"]
    for title, totals, rules, verdicts in _sections(card, tariff):
        parts += ["<table>", row("step", "th", title, totals)]
        parts += [row("rule", "td", conditions, points) for *points, conditions in rules]
        wide = f'<tr class="verdict"><td colspan="{1 + len(totals)}">'
        parts += [*(f"{wide}{escape(verdict)}</td></tr>" for verdict in verdicts), "</table>"]
    return "\n".join(['<div class="twostage-card">', *parts, "</div>"])
