"""ModelRouter, on simulated logs whose best policy is known."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_twostage import MissingCostlyFeaturesError, ModelRouter, MultiStageClassifier
from sklearn_twostage.metrics import make_risk_scorer

PRICES = {"small": 0.02, "large": 0.3}
OUTPUTS = {"small": ["sure"], "large": ["large sure"]}
VOTERS = {"a": 0.01, "b": 0.01, "expert": 0.2}
ANSWERS = {"a": ["a"], "b": ["b"]}


def cascade_log(n=1200, seed=0):
    """The small model is right with the chance `sure`, and the large one 9 times in 10."""
    sure, noise, *luck = np.random.default_rng(seed).uniform(size=(4, n))
    losses = pd.DataFrame({"small": luck[0] > sure, "large": luck[1] > 0.9}).astype(float)
    return pd.DataFrame({"sure": sure, "large sure": noise}), losses


def voting_log(n_classes=4, n=800):
    """Two models are right 3 times in 4 and err at random. The expert is always right."""
    rng = np.random.default_rng(0)
    y = rng.integers(n_classes, size=n)
    shifts = rng.integers(1, n_classes, (2, n)) * (rng.uniform(size=(2, n)) > 0.75)
    X = pd.DataFrame(dict(zip("ab", (y + shifts) % n_classes, strict=True)))
    return X, X.ne(y, axis=0).assign(expert=False), y


def fit(X, losses, c=PRICES, outputs=OUTPUTS, **settings):
    return ModelRouter(c, costly_features=outputs, cv=3, random_state=0, **settings).fit(X, losses)


X, LOSSES = cascade_log()
QUERIES = X.iloc[:200, :0]
GRID = pd.DataFrame({"sure": np.linspace(0.01, 0.99, 50), "large sure": 0.5})


@pytest.fixture(scope="module")
def router():
    return fit(X, LOSSES)


def answer(name, rows):
    return X[OUTPUTS[name]].iloc[rows]


def test_the_threshold_is_that_of_the_closed_form(router):
    # The large model pays where 1 - sure - 0.1 exceeds its price, which is below 0.6.
    chosen = router.predict(GRID)
    assert set(chosen[GRID["sure"] < 0.52]) == {"large"}
    assert set(chosen[GRID["sure"] > 0.68]) == {"small"}
    assert 1 - router.score(*cascade_log(20_000, 1)) == pytest.approx(0.34, abs=0.01)


def test_acquire_predict_and_score_agree_on_what_was_called(router):
    done = router.acquire(QUERIES, answer)
    chosen = LOSSES.columns.get_indexer(done.predictions)
    assert done.bought[np.arange(200), chosen].all()
    assert_array_equal(done.predictions, router.predict(X[:200]))
    assert_array_equal(done.bought, router.purchases(X[:200]))
    risk = np.mean(LOSSES.to_numpy()[np.arange(200), chosen] + done.bought @ [0.02, 0.3])
    assert router.score(X[:200], LOSSES[["large", "small"]][:200]) == pytest.approx(1 - risk)


def test_one_query_is_served_as_it_is_in_a_batch(router):
    partial = GRID[["sure"]]
    wanted = router.next_purchase(partial)
    assert set(wanted) == {"large", None}
    for table in partial, GRID.assign(**{"large sure": np.nan}):
        assert [router.next_purchase(table[i : i + 1])[0] for i in range(50)] == list(wanted)
    assert router.next_purchase(QUERIES[:1]).tolist() == ["small"]


def test_graded_losses_on_any_scale_give_the_same_routes(router):
    scaled = fit(X, 100 * LOSSES - 40, {name: 100 * price for name, price in PRICES.items()})
    assert_array_equal(scaled.purchases(X), router.purchases(X))
    assert 1 - scaled.score(X, 100 * LOSSES - 40) == pytest.approx(
        100 * (1 - router.score(X, LOSSES)) - 40
    )
    graded = fit(X, pd.DataFrame({"small": 1 - X["sure"], "large": 0.1}))
    assert graded.purchases(GRID)[:, 1].mean() == pytest.approx(0.6, abs=0.04)


def test_only_the_rank_of_a_confidence_counts_even_at_minus_infinity():
    floored = X.assign(sure=X["sure"].where(X["sure"] > 0.1, 0))
    with np.errstate(divide="ignore"):
        logs = np.log(floored)
    routes = fit(logs, LOSSES).purchases(logs)
    assert (routes == fit(floored, LOSSES).purchases(floored)).mean() > 0.995
    assert routes[np.isinf(logs["sure"]), 1].all()


@pytest.mark.parametrize("form", ["array", "polars", "Z"])
def test_other_containers_give_the_same_routes(router, form):
    if form == "array":
        model = fit(X.to_numpy(), LOSSES.to_numpy(), outputs={"large": [1], "small": [0]})
        found = model.predict(X.to_numpy())
    elif form == "polars":
        table = pl.DataFrame(X.to_dict("list"))
        found = fit(table, pl.DataFrame(LOSSES.to_dict("list"))).predict(table)
    else:
        Z = {name: X[columns] for name, columns in OUTPUTS.items()}
        model = ModelRouter(PRICES, cv=3, random_state=0).fit(X[[]], LOSSES, Z=Z)
        found = model.predict(X[[]], Z)
    assert_array_equal(found, router.predict(X))


def test_missing_losses_are_left_out_and_not_taken_for_right_or_wrong():
    gappy = LOSSES.assign(large=LOSSES["large"].where(np.arange(len(X)) % 2 == 0))
    model = fit(X, gappy)
    assert model.purchases(GRID)[:, 1].mean() == pytest.approx(0.6, abs=0.1)
    # Without the rows whose loss is missing, the score would be 0.03 too high.
    assert model.score(X, gappy) == pytest.approx(model.score(X, LOSSES), abs=0.015)
    assert make_risk_scorer(PRICES)(model, X, gappy) == pytest.approx(model.score(X, gappy) - 1)
    unknown = gappy["large"].isna() & (model.predict(X) == "large")
    with pytest.raises(ValueError, match="Score rows that every model answered"):
        model.score(X[unknown], gappy[unknown])


def test_a_log_may_have_both_gaps_and_infinite_log_probabilities():
    silent = np.arange(len(X)) % 3 == 0
    table = np.log(X).mask(X < 0.1, -np.inf)
    gappy = table.assign(**{"large sure": table["large sure"].mask(silent)})
    model = fit(gappy, LOSSES.assign(large=LOSSES["large"].mask(silent)))
    assert model.purchases(table)[:, 1].mean() == pytest.approx(0.6, abs=0.1)


def test_a_model_that_was_never_logged_is_never_called():
    with pytest.warns(UserWarning, match="'large'.* missing in every row"):
        model = fit(X, LOSSES.assign(large=np.nan))
    assert set(model.predict(X)) == {"small"}


def test_if_the_first_model_returns_nothing_the_next_is_called(router):
    def call(name, rows):
        return answer(name, rows).mask((rows < (3 if name == "small" else 1))[:, None])

    with pytest.warns(UserWarning, match=r"No model answered the rows \[0\]"):
        done = router.acquire(QUERIES, call)
    assert done.predictions[:3].tolist() == [None, "large", "large"]
    assert done.spend[:3] == pytest.approx([0.32] * 3)
    assert router.next_purchase(QUERIES[:1], bought=[[True, False]]).tolist() == ["large"]
    with pytest.raises(MissingCostlyFeaturesError):
        router.predict(done.table[1:])
    lenient = pickle.loads(pickle.dumps(router)).set_params(on_missing="stop")
    assert_array_equal(lenient.predict(done.table[1:]), done.predictions[1:])
    with pytest.raises(MissingCostlyFeaturesError, match="No model has answered"):
        lenient.predict(done.table)


def test_a_price_by_query_and_a_cap_are_kept_row_by_row():
    table = X.assign(tokens=np.resize([1.0, 3.0], len(X)))
    prices = {"small": 0.02, "large": lambda query: 0.03 * query["tokens"]}
    assert fit(table, LOSSES, prices).purchases(table)[:, 1].mean() > 0.75
    bought = fit(table, LOSSES, prices, max_spend=0.06).purchases(table)
    assert bought[::2, 1].mean() > 0.75
    assert (bought[1::2] == [True, False]).all()


def test_a_call_that_came_back_empty_counts_towards_the_cap():
    model = fit(X, LOSSES, max_spend=0.31)
    with pytest.warns(UserWarning, match="No model answered|came back empty"):
        done = model.acquire(QUERIES, lambda name, rows: np.nan * answer(name, rows))
    assert done.spend.max() <= 0.31


def test_prerequisites_come_first():
    model = fit(X, LOSSES, {"small": 0.2, "large": 0.01}, requires={"large": ["small"]})
    assert model.purchases(X)[:, 0].all()


def test_a_single_query_is_answered_as_in_a_batch_after_several_calls():
    votes, losses, _ = voting_log()
    table = votes.assign(length=np.random.default_rng(1).normal(losses["a"]))
    model = fit(table, losses, VOTERS, ANSWERS)
    assert model.purchases(table[:30]).sum(axis=1).max() == 3
    alone = [model.predict(table[i : i + 1])[0] for i in range(30)]
    assert_array_equal(alone, model.predict(table[:30]))


def as_words(X):
    """Spell the second model's answers in capitals, with spaces around them."""
    return X.map("answer number {}".format).assign(b=lambda X: " " + X["b"].str.upper() + ". ")


