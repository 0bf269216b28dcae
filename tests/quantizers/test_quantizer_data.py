"""The three estimators on data as people bring it."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from sklearn_twostage import OptimalQuantizer, QuantizedClassifier, SurrogateDivergence

pd = pytest.importorskip("pandas")
pl = pytest.importorskip("polars")
pytest.importorskip("pyarrow")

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


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


FRAME_FORMS = {
    "nullable": lambda f: f.astype({"size": "Int64", "flag": "boolean", "town": "string"}),
    "arrow": lambda f: f.convert_dtypes(dtype_backend="pyarrow"),
    "categorical": lambda f: f.astype({"town": "category", "flag": bool}),
    "objects": lambda f: f.astype(object).where(f.notna(), pd.NA),
    "polars": pl.from_pandas,
    "lists": lambda f: f.to_numpy().tolist(),
    "duplicate index": lambda f: f.set_axis(np.arange(N)[::-1] // 2),
    "multi-level index": lambda f: f.set_index([np.arange(N) % 3, np.arange(N)]),
    "integer names": lambda f: f.set_axis([5, 3, 4], axis=1),
    "text": lambda f: f.assign(size=["?" if x != x else f" {x:g} " for x in f["size"]]),
    "dates": lambda f: f.assign(size=pd.to_datetime(f["size"].astype("Int64"), unit="D")),
    "scales": lambda f: f.assign(size=f["size"] * 1e-8, flag=f["flag"] * 1e8),
}


@pytest.mark.parametrize("form", FRAME_FORMS)
def test_frames_give_the_result_of_their_clean_form(model, form):
    assert_array_equal(
        model.fit_transform(FRAME_FORMS[form](FRAME), Y), model.fit_transform(FRAME, Y)
    )


@pytest.mark.parametrize("form", [np.float32, read_only, sparse.csc_matrix, sparse.coo_array])
def test_arrays_give_the_result_of_their_clean_form(model, form):
    assert_array_equal(model.fit_transform(form(NUMBERS), Y), model.fit_transform(NUMBERS, Y))


def test_memory_mapped_array(model, tmp_path):
    np.save(tmp_path / "X.npy", NUMBERS)
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    assert_array_equal(model.fit_transform(mapped, Y), model.fit_transform(NUMBERS, Y))


@pytest.mark.parametrize("classes", [["no", "yes"], [False, True], [3, 70], [-5, 10**6]])
def test_any_labels(model, classes):
    expected = model.fit_transform(FRAME, Y.astype(int))
    assert_array_equal(model.fit_transform(FRAME, np.take(classes, Y.astype(int))), expected)
    assert model.classes_.tolist() == classes
    assert model.classes_.dtype == np.array(classes).dtype


def test_one_row_at_a_time_and_after_pickling(model):
    expected = model.fit_transform(FRAME, Y)
    model = pickle.loads(pickle.dumps(model))
    assert_array_equal([model.transform(FRAME[i : i + 1])[0] for i in range(20)], expected[:20])


def test_new_category_counts_as_missing(model):
    model.fit(FRAME, Y)
    assert_array_equal(*(model.transform(FRAME.assign(town=town)) for town in ("new", None)))


def test_columns_without_information_change_nothing(model):
    expected = model.fit_transform(FRAME, Y)
    padded = FRAME.assign(constant=7, empty=np.nan, id=[f"row {i}" for i in range(N)])
    with pytest.warns(UserWarning, match="Column 'id'.*identifier"):
        result = model.fit_transform(padded, Y)
    assert_array_equal(result[:, : expected.shape[1]], expected)
    assert not np.ptp(result[:, expected.shape[1] :], axis=0).any()


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (FRAME.assign(size=["1,5", "2,5"] * (N // 2)), "Column 'size'.*'1,5'"),
        (FRAME.assign(size=np.inf), "Column 'size'.*infinity"),
        (FRAME.set_axis(["a", "a", "b"], axis=1), r"duplicate column names: \['a'\]"),
    ],
)
def test_ambiguous_data_is_refused_and_leaves_nothing_fitted(model, frame, message):
    model.fit(FRAME, Y)
    with pytest.raises(ValueError, match=message):
        model.fit(frame, Y)
    with pytest.raises(NotFittedError):
        model.transform(FRAME)


def test_interrupted_fit_leaves_nothing_fitted(model):
    def loss(a):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        model.fit(FRAME, Y).set_params(loss=loss).fit(FRAME, Y)
    assert not [name for name in vars(model) if name.endswith("_")]


def test_too_many_classes_are_refused(model):
    with pytest.raises(ValueError, match="1001 classes, and at most 1000"):
        model.fit(np.zeros((1001, 1)), np.arange(1001))


def test_more_columns_than_rows(model):
    X = np.random.default_rng(0).normal(size=(10, 40))
    y = X[:, 13] > 0
    assert SurrogateDivergence(model.fit(X, y).transform).fit(X, y).risk_ == 0


def test_one_positive_in_a_thousand(model):
    X = np.arange(3000.0)[:, None]
    y = X[:, 0] > 2996
    result = model.fit_transform(X, y)
    assert (result[y] == result[-1]).all()
    assert (result == result[-1]).all(axis=1).mean() < 0.03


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
