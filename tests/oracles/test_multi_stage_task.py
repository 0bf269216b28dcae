from itertools import product

import numpy as np
import pandas as pd
import pytest
from sequence_tasks import chain, pair, signpost

from sklearn_twostage import MultiStageClassifier, TwoStageClassifier
from sklearn_twostage.oracles import FiniteTask, MultiStageTask

GROUPS = ["a", "b", "c"]
PRICES = {"a": 0.01, "b": 0.03, "c": 0.02}
JOINT = np.random.default_rng(0).dirichlet(np.full(32, 0.3)).reshape((2,) * 5)
JOINT[1, 0, 0] = 0
JOINT /= JOINT.sum()


def trees(left):
    """Yield every decision tree over binary groups: a class, or a group and two subtrees."""
    yield from (0, 1)
    for group in left:
        for below in product(list(trees(left - {group})), repeat=2):
            yield group, below


def endings(tree, results, seen=()):
    if isinstance(tree, int):
        return tree, seen
    return endings(tree[1][results[tree[0]]], results, (*seen, tree[0]))


#: For each tree, the answer and the purchases that each combination of results leads to.
POLICIES = [
    [endings(tree, dict(zip(GROUPS, z, strict=True))) for z in np.ndindex(2, 2, 2)]
    for tree in trees(set(GROUPS))
]


@pytest.mark.parametrize(
    ("fee", "needs", "cap", "stakes"),
    [(0, False, None, [1, 1]), (0.02, True, None, [1, 3]), (0.01, False, 0.045, [2, 1])],
)
def test_the_optimum_is_the_best_of_all_decision_trees(fee, needs, cap, stakes):
    def bill(seen):
        total = sum(PRICES[group] for group in seen) + fee * bool({"a", "b"} & set(seen))
        too_soon = needs and "c" in seen and "b" not in seen[: seen.index("c")]
        return 1e9 if too_soon or total > (cap or 9) else total

    matrix, cells = np.array([[0, 1], [2, 0]]), JOINT.reshape(2, 8, 2)
    answers = np.array([[answer for answer, _ in policy] for policy in POLICIES])
    bills = {seen: bill(seen) for seen in {seen for policy in POLICIES for _, seen in policy}}
    spend = np.array([[bills[seen] for _, seen in policy] for policy in POLICIES])
    expected = sum(
        (stake * (cell @ matrix)[np.arange(8), answers] + spend * cell.sum(axis=1)).sum(1).min()
        for cell, stake in zip(cells, stakes, strict=True)
    )
    found = MultiStageTask(JOINT, GROUPS).bayes_risk(
        PRICES,
        shared_costs={("a", "b"): fee},
        requires={"c": ["b"]} if needs else None,
        max_spend=cap,
        cost_matrix=lambda X: np.take(stakes, X[:, 0])[:, None, None] * matrix,
    )
    assert found == pytest.approx(expected)


def test_one_group_is_the_two_stage_task():
    joint, settings = JOINT.sum(axis=(2, 3)), {"cost_matrix": [[0, 1], [2, 0]]}
    task, single = MultiStageTask(joint, ["a"]), FiniteTask(joint)
    for c in (0.01, lambda X: 0.3 * X[:, 0]):
        assert task.bayes_risk(c, **settings) == pytest.approx(single.bayes_risk(c, **settings))
    assert task.bayes_risk(9, cost_matrix="balanced") <= 0.5
    model = TwoStageClassifier(0.01, kernel="linear", random_state=0).fit(*single.sample(200, 0))
    X, Z, y, weight = single.support()
    assert task.risk(model) == pytest.approx(1 - model.score(X, Z, y, sample_weight=weight))
    assert repr(task) == "MultiStageTask(<table of shape (2, 2, 2)>, groups=('a',))"


@pytest.mark.parametrize(("make", "least"), [(chain, 0.1006), (signpost, 0.18), (pair, 0.2)])
def test_the_default_model_comes_close_to_the_optimum(make, least):
    task, prices = make()
    assert task.bayes_risk(prices) == pytest.approx(least)
    model = MultiStageClassifier(prices, random_state=0).fit(*task.sample(1500, random_state=0))
    assert least - 1e-12 <= task.risk(model) <= 1.03 * least


def test_a_model_of_one_table_is_charged_its_terms():
    task, prices = chain()
    terms = {"shared_costs": {("a", "b"): 0.01}, "requires": {"c": "a"}, "max_spend": 0.14}
    X, Z, y = task.sample(1500, random_state=0)
    table = pd.DataFrame(np.hstack([X, *Z.values()]), columns=["x", *Z])
    model = MultiStageClassifier(prices, costly_features=GROUPS, random_state=0, **terms)
    least, risk = task.bayes_risk(prices, **terms), task.risk(model.fit(table, y))
    assert task.bayes_risk(prices) < least - 1e-12 <= risk
    X, Z, y = task.sample(20_000, random_state=1)
    table = pd.DataFrame(np.hstack([X, *Z.values()]), columns=table.columns)
    assert risk == pytest.approx(1 - model.score(table, y), abs=0.007)  # three standard errors
    assert task.risk(model, price=0) < risk


@pytest.mark.parametrize(
    ("joint", "groups", "message"),
    [
        (JOINT, ["a", "a", "b"], "groups must list 3 different names"),
        (JOINT, "abc", "groups must list 3 different names"),
        (2 * JOINT, GROUPS, "must sum to 1"),
        (np.full((1,) * 16 + (2,), 0.5), range(15), "at most 14"),
    ],
)
def test_bad_tasks(joint, groups, message):
    with pytest.raises(ValueError, match=message):
        MultiStageTask(joint, groups)