@pytest.mark.parametrize(
    ("n_classes", "spell"),
    [(4, lambda X: X), (4, as_words), (100_000, as_words), (4, lambda X: X.astype({"a": str}))],
    ids=["numbers", "words", "free text", "digits"],
)
def test_the_expert_is_called_where_two_answers_differ(n_classes, spell):
    votes, losses, _ = voting_log(n_classes)
    table = spell(votes)
    model = fit(table, losses, VOTERS, ANSWERS)
    assert model.answer_columns_ == ANSWERS
    assert_array_equal(model.predict(table) == "expert", votes["a"] != votes["b"])
    wanted = [model.next_purchase(table[i : i + 1])[0] == "expert" for i in range(20)]
    assert_array_equal(wanted, (votes["a"] != votes["b"])[:20])


@pytest.mark.parametrize("n_classes", [2, 3])
def test_class_scores_imply_an_answer(n_classes):
    votes, losses, _ = voting_log(n_classes)
    noise = np.random.default_rng(1).uniform(0, 0.3, (2, len(votes), n_classes))
    scores = (0.6 * np.eye(n_classes)[votes.T] + noise)[:, :, -1 if n_classes == 2 else 0 :]
    model = ModelRouter(VOTERS | {"expert": 0.22}, cv=3, random_state=0)
    model.fit(votes[[]], losses, Z=dict(zip("ab", scores, strict=True)))
    assert model.answer_columns_ == {key: list(range(scores.shape[2])) for key in "ab"}
    chosen = model.predict(votes[[]], dict(zip("ab", scores, strict=True)))
    assert np.mean((chosen == "expert") == (votes["a"] != votes["b"])) > 0.9


