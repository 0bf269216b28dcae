"""A router reads the same answers and grades, however the log writes them."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.tree import DecisionTreeRegressor

from sklearn_twostage import ModelRouter

RNG, CLASSES = np.random.default_rng(0), np.array(["cat", "dog", "sea_lion", "fox"])
PRICES, TRUTH = {"small": 0.01, "medium": 0.02, "large": 0.3}, RNG.integers(4, size=3000)
SCORES = {
    model: RNG.normal(size=(3000, 4)) + skill * np.eye(4)[TRUTH]
    for model, skill in zip(PRICES, (1.7, 1.8, 3.8), strict=True)
}
LOSSES = pd.DataFrame({model: 1.0 * (own.argmax(axis=1) != TRUTH) for model, own in SCORES.items()})
OUTPUTS = {
    model: pd.DataFrame(own, columns=[f"{model}_{name}_score" for name in CLASSES])
    for model, own in SCORES.items()
}


def risk(seen=LOSSES, **changed):
    outputs = OUTPUTS | changed
    log = pd.concat(outputs.values(), axis=1)
    columns = {model: list(own) for model, own in outputs.items()}
    router = ModelRouter(PRICES, costly_features=columns, cv=3, random_state=0)
    router = pickle.loads(pickle.dumps(router.fit(log[:1000], seen[:1000])))
    assert set(router.answer_columns_) == set(PRICES)
    return 1 - router.score(log[1000:], LOSSES[1000:])


def answers(model, names=CLASSES):
    own = SCORES[model]
    return pd.DataFrame(
        {model: np.array(names)[own.argmax(axis=1)], f"{model}_top": own.max(axis=1)}
    )


@pytest.fixture(scope="module")
def clean():
    return risk()


def test_scores_are_read_by_the_names_of_their_classes(clean):
    assert risk(medium=OUTPUTS["medium"].iloc[:, ::-1]) == pytest.approx(clean, abs=0.003)
    assert risk(medium=answers("medium"), large=answers("large")) < clean + 0.02


def test_scores_too_low_to_be_listed_leave_the_answer(clean):
    listed = {m: own.where(own.rank(axis=1) > 1) for m, own in OUTPUTS.items()}
    assert risk(**listed) < clean + 0.01


def test_dollars_of_any_country_agree_with_the_amount():
    plain = {model: answers(model, [29, 5, 7, 8]) for model in PRICES}
    dressed = plain | {"small": answers("small", ["US$29.00", "US$5", "A$7", "R$ 8"])}
    assert risk(**dressed) == risk(**plain)


@pytest.mark.parametrize(("n_cells", "value"), [(1, -1), (1, 3), (12, 999)])
def test_a_slip_off_the_scale_and_a_code_for_no_grade_are_drawn_in(clean, n_cells, value):
    seen = LOSSES.assign(small=LOSSES.small.mask(LOSSES.index < n_cells, value))
    with pytest.warns(UserWarning, match=r"The losses of \['small'\] hold"):
        assert risk(seen) < clean + 0.01


def test_a_stage_that_splits_by_groups_gets_them():
    query = pd.DataFrame({"length": np.random.default_rng(0).normal(size=400)})
    losses = pd.DataFrame({"small": 1.0 * (query.length > 0), "large": 0.0})
    search = GridSearchCV(DecisionTreeRegressor(), {"max_depth": [1, 2]}, cv=GroupKFold(2))
    router = ModelRouter({"small": 0.01, "large": 0.3}, stage=search, random_state=0)
    router.fit(query, losses, groups=np.arange(400) // 4)
    assert np.mean((router.predict(query) == "large") == losses.small) > 0.97
