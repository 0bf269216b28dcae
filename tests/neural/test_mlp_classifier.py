import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.utils.estimator_checks import check_estimator

from sklearn_twostage import neural
from sklearn_twostage.oracles import SlantedSigmoidTask

torch = pytest.importorskip("torch")


def make(c=0.1, **params):
    quick = {"hidden_layer_sizes": 16, "max_iter": 8, "learning_rate_init": 0.03, "random_state": 0}
    return neural.TwoStageMLPClassifier(c, **quick | {"batch_size": 128} | params)


def half_hidden(n=800, seed=0):
    """Where X[:, 0] < 0 the class is the sign of X[:, 1]; elsewhere it is the sign of Z."""
    rng = np.random.default_rng(seed)
    X, Z = rng.uniform(-1, 1, (n, 2)), rng.uniform(-1, 1, (n, 1))
    return X, Z, (np.where(X[:, 0] < 0, X[:, 1], Z[:, 0]) > 0).astype(int)


X, Z, y = half_hidden()
X_NEW, Z_NEW, Y_NEW = half_hidden(seed=1)


@pytest.fixture(scope="module")
def model():
    return make().fit(X, Z, y)


@pytest.mark.filterwarnings("ignore:No costly features")
def test_estimator_checks():
    estimator = make(max_iter=4, learning_rate_init=0.05, batch_size="auto")
    check_estimator(estimator, on_skip=None)


def test_buys_where_z_decides(model):
    assert np.mean(model.defer(X_NEW) == (X_NEW[:, 0] > 0)) > 0.85
    assert model.score(X_NEW, Z_NEW, Y_NEW) > 0.88  # Bayes: 0.95; always buying: at most 0.9
    assert list(model.validation_curves_) == [
        "first stage",
        "stage costly",
        "router",
        "joint model",
    ]


def test_is_close_to_the_bayes_risk():
    task = SlantedSigmoidTask(n_classes=2)
    fitted = make(0.03, batch_size="auto").fit(*task.sample(6000, random_state=0))
    assert task.risk(fitted, 0.03, n_points=4096) - task.bayes_risk(0.03) < 0.008


def test_cross_entropy_buys_information_that_changes_no_decision():
    # In cell 0, Z moves the posterior from 0.85 to 1 or 0.7. In cell 1, from 0.5 to 0.4 or 0.6.
    cells = np.array([[x, z, k] for x in (0, 1) for z in (0, 1) for k in (0, 1)])
    counts = [100, 0, 70, 30, 60, 40, 40, 60]
    for loss, expected in [("hinge", [False, True]), ("cross_entropy", [True, False])]:
        fitted = make(0.05, loss=loss, max_iter=100)
        fitted.fit(cells[:, :1], cells[:, 1:2], cells[:, 2], sample_weight=counts)
        assert fitted.defer([[0], [1]]).tolist() == expected


@pytest.mark.parametrize("loss", ["hinge", "cross_entropy"])
def test_joint_training_is_kept_when_it_lowers_the_risk(loss):
    fitted = make(loss=loss, max_iter=3, learning_rate_init=0.01, validation_fraction=None)
    risk = 1 - fitted.fit(X, Z, y).score(X, Z, y)
    curve = fitted.validation_curves_["joint model"]
    assert risk < curve[0]
    assert risk == pytest.approx(min(curve), abs=0.02)  # the temperatures are fitted again


def test_noise_is_not_bought():
    # It takes some hundred held-out rows to tell a gain of 0.05 from none.
    cheap, _, labels = half_hidden(4000)
    noise = np.random.default_rng(2).normal(size=(len(cheap), 20))
    fitted = make(0.05, validation_fraction=0.8).fit(cheap, noise, labels)
    assert fitted.defer(X_NEW).mean() < 0.05


def test_hinge_scores(model):
    scores = model.hinge_scores(X_NEW, Z_NEW)
    assert scores.shape == (len(X_NEW), 2, 2)
    assert_allclose(scores.sum(axis=2), 0, atol=1e-12)
    answering = scores[np.arange(len(X_NEW)), model.route(X_NEW)]
    assert_array_equal(answering.argmax(axis=1), model.predict(X_NEW, Z_NEW))
    assert np.isnan(model.hinge_scores(X_NEW)[:, 1]).all()


def test_a_row_alone_gets_the_answer_of_the_batch(model):
    rows = [slice(i, i + 1) for i in range(30)]
    alone = np.vstack([model.predict_proba(X_NEW[i], Z_NEW[i]) for i in rows])
    assert_allclose(alone, model.predict_proba(X_NEW, Z_NEW)[:30], atol=1e-12)
    router = np.hstack([model.defer_proba(X_NEW[i]) for i in rows])
    assert_allclose(router, model.defer_proba(X_NEW)[:30], atol=1e-12)


def test_seed_decides_and_global_state_is_left_alone(model):
    torch.manual_seed(123)
    state = torch.get_rng_state()
    with torch.no_grad():
        same, other = make().fit(X, Z, y), make(random_state=1, max_iter=1).fit(X, Z, y)
    assert_array_equal(same.defer_proba(X_NEW), model.defer_proba(X_NEW))
    assert other.validation_curves_["first stage"][0] != same.validation_curves_["first stage"][0]
    assert torch.equal(torch.get_rng_state(), state)


def test_wide_sparse_columns():
    def widen(block):
        return sparse.hstack([block, sparse.csr_matrix((len(block), 600))], format="csr")

    fitted = make().fit(widen(X), Z, y)
    assert fitted.score(widen(X_NEW), Z_NEW, Y_NEW) > 0.85


