"""A clinic's table, some cards for it, and a reader who has only the printed text."""

import json
import operator
import re
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from sklearn_twostage import MultiStageScorecard

GROUPS = {"blood": ["marker", "culture"], "scan": ["size"], "noise": ["noise"]}
PRICES = {"blood": 0.02, "scan": 0.03, "noise": 0.02}
CHEAP = ["age", "smoker", "ward"]
NEW_GAPS = pytest.mark.filterwarnings("ignore:.*but never was in fit")


def true_score(X, blood=True, scan=True):
    """All that the cheap columns and some tests tell of a row's class."""
    score = 2.0 * (X.age >= 60) + 2 * X.age.isna() + 2 * X.smoker - 2 * (X.ward == "east")
    score += blood * (4 * (X.marker >= 0.5) + 3 * (X.culture == "staph"))
    return score + scan * 4 * (X["size"] >= 25)


def clinic(n_rows, seed=0, n_classes=2):
    """Every kind of column matters, and so do gaps. Many values lie on round numbers."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "age": rng.integers(20, 90, n_rows).astype(float),
            "marker": rng.normal(size=n_rows).round(1),
            "smoker": rng.random(n_rows) < 0.3,
            "ward": rng.choice(["east", "north", "south", "west"], n_rows),
            "size": rng.gamma(4, 5, n_rows).round(),
            "culture": rng.choice(["none", "staph", "strep"], n_rows, p=[0.6, 0.2, 0.2]),
            "noise": rng.normal(size=n_rows),
        }
    )
    X.loc[rng.random(n_rows) < 0.15, "age"] = np.nan
    X.loc[rng.random(n_rows) < 0.1, "marker"] = np.nan
    score = true_score(X) + rng.logistic(size=n_rows) * 0.7
    if n_classes == 2:
        return X, np.where(score > 5.5, "ill", "well")
    return X, np.array(["low", "mid", "severe"])[np.digitize(score, [2.5, 6.5])]


def scorecard(**params):
    defaults = {"c": PRICES, "costly_features": GROUPS, "cv": 2, "random_state": 0}
    return MultiStageScorecard(**defaults | params)


@cache
def fitted(n_classes=2, empty_means="not_bought"):
    return scorecard(empty_means=empty_means, max_rules=12).fit(*clinic(800, 0, n_classes))


def served(n_rows, seed):
    """Return a whole table with some empty results, what is in hand, and what can't be had."""
    X, rng = clinic(n_rows, seed)[0], np.random.default_rng(seed)
    in_hand = X.copy()
    for columns in GROUPS.values():
        X.loc[rng.random(n_rows) < 0.15, columns] = None
        in_hand[columns] = X[columns]
        in_hand.loc[rng.random(n_rows) < 0.6, columns] = None
    return X, in_hand, pd.DataFrame(rng.random((n_rows, 3)) < 0.2, columns=list(GROUPS))


_WORDS = {"below": "lt", "at most": "le", "above": "gt", "at least": "ge"}


def holds(conditions, row):
    if " and " in conditions:
        return all(holds(part, row) for part in conditions.split(" and "))
    if conditions == "always":
        return True
    name, said = conditions.split(" ", 1)
    if pd.isna(value := row[name]) or said.endswith("blank"):
        return said == ("is blank" if pd.isna(value) else "is not blank")
    if said in ("is yes", "is no"):
        return value == (said == "is yes")
    if said.startswith("is "):
        return (value in map(json.loads, re.findall('".*?"', said))) != ("other than" in said)
    words, number = said.rsplit(" ", 1)
    return getattr(operator, _WORDS[words])(value, float(number))


def _covers(case, totals, classes):
    if lead := re.fullmatch(r"If (\w+) leads(?: by (\d+) or more)?", case):
        second, first = sorted(totals)[-2:]
        return lead[1] == classes[totals.index(first)] and first - second >= int(lead[2] or 0)
    if band := re.fullmatch(r"Total (-?\d+) ?(.*)", case):
        edge, end = int(band[1]), band[2]
        ends = {"or less": (-np.inf, edge), "or more": (edge, np.inf)}
        first, last = ends.get(end) or (edge, int(end[3:] or edge))
        return first <= totals[0] <= last
    return case in ("Otherwise", "Any total", "Any totals")


def _verdict(lines, totals, classes):
    """Return the answer for now, and the test to order if there is one."""
    leader = classes and classes[totals.index(max(totals))]
    if lines == ["Answer with the class that leads."]:
        return leader, None
    cases = [line.split(": ") for line in lines]
    verb, name = next(
        re.findall(r"\w+", action)[:2] for case, action in cases if _covers(case, totals, classes)
    )
    if verb == "answer":
        return name, None
    assert cases[-1][0] == f"Without {name}"
    if leader:
        return leader, name
    yes, cut, no = re.match(
        r"answer (\w+) .* (-?\d+) or more, otherwise (\w+)", cases[-1][1]
    ).groups()
    return yes if totals[0] >= int(cut) else no, name


def by_hand(text, row, in_hand=(), unavailable=()):
    """Follow a printed card for one row. Return its answer, and the tests that it ordered."""
    notes, *steps = (part.splitlines() for part in text.split("\n\n"))
    totals, classes, ordered = None, None, []
    for k, (_, *lines) in enumerate(steps):
        verdicts = [line.strip() for line in lines if line.endswith(".")]
        for line in lines[: -len(verdicts)]:
            if not (rule := re.match(r"((?: +[+-]?\d+)+)  (.*)", line)):
                classes = line.split()
                continue
            points = np.array(rule[1].split(), dtype=int) * holds(
                rule[2].removesuffix(" (on top of the line above)"), row
            )
            totals = points if totals is None else totals + points
        answer, test = _verdict(verdicts, totals.tolist(), classes)
        if k + 1 < len(steps) and steps[k + 1][0].removeprefix("After ") in in_hand:
            continue
        if test is None or test in unavailable:
            break
        ordered.append(test)
        is_blank = all(pd.isna(row[column]) for column in GROUPS[test])
        if is_blank and "A test that comes back blank is a result." not in notes:
            break
    return answer, ordered


#: A card in format 1, as a user may have stored it. It must always load, and answer as it does now.
GUIDELINE = Path(__file__).with_name("format_1_two_classes.json").read_text()

#: The same for three classes.
TRIAGE = Path(__file__).with_name("format_1_three_classes.json").read_text()

CARDS = {
    "two classes": fitted,
    "empty is a result": lambda: fitted(2, "result"),
    "three classes": lambda: fitted(3),
    "guideline": lambda: MultiStageScorecard.from_dict(json.loads(GUIDELINE)),
    "triage": lambda: MultiStageScorecard.from_dict(json.loads(TRIAGE)),
}
