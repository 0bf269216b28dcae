"""A card as plain data: stored, edited and typed in."""

import json
import pickle
import re

import numpy as np
import pandas as pd
import pytest
from card_cases import CARDS, CHEAP, GROUPS, GUIDELINE, PRICES, TRIAGE, clinic, fitted, scorecard
from scipy.special import expit, softmax
from sklearn.base import clone

from sklearn_twostage import MultiStageScorecard, TwoStageWarning


def through_json(card):
    return MultiStageScorecard.from_dict(json.loads(json.dumps(card.to_dict(), allow_nan=False)))


@pytest.mark.parametrize("name", CARDS)
def test_json_and_pickles_keep_the_model(name):
    card = CARDS[name]()
    X, y = clinic(300, 1, len(card.classes_))
    stored = pickle.dumps(card)
    assert set(re.findall(rb"sklearn_twostage\._\w+", stored)) == {b"sklearn_twostage._state"}
    for twin in through_json(card), pickle.loads(stored):
        assert twin.to_dict() == card.to_dict()
        assert twin.to_text() == card.to_text()
        assert twin.score(X, y) == card.score(X, y)
        assert (twin.predict_proba(X) == card.predict_proba(X)).all()
        assert twin.feature_names_in_.tolist() == list(X)


def test_format_1_is_written_and_read_as_ever():
    card = CARDS["guideline"]()
    assert card.to_dict() == json.loads(GUIDELINE)
    rows = [
        [30, 9.0, False, "east", 99, "none", 0],  # -1
        [60, -9.0, True, "south", 0, "none", 0],  # 5
        [59, 0.3, False, "north", 99, "none", 0],  # 0, 0
        [None, 0.31, False, "north", 24, None, 0],  # 1, 5, 2
        [20, -0.7, True, None, 25, "none", 0],  # 0, -2
    ]
    X = pd.DataFrame(rows, columns=card.feature_names_in_)
    assert card.predict(X).tolist() == ["well", "ill", "well", "ill", "well"]
    assert card.predict_proba(X)[:, 0] == pytest.approx(expit([-2.5, 0.5, -3.5, 0.5, -5.5]))
    # One false alarm, and three bills.
    risk = (400 + 22.5 + 52.5 + 22.5) / 5
    assert card.score(X, ["well", "well", "well", "ill", "well"]) == pytest.approx(1 - risk)
    triage = CARDS["triage"]()
    assert triage.to_dict()["steps"] == json.loads(TRIAGE)["steps"]
    assert triage.predict(X).tolist() == ["low", "mid", "low", "low", "low"]
    assert triage.predict_proba(X)[0] == pytest.approx(softmax([0.8, 1.3, -1.0]))


def test_a_moved_threshold_changes_the_answers_and_not_the_probabilities():
    card, X = fitted(), clinic(300, 1)[0]
    data = card.to_dict()
    data["steps"][-1]["answer_from"] -= 1000
    edited, to_the_end = MultiStageScorecard.from_dict(data), card.purchases(X).sum(axis=1) == 2
    assert set(card.predict(X)[to_the_end]) == {"ill", "well"}
    assert (edited.predict(X) == np.where(to_the_end, "ill", card.predict(X))).all()
    assert edited.predict_proba(X) == pytest.approx(card.predict_proba(X))


def test_a_typed_in_card_can_be_refitted_on_its_own_terms():
    refitted = clone(CARDS["guideline"]()).set_params(cv=2).fit(*clinic(300)).to_dict()
    for key in ("groups", "shared_costs", "max_spend", "cost_matrix"):
        assert refitted[key] == json.loads(GUIDELINE)[key]


def test_arrays_and_a_separate_z_survive_json():
    X, y = clinic(200)
    array = X[["age", "size", "noise"]].to_numpy()
    card = scorecard(c=0.01, costly_features=[1, 2]).fit(array, y)
    assert (through_json(card).predict(array) == card.predict(array)).all()
    assert card.purchases(array).any()
    Z = {group: X[columns] for group, columns in GROUPS.items()}
    card = scorecard(c=PRICES, costly_features=None).fit(X[CHEAP], Z, y)
    assert (through_json(card).predict(X[CHEAP], Z) == card.predict(X[CHEAP], Z)).all()
    with pytest.warns(TwoStageWarning, match="No costly features"):
        card = scorecard(c=0.1, costly_features=None).fit(X, y)
    assert (through_json(card).predict(X) == card.predict(X)).all()


def test_the_values_of_unused_columns_are_not_stored():
    X, y = clinic(300)
    card = scorecard(max_rules=3).fit(X.assign(doctor=["Dr Who", "Dr No"] * 150), y)
    assert "Dr " not in json.dumps(card.to_dict())


