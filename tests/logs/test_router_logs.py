"""ModelRouter on partial logs, and on grades and outputs as they come."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.linear_model import LogisticRegression

from sklearn_twostage import ModelRouter

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:The log is silent")]

PRICES, OUTPUTS = {"small": 0.02, "large": 0.3}, {"small": ["sure"]}
#: Of calling the large model where the small one's chance of being right is under 0.6.
LEAST_RISK = 0.02 + 0.6 * (0.3 + 0.1) + 0.4 * 0.2


def cascade(n_rows, seed):
    """The small model is right with the chance `sure`, and the large one 9 times in 10."""
    sure, *luck = np.random.default_rng(seed).uniform(size=(3, n_rows))
    losses = pd.DataFrame({"small": luck[0] > sure, "large": luck[1] > 0.9}).astype(float)
    return pd.DataFrame({"sure": sure}), losses


(X, LOSSES), NEW = cascade(2000, 0), cascade(30_000, 1)


def router(c=PRICES, outputs=OUTPUTS, **params):
    return ModelRouter(c, costly_features=outputs, cv=3, random_state=0, **params)


def risk(model, rows=NEW):
    return 1 - model.score(*rows)


def one_of_two(n_rows):
    first = np.random.default_rng(7).random(n_rows) < 0.5
    return np.column_stack([first, ~first])


@pytest.mark.parametrize("logged", [one_of_two(3000), one_of_two(3000) | [False, True]])
@pytest.mark.parametrize("price", [0.15, 0.4])  # so that either model is the better on average
def test_the_query_picks_the_model_though_the_log_has_few_pairs(logged, price):
    rng = np.random.default_rng(0)
    queries = pd.DataFrame({"length": rng.uniform(size=3000)})
    is_long = queries["length"] > 0.7
    losses = pd.DataFrame(1.0 * (rng.random((3000, 2)) < 0.03), columns=list(PRICES))
    losses.loc[is_long, "small"] = 1.0
    model = router({"small": 0.0, "large": price}, None).fit(queries, losses.where(logged))
    assert np.mean((model.predict(queries) == "large") == is_long) > 0.9


@pytest.mark.parametrize("propensity", [None, 0.5])
def test_a_split_test_teaches_a_cascade(propensity):
    arm = one_of_two(len(X))
    model = router().fit(X.where(arm[:, :1]), LOSSES.where(arm), propensity=propensity)
    assert risk(pickle.loads(pickle.dumps(model))) < LEAST_RISK + 0.01  # either alone has 0.4


def served_only(threshold):
    return LOSSES.where(np.column_stack([X["sure"] >= threshold, X["sure"] < threshold]))


@pytest.mark.parametrize("threshold", [0.3, 0.6, 0.75])
def test_the_answers_that_were_passed_over_are_judged_by_their_confidence(threshold):
    with pytest.warns(UserWarning, match="calls to .'small'. that were not graded"):
        model = router().fit(X, served_only(threshold))
    assert risk(model) < LEAST_RISK + 0.015


@pytest.mark.filterwarnings("ignore:The calls to")
def test_a_cascades_log_can_show_that_the_large_model_alone_is_better():
    table, new = (own.assign(length=np.arange(len(own)) % 7) for own in (X, NEW[0][:200]))
    model = router({"small": 0.1, "large": 0.11}, stage=LogisticRegression())
    assert_array_equal(model.fit(table, served_only(0.5)).purchases(new).mean(axis=0), [0, 1])


def test_calls_that_were_graded_at_random_are_no_cause_for_a_warning():
    model = router().fit(X, LOSSES.where(one_of_two(len(X)) | [False, True]))
    assert risk(model) < LEAST_RISK + 0.01


VOTERS, ANSWERS = {"a": 0.01, "b": 0.01, "expert": 0.2}, {"a": ["a"], "b": ["b"]}


def votes(n_rows=900):
    """Two models are right 3 times in 4 and err at random. The expert is always right."""
    rng = np.random.default_rng(0)
    y = rng.integers(4, size=n_rows)
    shifts = rng.integers(1, 4, (2, n_rows)) * (rng.uniform(size=(2, n_rows)) > 0.75)
    answers = pd.DataFrame(dict(zip("ab", (y + shifts) % 4, strict=True)))
    return answers, answers.ne(y, axis=0).assign(expert=False).astype(float), y


VOTES, WRONG, TRUTH = votes()
DIFFER = (VOTES["a"] != VOTES["b"]).to_numpy()


def test_a_graded_answer_grades_those_that_it_can_be_compared_with():
    table = VOTES.assign(expert=TRUTH)
    served = np.random.default_rng(1).integers(3, size=(len(table), 1)) == np.arange(3)
    model = router(VOTERS, ANSWERS | {"expert": ["expert"]}).fit(table, WRONG.where(served))
    assert_array_equal(model.purchases(table)[:, 2], DIFFER)


@pytest.mark.parametrize(
    "write",
    [
        "${:,.2f}".format,
        "**{}**".format,
        "\\boxed{{{}}}".format,
        "{} dollars.".format,
        '"EUR {}"'.format,
        lambda amount: f"{2 * amount}/2",
    ],
)
def test_an_amount_agrees_with_itself_however_it_is_written(write):
    amounts = 1000 * VOTES + 29
    table = amounts.astype(str).assign(b=amounts["b"].map(write))
    assert_array_equal(router(VOTERS, ANSWERS).fit(table, WRONG).purchases(table)[:, 2], DIFFER)


@pytest.mark.parametrize(
    "names", [["5 g", "5 kg", "7 g", "7 kg"], ["$5", "-$5", "1,5", "15"], ["C", "C++", "C#", "R"]]
)
def test_answers_that_only_look_alike_stay_apart(names):
    table = VOTES.map(names.__getitem__).astype("category")
    assert_array_equal(router(VOTERS, ANSWERS).fit(table, WRONG).purchases(table)[:, 2], DIFFER)


@pytest.mark.parametrize("form", ["text", "tokens", "tokens and seconds", "percent and tokens"])
def test_class_scores_imply_an_answer_among_other_outputs(form):
    rng, tables = np.random.default_rng(1), {}
    for model in "ab":
        scores = 0.6 * np.eye(4)[VOTES[model]] + rng.uniform(0, 0.2, (len(VOTES), 4))
        scores = np.round(100 * scores) if "percent" in form else scores
        tables[model] = pd.DataFrame(scores, columns=list("ABCD"))
        if form == "text":
            tables[model] = tables[model].map("{:.3f}".format)
        if "tokens" in form:
            tables[model].insert(0, "tokens", rng.poisson(60, len(VOTES)))
        if "seconds" in form:
            tables[model]["seconds"] = rng.exponential(size=len(VOTES))
    model = router(VOTERS, None).fit(VOTES[[]], WRONG, Z=tables)
    assert model.answer_columns_ == {"a": list("ABCD"), "b": list("ABCD")}
    assert np.mean(model.purchases(VOTES[[]], tables)[:, 2] == DIFFER) > 0.9


@pytest.mark.parametrize(("wild", "n_cells"), [(-85, 1), (2023, 2), (-100, 30)])
def test_wild_grades_are_named_and_change_next_to_nothing(wild, n_cells):
    losses = LOSSES.copy()
    losses.iloc[:n_cells, 0] = wild
    with pytest.warns(UserWarning, match=f"losses of .'small'. hold .{wild}.* in {n_cells} cell"):
        model = router().fit(X, losses)
    assert risk(model) < LEAST_RISK + 0.01
    assert risk(model, (X, losses)) != pytest.approx(risk(model, (X, LOSSES)), abs=0.01)


def test_rare_disasters_are_no_wild_grades():
    losses = LOSSES.copy()
    losses.iloc[::100, 0] = 100.0  # which adds 1 to the small model's mean loss
    assert np.mean(router().fit(X, losses).predict(NEW[0]) == "large") > 0.95


def test_score_estimates_the_losses_that_the_log_lacks():
    model, (table, losses) = router().fit(X, LOSSES), cascade(6000, 2)
    gappy = losses.where(one_of_two(6000) | [True, False])
    assert risk(model, (table, gappy)) == pytest.approx(risk(model, (table, losses)), abs=0.01)
