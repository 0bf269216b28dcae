"""What the three estimators share. tests/input tries them on the forms of a table."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from sklearn.base import clone

from sklearn_twostage import OptimalQuantizer, QuantizedClassifier, SurrogateDivergence

pd = pytest.importorskip("pandas")

RNG = np.random.default_rng(0)
N = 120
FRAME = pd.DataFrame(
    {
        "size": np.where(RNG.random(N) < 0.1, np.nan, RNG.integers(20, size=N)),
        "flag": RNG.integers(2, size=N).astype(float),
        "town": RNG.choice(np.array(["a", "b", "c", None]), N),
    }
)
NUMBERS = FRAME[["size", "flag"]].to_numpy()
Y = (NUMBERS[:, 0] > 9) + NUMBERS[:, 1] + FRAME["town"].isin(["b"]).to_numpy() + RNG.random(N) > 1.8
ESTIMATORS = [
    SurrogateDivergence(),
    OptimalQuantizer(3),
    QuantizedClassifier(2, n_restarts=0, loss="logistic"),
]


@pytest.fixture(params=ESTIMATORS, ids=lambda estimator: type(estimator).__name__)
def model(request):
    return clone(request.param)


@pytest.mark.parametrize("classes", [["no", "yes"], [False, True], [3, 70], [-5, 10**6]])
def test_any_labels(model, classes):
    expected = model.fit_transform(FRAME, Y.astype(int))
    assert_array_equal(model.fit_transform(FRAME, np.take(classes, Y.astype(int))), expected)
    assert model.classes_.tolist() == classes
    assert model.classes_.dtype == np.array(classes).dtype


@pytest.mark.filterwarnings("ignore:Column 'town' of X holds categories")
def test_new_category_counts_as_missing(model):
    model.fit(FRAME, Y)
    assert_array_equal(*(model.transform(FRAME.assign(town=town)) for town in ("new", None)))


def test_an_interrupted_fit_keeps_the_earlier_model(model):
    def loss(a):
        raise KeyboardInterrupt

    before = dict(vars(model.fit(FRAME, Y).set_params(loss=loss)))
    with pytest.raises(KeyboardInterrupt):
        model.fit(FRAME, Y)
    assert vars(model).keys() == before.keys()
    assert all(vars(model)[name] is value for name, value in before.items())


def test_too_many_classes_are_refused(model):
    with pytest.raises(ValueError, match="1001 classes, and at most 1000"):
        model.fit(np.zeros((1001, 1)), np.arange(1001))


def test_more_columns_than_rows(model):
    X = np.random.default_rng(0).normal(size=(10, 40))
    y = X[:, 13] > 0
    assert SurrogateDivergence(model.fit(X, y).transform).fit(X, y).risk_ == 0


CELLS = [
    st.floats(-1e9, 1e9) | st.just(np.nan),
    st.integers(-2, 2),
    st.booleans() | st.none(),
    st.sampled_from(["x", "y", "z", None]),
    st.dates() | st.none(),
]


@st.composite
def mixed_frames(draw):
    n_rows = draw(st.integers(2, 12))
    kinds = draw(st.lists(st.sampled_from(CELLS), min_size=1, max_size=3))
    columns = [draw(st.lists(kind, min_size=n_rows, max_size=n_rows)) for kind in kinds]
    return pd.DataFrame({f"c{j}": column for j, column in enumerate(columns)})


@settings(derandomize=True, deadline=None, max_examples=30, database=None)
@given(frame=mixed_frames(), n_classes=st.integers(2, 3))
def test_reported_risk_is_that_of_the_transformed_frame(frame, n_classes):
    y = np.arange(len(frame)) % n_classes

    def risk(codes):
        return SurrogateDivergence(np.asarray, loss="logistic").fit(codes, y).risk_

    measure, separate, joint = (clone(e).set_params(loss="logistic") for e in ESTIMATORS)
    assert risk(measure.fit_transform(frame, y)) == pytest.approx(measure.risk_)
    assert risk(joint.fit_transform(frame, y)) == pytest.approx(joint.risk_)
    risks = [risk(codes) for codes in separate.fit_transform(frame, y).T]
    assert risks == pytest.approx(-separate.divergence_)