def test_cost_for_each_row():
    fitted = make(lambda X: np.where(X[:, 1] > 0, 0.9, 0.1)).fit(X, Z, y)
    assert np.mean(fitted.defer(X_NEW) == ((X_NEW[:, 0] > 0) & (X_NEW[:, 1] < 0))) > 0.9


def test_cost_matrix_moves_the_decision_in_any_units():
    matrix = np.array([[0, 1], [5, 0]])
    fitted = make(0.9, cost_matrix=matrix).fit(X, Z, y)
    # Without Z, always predicting class 1 costs 0.5, which is less than Z does.
    hidden = X_NEW[:, 0] > 0.2
    assert fitted.defer(X_NEW).mean() < 0.05
    assert fitted.predict(X_NEW, Z_NEW)[hidden].mean() > 0.95
    assert fitted.hinge_scores(X_NEW)[hidden, 0].argmax(axis=1).mean() > 0.95
    in_cents = make(90, cost_matrix=100 * matrix).fit(X, Z, y)
    assert_array_equal(in_cents.defer_proba(X_NEW), fitted.defer_proba(X_NEW))


def test_several_options_bought_for_different_rows():
    def options(Z):
        return {"never": np.full_like(Z, np.nan), "dear": Z.copy(), "cheap": Z.copy()}

    bought = options(Z)
    bought["dear"][::3], bought["cheap"][1::3] = np.nan, np.nan
    with pytest.warns(UserWarning, match="missing in every row"):
        fitted = make({"never": 0, "dear": 0.35, "cheap": 0.1}).fit(X, bought, y)
    assert np.mean(fitted.route(X_NEW) == 3 * (X_NEW[:, 0] > 0)) > 0.85
    scores = fitted.hinge_scores(X_NEW, options(Z_NEW))
    assert np.isnan(scores).any(axis=(0, 2)).tolist() == [False, True, False, False]


def test_rows_that_were_not_bought_train_the_first_stage():
    # Z is known only where it matters, so the other rows alone teach the rule for X.
    with pytest.warns(UserWarning, match="The log is silent on Z"):
        fitted = make().fit(X, np.where(X[:, :1] > 0, Z, np.nan), y)
    visible = X_NEW[:, 0] < 0
    assert np.mean(fitted.stage_proba(X_NEW).argmax(axis=1)[visible] == Y_NEW[visible]) > 0.9
    assert fitted.defer(X_NEW)[~visible].mean() > 0.9


def test_a_single_bought_row_and_a_single_row_of_a_class():
    lone_z, labels = np.full_like(Z, np.nan), y.copy()
    lone_z[np.flatnonzero(y == 0)[0]], labels[np.flatnonzero(y == 1)[0]] = 1, 2
    fitted = make(max_iter=1, validation_fraction=0.95).fit(X, lone_z, labels)
    assert np.isfinite(fitted.hinge_scores(X_NEW, Z_NEW)).all()


def test_weights_equal_repeats_on_few_rows():
    weight = np.arange(40) % 4
    repeated = make().fit(*(values[:40].repeat(weight, axis=0)[::-1] for values in (X, Z, y)))
    weighted = make().fit(X[:40], Z[:40], y[:40], sample_weight=weight)
    assert_allclose(weighted.hinge_scores(X, Z), repeated.hinge_scores(X, Z), atol=1e-6)
    assert_allclose(weighted.defer_proba(X), repeated.defer_proba(X), atol=1e-6)


def test_weights_shift_the_probabilities_on_many_rows():
    fitted = make().fit(X, Z, y, sample_weight=np.where(y == 1, 4, 1))
    assert fitted.stage_proba(X_NEW[X_NEW[:, 0] > 0.2])[:, 1].mean() == pytest.approx(0.8, abs=0.1)


@pytest.mark.parametrize(("groups", "held_out"), [(np.arange(len(y)) // 20, 80), (y, 0)])
def test_groups_stay_together(monkeypatch, groups, held_out):
    from sklearn_twostage.neural._training import Trainer

    splits, train = [], Trainer.train
    monkeypatch.setattr(
        Trainer, "train", lambda *args, **kw: splits.append(args[1]) or train(*args, **kw)
    )
    make(max_iter=1).fit(groups[:, None], Z, y, groups=groups)
    (split,) = splits
    assert len(split.train) == len(y) - held_out
    assert np.isin(split.validation.features[0], split.train.features[0]).any() == (held_out == 0)


def test_stops_early_and_reports_progress(capsys):
    labels = np.random.default_rng(0).integers(2, size=len(y))
    fitted = make(max_iter=50, n_iter_no_change=2, batch_size=400, verbose=2).fit(X, Z, labels)
    curves, output = fitted.validation_curves_, capsys.readouterr().out
    assert fitted.n_iter_ == max(map(len, curves.values())) < 50
    assert output.count(", epoch ") == sum(map(len, curves.values()))
    make(max_iter=1, verbose=True).fit(X, Z, y)
    assert ", epoch " not in capsys.readouterr().out


@pytest.mark.parametrize(
    "params",
    [
        {"hidden_layer_sizes": ()},
        {"hidden_layer_sizes": (8, 0)},
        {"loss": "log"},
        {"learning_rate_init": 0},
        {"learning_rate_init": 1e30},
        {"weight_decay": -1},
        {"batch_size": "all"},
        {"max_iter": 0},
        {"validation_fraction": 1},
        {"n_iter_no_change": 0},
        {"verbose": -1},
        {"device": "abacus"},
        {"device": "cuda:99"},
        {"device": "meta"},
    ],
    ids=str,
)
def test_bad_parameter_is_named(params):
    estimator = make(**params)
    with pytest.raises(ValueError, match=next(iter(params))):
        estimator.fit(X, Z, y)
    assert not hasattr(estimator, "classes_")
