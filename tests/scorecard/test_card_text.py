"""Whoever follows the printed card gets the model's purchases and answers."""

import json
import re
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from card_cases import (
    CARDS,
    CHEAP,
    GROUPS,
    GUIDELINE,
    NEW_GAPS,
    by_hand,
    clinic,
    holds,
    scorecard,
    served,
)
from sklearn import config_context

from sklearn_twostage import MultiStageScorecard


def names_in(mask):
    return [{group for group, x in zip(GROUPS, row, strict=True) if x} for row in np.array(mask)]


@pytest.mark.parametrize("name", CARDS)
def test_the_text_gives_the_answers_and_purchases_of_predict(name):
    card, X = CARDS[name](), clinic(500, 1)[0]
    text = card.to_text()
    answers, ordered = zip(*(by_hand(text, row) for row in X.to_dict("records")), strict=True)
    assert list(answers) == card.predict(X).tolist()
    assert list(map(set, ordered)) == names_in(card.purchases(X))
    assert len(set(answers)) == len(card.classes_)
    assert len(set(map(len, ordered))) > 1
    assert len(re.findall(r"^ +[+-]?\d.*(?<!always)$", text, re.MULTILINE)) == card.n_rules_


@NEW_GAPS
@pytest.mark.parametrize("name", CARDS)
def test_the_text_covers_results_in_hand_empty_results_and_outages(name):
    card, (X, in_hand, unavailable) = CARDS[name](), served(500, 2)
    held = np.column_stack([in_hand[columns].notna().any(axis=1) for columns in GROUPS.values()])
    cases = zip(X.to_dict("records"), names_in(held), names_in(unavailable), strict=True)
    text = card.to_text()
    answers, ordered = zip(*(by_hand(text, *case) for case in cases), strict=True)
    done = card.acquire(in_hand, lambda g, rows: X[GROUPS[g]].iloc[rows], unavailable=unavailable)
    assert done.predictions.tolist() == list(answers)
    assert names_in(done.bought) == list(map(set, ordered))
    first = [tests[0] if tests else None for tests in ordered]
    assert card.next_purchase(in_hand, unavailable=unavailable).tolist() == first


def test_single_rows_get_the_answers_of_a_batch():
    card, X = CARDS["two classes"](), clinic(25, 3)[0]
    for k, answer in enumerate(card.predict(X)):
        row = X.iloc[[k]]
        assert card.predict(row)[0] == answer
        assert card.acquire(row[CHEAP], lambda g, _, row=row: row[GROUPS[g]]).predictions == answer


def test_single_precision_values_on_a_threshold_fall_where_a_reader_puts_them():
    tenths = np.tile(np.arange(10), 8)
    for edge in (1, 3, 7, 9):  # as float32, some of these lie above their tenth and some below
        X = pd.DataFrame({"x": tenths / 10, "z": 0.0})
        card = scorecard(c=0.1, costly_features=["z"]).fit(X.astype("float32"), tenths >= edge)
        answers = [by_hand(card.to_text(), row)[0] for row in X.to_dict("records")]
        assert answers == list(map(str, tenths >= edge))


def test_the_text_states_the_bill_and_true_bounds_on_the_chance():
    text = CARDS["guideline"]().to_text()
    assert "order blood (price 22.5)" in text  # with the fee
    assert "order scan (price 30)" in text
    assert "Total -1 or less: answer well (chance of ill at most 8%)." in text  # expit(-2.5)
    assert "Total 5 or more: answer ill (chance of ill at least 62%)." in text  # expit(0.5)


def test_flags_numbered_classes_and_stacked_lines_are_worded_for_a_reader():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"flag": rng.random(900) < 0.3, "x": rng.integers(0, 100, 900), "z": 0}) * 1
    y = 1 * (X.flag + (X.x < 40) + (X.x < 20) >= 2)
    text = scorecard(c=0.1, costly_features=["z"], monotonic_cst={"x": -1}).fit(X, y).to_text()
    lines = re.findall(r"^ +\+\d+  (.*)", text, re.MULTILINE)
    assert lines[:3] == ["flag is yes", "x below 40", "x below 20 (on top of the line above)"]
    assert "answer class 1 (chance of class 1 at least" in text