ABSENT = object()
RULE = ("steps", 0, "rules", 0)
FAULTS = [
    (("format",), 2, "has format 2"),
    (("format",), ABSENT, "['format'] must be"),
    (("colums",), [], "can't have the key 'colums'"),
    (("classes",), ["well", "ill"], "['classes'] must be in sorted order"),
    (("classes",), ["ill", 1], "['classes'] must be all texts"),
    (("points_for",), ABSENT, "['points_for'] must be the class"),
    (("cost_matrix",), None, "['cost_matrix'] makes the worst error cost 1"),
    (("cost_matrix", 1), [1], "['cost_matrix'][1] must be a list of 2"),
    (("max_spend",), 50, "['steps'][2]['after'] takes the spend to 52.5"),
    (("columns", 1, "name"), "age", "['columns'][1]['name'] repeats 'age'"),
    (("columns", 0, "kind"), "other", "['if'][0][0] is 'age', which has the kind 'other'"),
    (("groups", 1, "columns"), ["marker"], "['groups'][1]['columns'][0] repeats"),
    (("groups", 0, "price"), -1, "['groups'][0]['price'] must be a finite number of at least 0"),
    (("groups", 0, "requires"), ["scan"], "['steps'][1]['after'] is 'blood', which requires"),
    (("steps",), [], "['steps'] must be a list of at least 1"),
    (("steps", 0, "stop_from"), ABSENT, "['steps'][0] lacks the key 'stop_from'"),
    (("steps", 0, "stop_from"), 2, "['steps'][0]['stop_from'] must be at least 'answer_from'"),
    (("steps", 0, "stop_up_to"), 3, "['steps'][0]['stop_up_to'] must be below 'answer_from'"),
    (("steps", 2, "after"), "blood", "['steps'][2]['after'] must be a group of no earlier"),
    (("steps", 2, "stop_from"), 3, "['steps'][2] can't have the key 'stop_from'"),
    ((*RULE, "points"), 1.5, "['rules'][0]['points'] must be a whole number"),
    ((*RULE, "points"), True, "['rules'][0]['points'] must be a finite number"),
    ((*RULE, "if"), ["age", ">", 3], "['rules'][0]['if'] must be a list of 1 to 2"),
    ((*RULE, "if", 0), ["Age", ">", 3], "['if'][0][0] must be one of ['age',"),
    ((*RULE, "if", 0), ["size", ">", 3], "is 'size', which this step has not bought"),
    ((*RULE, "if", 0), ["age", "in", [3]], "['if'][0][1] must be one of ['<',"),
    ((*RULE, "if", 0), ["age", ">", "3"], "['if'][0][2] must be a finite number"),
    ((*RULE, "if", 0), ["age", ">", np.nan], "['if'][0][2] must be a finite number"),
    ((*RULE, "if", 0), ["age", ">"], "['if'][0] must be a list of 3"),
    ((*RULE, "if", 0), ["age", "missing", False], "without a value"),
    ((*RULE, "if", 0), ["smoker", "is", "no"], "['if'][0][2] must be true or false"),
    ((*RULE, "if", 0), ["ward", "in", ["East"]], "['if'][0][2][0] must be one of ['east',"),
]


@pytest.mark.parametrize(("path", "value", "message"), FAULTS)
def test_a_bad_card_gets_an_error_that_names_the_entry(path, value, message):
    entry = data = json.loads(GUIDELINE)
    for key in path[:-1]:
        entry = entry[key]
    entry[path[-1]] = value
    if value is ABSENT:
        del entry[path[-1]]
    with pytest.raises(ValueError, match=re.escape(message)):
        MultiStageScorecard.from_dict(data)


def test_a_rule_needs_points_for_each_of_many_classes():
    with pytest.raises(ValueError, match=re.escape("['rules'][0]['points'] must be a list of 3")):
        MultiStageScorecard.from_dict(json.loads(TRIAGE.replace("[0, 1, 2]", "2")))
    with pytest.raises(ValueError, match="card must be a dict"):
        MultiStageScorecard.from_dict(TRIAGE)


def test_cells_that_a_card_cannot_read_are_reported():
    card, X = CARDS["guideline"](), clinic(50)[0]
    with pytest.raises(ValueError, match="Column 'age' holds 'old'"):
        card.predict(X.assign(age="old"))
    with pytest.raises(ValueError, match="Column 'age' contains infinity"):
        card.predict(X.assign(age=np.inf))
    with pytest.warns(TwoStageWarning, match="'e ast' differs from 'east'"):
        card.predict(X.replace({"ward": {"east": "e ast"}}))
    with pytest.warns(TwoStageWarning, match="Column 'ward' holds categories .* in 50 of 50 rows"):
        card.predict(X.assign(ward=X.ward.str[0]))


def test_a_category_in_another_letter_case_is_the_same_in_fit_and_after():
    X, y = clinic(800)
    mixed = X.assign(ward=X.ward.mask(X.index % 4 == 0, X.ward.str.upper()))
    assert scorecard(max_rules=12).fit(mixed, y).to_dict()["columns"][3] == {
        "name": "ward",
        "kind": "category",
        "categories": ["east", "north", "south", "west"],
    }
    assert (fitted().predict_proba(mixed) == fitted().predict_proba(X)).all()


def test_a_card_that_could_not_be_read_back_is_not_written():
    card = through_json(fitted()).set_params(price=10**6)
    with pytest.raises(ValueError, match=r"a test at a price of .* can never pay"):
        card.to_dict()