def test_confidences_are_not_taken_for_answers(router):
    assert router.answer_columns_ == {}


def specialists(is_first):
    return pd.DataFrame({"first": ~is_first, "second": is_first})


@pytest.mark.parametrize("form", ["embedding", "ring", "sparse"])
def test_without_outputs_the_query_picks_one_model(form):
    rng = np.random.default_rng(0)
    if form == "sparse":
        topic = rng.integers(40, size=1200)
        query, is_first = sparse.identity(600, format="csr")[topic], topic % 2 == 0
    else:
        query = rng.normal(size=(1200, 64 if form == "embedding" else 2))
        is_first = query.sum(axis=1) > 0 if form == "embedding" else (query**2).sum(axis=1) < 1.4
    model = fit(query[:800], specialists(is_first[:800]), 0.1, None)
    assert (model.purchases(query[800:]).sum(axis=1) == 1).all()
    assert np.mean((model.predict(query[800:]) == "first") == is_first[800:]) > 0.85


def test_with_no_columns_at_all_the_best_buy_answers():
    assert set(fit(X[[]], LOSSES, outputs=None).predict(X[[]])) == {"large"}  # 0.4 against 0.52
    assert set(fit(X[[]], LOSSES, PRICES | {"large": 5}, None).predict(X[[]])) == {"small"}