def test_a_card_without_rules_just_gives_its_answer():
    X = clinic(40)[0].assign(age=1.0, smoker=True, ward="east")
    card = scorecard(c=0.9).fit(X, ["a", "b", "b", "b"] * 10)
    assert card.to_text().endswith("Start\n  Any total: answer b.")


def test_a_chance_is_that_of_a_total_which_can_occur():
    data = json.loads(GUIDELINE)
    ages = [("<", 40, -4), (">=", 60, 4), (">=", 80, 5)]  # so the totals are -4, 0, 4 and 9
    data["steps"][0]["rules"] = [{"if": [["age", op, x]], "points": p} for op, x, p in ages]
    text = MultiStageScorecard.from_dict(data).to_text()
    assert "Total -1 or less: answer well (chance of ill at most 2%)." in text  # expit(-4)
    assert "Total 5 or more: answer ill (chance of ill at least 92%)." in text  # expit(2.5)


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts = set(), []
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)

    def handle_data(self, data):
        self.texts += [data] * (self.lasttag != "style")


@pytest.mark.parametrize("name", ["guideline", "triage"])
def test_the_html_has_the_words_of_the_text(name):
    card = CARDS[name]()
    shown = " ".join(Page(card._repr_html_()).texts).split()
    assert sorted(word for word in shown if word != "points") == sorted(
        word for word in card.to_text().split() if word != "points"
    )
    assert card._repr_mimebundle_()["text/html"] == card._repr_html_()


def test_names_stay_text():
    data = GUIDELINE
    for name in ("age", "east", "blood", "ill"):
        data = data.replace(f'"{name}"', json.dumps(f"<b>{name}</b> &amp;\nTotal 1"))
    card = MultiStageScorecard.from_dict(json.loads(data))
    page = Page(card._repr_html_())
    assert page.tags == {"div", "style", "p", "table", "tr", "th", "td"}
    assert 'After "<b>blood</b> &amp;\\nTotal 1"' in page.texts
    assert card.to_text().count("\n") == CARDS["guideline"]().to_text().count("\n")


def test_an_unfitted_card_is_shown_as_any_estimator():
    assert "sk-container" in scorecard()._repr_mimebundle_()["text/html"]
    with config_context(display="text"):
        assert "text/html" not in CARDS["guideline"]()._repr_mimebundle_()


def test_reasons_are_the_rules_that_favour_the_answer():
    columns = list(clinic(1)[0])
    rows = [[70, 1.0, True, "north", 30, "none", 0], [30, -1.0, False, "north", 30, "none", 0]]
    ill, well = CARDS["guideline"]().reasons(pd.DataFrame(rows, columns=columns), n=3)
    assert ill == [
        ('smoker is yes and ward is other than "east"', 3),
        ("age at least 60", 2),
        ('not (ward is ("east" or "west") and smoker is no)', 1),
    ]
    assert well == [
        ("marker at most -0.7 and culture is not blank", 2),
        ("not (marker above 0.3)", 4),
        ('not (smoker is yes and ward is other than "east")', 3),
    ]
    # The totals are 2, 3 and 5, so the runner-up is "mid".
    (severe,) = CARDS["triage"]().reasons(pd.DataFrame(rows[:1], columns=columns))
    assert severe == [("size above 25", 2), ("age at least 60", 1), ("smoker is yes", 1)]


@pytest.mark.parametrize("name", ["two classes", "three classes"])
def test_reasons_are_true_of_their_rows_and_name_no_unbought_test(name):
    card, X = CARDS[name](), clinic(200, 4)[0]
    found = card.reasons(X, n=2)
    for row, reasons, bought in zip(X.to_dict("records"), found, card.purchases(X), strict=True):
        known = {c: row[c] for c in CHEAP + [c for g in names_in([bought])[0] for c in GROUPS[g]]}
        for text, _ in reasons:
            assert not holds(text[5:-1], known) if text.startswith("not (") else holds(text, known)
    assert max(map(len, found)) == 2
