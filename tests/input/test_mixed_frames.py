"""Properties that hold on generated tables of mixed columns."""

import copy
import datetime as dt
from functools import cache

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from input_cases import QUANTIZERS, TABLE, TWO_STAGE, N, Subject, X, Y, Z, assert_same, linear
from numpy.testing import assert_array_equal
from scipy import sparse

from sklearn_twostage._data.columns import ColumnReader

pd = pytest.importorskip("pandas")
pl = pytest.importorskip("polars")
pytest.importorskip("pyarrow")


def examples(count):
    return settings(
        max_examples=count,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=[HealthCheck.too_slow],
    )


#: The cells of each kind of column, and the pandas types that can hold them.
KINDS = [
    (st.floats(-1e12, 1e12, width=64), ["float64", "Float64", "double[pyarrow]"]),
    (st.integers(-3, 3), ["float32", "Int8", "int64[pyarrow]"]),
    (st.booleans(), ["boolean", "bool[pyarrow]"]),
    (st.sampled_from(["a", "b", "é", "two words"]), ["category", "string", "string[pyarrow]"]),
    (st.dates(dt.date(1900, 1, 1), dt.date(2100, 1, 1)), ["datetime64[ns]", "date32[pyarrow]"]),
]


@st.composite
def mixed_frames(draw):
    """Draw a frame of Python objects, and the same values in drawn types with a drawn index."""
    n_rows = draw(st.integers(4, 16))
    names = [
        "size",
        "level",
        *draw(st.lists(st.sampled_from(["flag", "town", "grade"]), unique=True)),
    ]
    plain, typed = {}, {}
    for name in names:
        cell, dtypes = draw(st.sampled_from(KINDS))
        cells = draw(st.lists(cell | st.none(), min_size=n_rows, max_size=n_rows))
        cells[0] = draw(cell)  # so that some row was bought
        plain[name] = pd.Series(cells, dtype=object)
        dtype = draw(st.sampled_from([*dtypes, "text"]))
        if dtype == "text":
            typed[name] = pd.Series(["?" if cell is None else f"{cell} " for cell in cells])
        else:
            typed[name] = pd.Series(cells, dtype=dtype)
    index = draw(st.lists(st.integers(0, 5), min_size=n_rows, max_size=n_rows))
    return pd.DataFrame(plain), pd.DataFrame(typed).set_axis(index)


@examples(20)
@given(frames=mixed_frames())
def test_every_container_reads_as_the_same_matrix(frames):
    plain, typed = frames
    tables = [plain, typed, pl.from_pandas(typed), plain.to_numpy()]
    expected = ColumnReader().fit(plain).transform(plain)
    assert_array_equal(np.isnan(expected), plain.isna())
    for fitted in tables:
        reader = ColumnReader().fit(fitted)
        for table in tables:
            assert_array_equal(reader.transform(table), expected)


@pytest.mark.parametrize("name", ["default", "cascade", "optimal quantizer", "divergence"])
@examples(5)
@given(frames=mixed_frames(), n_classes=st.integers(2, 3))
def test_any_mixed_frame_fits_like_its_plain_form(name, frames, n_classes):
    plain, typed = frames
    y, subject = np.arange(len(plain)) % n_classes, Subject(name)
    if subject.two_stage:
        subject.model.set_params(on_missing="first_stage")
    untouched = typed.copy(deep=True)
    answers = subject.run(typed, y=y)
    assert np.isfinite(answers).all()
    assert_same(answers, subject.run(plain, y=y))
    assert_same(answers[-1:], subject.answers(subject.parts(plain[-1:])))
    pd.testing.assert_frame_equal(typed, untouched)


@cache
def one_table_model(router):
    return linear(costly_features=list(Z), router=router, on_missing="first_stage").fit(TABLE, Y)


ANYTHING = st.one_of(st.none(), st.floats(), st.text("1,a?", max_size=3), st.lists(st.none()))


@pytest.mark.parametrize("router", ["surrogate", "gain"])
@examples(8)
@given(
    rubbish=st.lists(ANYTHING, min_size=1, max_size=5),
    levels=st.lists(st.none() | st.floats(-1e300, 1e300), min_size=1, max_size=5),
)
@pytest.mark.filterwarnings("ignore:Column .* (is missing in|holds categories|holds values)")
def test_z_never_changes_defer_or_a_kept_row(router, rubbish, levels):
    model = one_table_model(router)
    buy = model.defer(X)
    assert 0 < buy.sum() < N
    cells = [levels[i % len(levels)] if buy[i] else rubbish[i % len(rubbish)] for i in range(N)]
    table = TABLE.assign(level=pd.Series(cells, dtype=object), grade=None)
    assert_array_equal(model.defer_proba(table), model.defer_proba(TABLE))
    expected = model.predict_proba(TABLE)[~buy]
    assert_array_equal(model.predict_proba(table)[~buy], expected)
    assert_array_equal(model.predict_proba(X, table[list(Z)])[~buy], expected)


def unsorted_sparse(array):
    """Return a CSR matrix that SciPy would tidy in place: entries halved, repeated, unsorted."""
    n_rows, width = array.shape
    indices = np.tile(np.arange(width)[::-1], 2 * n_rows)
    data = np.tile(array[:, ::-1] / 2, 2).ravel()
    return sparse.csr_matrix((data, indices, 2 * width * np.arange(n_rows + 1)), array.shape)


def contents(value):
    return [value.data, value.indices, value.indptr] if sparse.issparse(value) else [value]


@pytest.mark.parametrize(
    ("name", "form"),
    [
        *((name, np.asfortranarray) for name in [*TWO_STAGE, *QUANTIZERS]),
        *((name, unsorted_sparse) for name in ["linear", "budget", "cascade", *QUANTIZERS]),
    ],
)
def test_the_callers_data_is_never_changed(name, form):
    subject = Subject(name)
    parts = subject.parts(TABLE[["size", "flag", "level"]].fillna({"level": 0}), np.array)
    arguments = [*map(form, parts), Y.copy(), np.linspace(1, 2, N)]
    before = copy.deepcopy(arguments)
    *parts, y, weight = arguments
    costly = {"Z": parts[1]} if subject.two_stage else {}
    subject.model.fit(parts[0], y, sample_weight=weight, **costly)
    subject.answers(parts)
    if hasattr(subject.model, "score"):
        subject.model.score(parts[0], y, sample_weight=weight, **costly)
    for argument, original in zip(arguments, before, strict=True):
        for array, expected in zip(contents(argument), contents(original), strict=True):
            assert_array_equal(array, expected, strict=True)