@pytest.mark.parametrize("form", ["regressor", "classifier", "pipeline"])
def test_the_query_may_pass_a_transformer_of_the_users(form):
    is_first = np.arange(120) % 3 == 0
    words = np.where(is_first, "sum of", "capital of")
    table = pd.DataFrame({"text": [f"{word} {i}" for i, word in enumerate(words)]})
    losses, model = specialists(is_first).assign(third=1), ModelRouter(0.1, cv=2, random_state=0)
    if form == "pipeline":
        model = make_pipeline(make_column_transformer((CountVectorizer(), "text")), model)
    else:
        last = Ridge() if form == "regressor" else LogisticRegression()
        model.set_params(stage=make_pipeline(CountVectorizer(), last))
    assert_array_equal(model.fit(table, losses).predict(table) == "first", is_first)
    if form != "pipeline":
        assert isinstance(model.stages_[()]["first"][-1], type(last))


def test_a_search_finds_the_real_price():
    model = ModelRouter(PRICES, price=PRICES, costly_features=OUTPUTS, cv=KFold(2), random_state=0)
    search = GridSearchCV(model, {"c": [0.0, PRICES, PRICES | {"large": 2}]}, cv=2, refit=False)
    assert search.fit(X, LOSSES).best_params_ == {"c": PRICES}


@pytest.mark.parametrize(
    ("losses", "settings", "message"),
    [
        (LOSSES.rename(columns={"large": "big"}), {}, r"y has \['big'\], and only c has \['large"),
        (LOSSES, {"outputs": {"tiny": ["sure"]}}, r"outputs for \['tiny'\]"),
        (LOSSES["small"], {}, "use MultiStageClassifier"),
        (np.zeros((len(X), 3)), {}, "but y has 3 columns"),
        (LOSSES.assign(large="wrong"), {}, "'large' of y does not hold numbers"),
        (LOSSES.assign(large=np.inf), {}, "'large' of y contains infinity"),
        (LOSSES * np.nan, {}, "Every loss in y is missing"),
        (LOSSES[::-1], {}, "different indexes"),
        (dict(LOSSES), {}, "is a dict"),
        (None, {}, "requires y"),
        (LOSSES, {"max_spend": 0.01}, "pays for no model"),
        (LOSSES, {"outputs": ["sure"]}, "must be a dict from a model's name"),
        (LOSSES, {"stage": StandardScaler()}, "Put a transformer in a pipeline"),
        (LOSSES, {"stage": Ridge()}, "every column of X is a model's output"),
        (LOSSES / [1, 2], {"stage": LogisticRegression(), "outputs": None}, "losses are graded"),
    ],
    ids=lambda value: value[:25] if isinstance(value, str) else "",
)
def test_faults_are_named(losses, settings, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fit(X, losses, **settings)


def test_outputs_must_be_named_after_their_models():
    with pytest.raises(TypeError, match="Z must be a dict"):
        ModelRouter(PRICES).fit(X, LOSSES, Z=X)


def test_a_classifier_sends_a_loss_table_to_the_router():
    with pytest.raises(ValueError, match="use ModelRouter"):
        MultiStageClassifier(PRICES, costly_features=OUTPUTS).fit(X, LOSSES)


def test_with_labels_votes_are_weighed_by_their_confidence():
    # With 20 classes and 400 rows, no learner could find that out class by class.
    rng = np.random.default_rng(0)
    y, sure = rng.integers(20, size=2400), rng.uniform(size=(2, 2400))
    votes = np.where(rng.uniform(size=sure.shape) < sure, y, rng.integers(20, size=sure.shape))
    table = pd.DataFrame({"a": votes[0], "a sure": sure[0], "b": votes[1], "b sure": sure[1]})
    outputs = {"a": ["a", "a sure"], "b": ["b", "b sure"]}
    model = MultiStageClassifier(0.001, costly_features=outputs, random_state=0)
    found = model.fit(table[:400], y[:400]).predict(table[400:])
    surer = votes[sure.argmax(axis=0), np.arange(2400)]
    assert np.mean(found == y[400:]) > np.mean((surer == y)[400:]) - 0.03


def test_with_labels_a_log_probability_may_be_minus_infinity():
    votes, _, y = voting_log(n=300)
    sure = np.where(votes["a"] == y, -0.1, -np.inf)
    sure[np.flatnonzero(votes["a"] != y)[::2]] = -5
    table, outputs = votes.assign(sure=sure), {"a": ["a", "sure"], "b": ["b"]}
    model = MultiStageClassifier(0.001, costly_features=outputs, random_state=0).fit(table, y)
    assert np.mean(model.predict(table) == y) > 0.9  # the second model stands in: 15 in 16
    with pytest.raises(ValueError, match=r"'length' .* contains infinity"):  # no model's output
        model.fit(table.assign(length=sure), y)


def called_where_a_is_wrong(n, seed):
    """Return the voters' log, in which the other two were each called mostly where "a" erred."""
    answers, losses, _ = voting_log(n=n)
    chance = np.where(losses["a"], 0.9, 0.3)[:, None] ** [0, 1, 1]
    called = np.random.default_rng(seed).random(chance.shape) < chance
    return answers.where(called[:, :2]), losses.astype(float).where(called), chance


@pytest.mark.parametrize("known", [False, True])
@pytest.mark.parametrize("seed", range(2))
def test_a_selective_log_with_a_timeout_teaches_the_best_cascade(seed, known):
    answers, losses, chance = called_where_a_is_wrong(3000, seed)
    answers.loc[7, "a"] = losses.loc[7, "a"] = np.nan
    model = ModelRouter(VOTERS, costly_features=ANSWERS, cv=3, random_state=0)
    model.fit(answers, losses, propensity=chance if known else None)
    # Ask both, and the expert if they differ. They agree on a wrong answer once in 48 times.
    least = 0.02 + 0.2 * (1 - 9 / 16 - 1 / 48) + 1 / 48
    assert 1 - model.score(*voting_log(n=8000)[:2]) == pytest.approx(least, abs=0.01)


def test_known_chances_count_when_no_model_answered_every_query():
    answers, losses, _ = voting_log(n=4000)
    losses = losses.astype(float)
    # "b" was called mostly where "a" was wrong, but half of the latter's calls were not logged.
    chance = np.where(losses["a"], 1, 0.2)[:, None] ** [0, 1, 0] * [0.5, 1, 0.5]
    losses["b"] = losses["a"]
    called = np.random.default_rng(0).random(chance.shape) < chance
    model = ModelRouter({"a": 0.1, "b": 0.01, "expert": 0.4}, cv=3, random_state=0)
    model.fit(answers[[]], losses.where(called), propensity=chance)
    assert set(model.predict(answers[[]])) == {"b"}  # its log shows 62% errors; it makes 25%


def test_numbers_agree_despite_a_full_stop_and_new_spellings_are_named():
    answers, losses, _ = voting_log()
    written = answers.assign(b=answers["b"].map("{}.5.".format), a=answers["a"] + 0.5)
    model = fit(written, losses, VOTERS, ANSWERS)
    assert_array_equal(model.purchases(written)[:, 2], answers["a"] != answers["b"])
    with pytest.warns(UserWarning, match="'b' of X holds answers that fit never saw"):
        model.predict(written.assign(b="option " + written["b"]))


def test_too_many_models_are_refused():
    with pytest.raises(ValueError, match="201 models, and at most 200"):
        ModelRouter(0.1).fit(np.zeros((10, 1)), np.zeros((10, 201)))
