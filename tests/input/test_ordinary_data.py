"""Data as people bring it gives each estimator's result on the clean form, or a clear message."""

import tracemalloc
from functools import cache, reduce
from pathlib import Path

import numpy as np
import pytest
from input_cases import QUANTIZERS, TABLE, TWO_STAGE, N, Subject, Y, assert_same
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.exceptions import NotFittedError

pd = pytest.importorskip("pandas")
pl = pytest.importorskip("polars")
pytest.importorskip("pyarrow")

NUMBERS = TABLE[["size", "flag", "level"]].fillna({"level": 0})


def on(*names):
    """Run a test on these estimators. One layer reads the tables of all, so few need each test."""
    return pytest.mark.parametrize("name", names)


everyone = on(*TWO_STAGE, *QUANTIZERS)


@cache
def clean(name, numbers=False):
    """Return the estimator fitted on the clean form, and its answers."""
    subject = Subject(name)
    answers = subject.run(NUMBERS, np.array) if numbers else subject.run(TABLE)
    assert len(np.unique(answers.round(3), axis=0)) > 2
    return subject, answers


def by_column(numbers, flag=None, text=None):
    """Return a form that converts each column by what it holds."""
    changes = {"size": numbers, "level": numbers, "flag": flag, "town": text, "grade": text}
    return lambda frame: frame.assign(**{k: changes[k](frame[k]) for k in frame if changes[k]})


def typed(*dtypes):
    return by_column(*(lambda column, dtype=dtype: column.astype(dtype) for dtype in dtypes))


def with_gaps(gap):
    return lambda column: column.astype(object).where(column.notna(), gap)


def as_dates(column):
    return pd.to_datetime(column.astype("Int64") + 18_000, unit="D")


def as_text(column):
    return ["?" if pd.isna(cell) else f" {cell} " for cell in column]


#: Forms that keep the names and the units, so that a model of the clean form also reads them.
TYPES = {
    "nullable": typed("Int64", "boolean", "string"),
    "arrow": lambda frame: typed("Int64", "boolean")(frame).convert_dtypes(dtype_backend="pyarrow"),
    "categorical and float32": typed("float32", "float32", "category"),
    "pd.NA and None": by_column(with_gaps(pd.NA), with_gaps(None), with_gaps(pd.NA)),
    "text": by_column(as_text, lambda flag: as_text(flag.astype("boolean")), as_text),
    "polars": pl.from_pandas,
    "shuffled duplicate index": lambda frame: frame.set_axis(np.arange(N) * 7 % 40),
    "multi-level index": lambda frame: frame.set_index([np.arange(N) % 3, np.arange(N)[::-1]]),
}
FORMS = {
    **TYPES,
    "lists": lambda frame: frame.to_numpy().tolist(),
    "integer names": lambda frame: frame.set_axis(range(frame.shape[1], 0, -1), axis=1),
    "dates": by_column(as_dates),
    "scales": by_column(lambda column: column * 1e-8, lambda flag: flag * 1e8),
}
LABELS = {
    "0 and 1": np.array([0, 1]),
    "strings": pd.Categorical(["no", "yes"]),
    "booleans": pd.array([False, True], dtype="boolean"),
    "not consecutive": np.array([-5, 10**6]),
}


# Fits are the cost of this file, so each one gets several traits at once.
TRAITS = [
    ("categorical and float32, polars", "not consecutive"),
    ("nullable, shuffled duplicate index", "strings"),
    ("arrow, multi-level index", "booleans"),
    ("scales, pd.NA and None, lists", "0 and 1"),
    ("dates, integer names", "0 and 1"),
    ("text", "0 and 1"),
]


@pytest.mark.parametrize(
    ("name", "forms", "labels"),
    [
        (name, *traits)
        for number, name in enumerate([*TWO_STAGE, *QUANTIZERS])
        for traits in (
            TRAITS if name in ("linear", "optimal quantizer") else [TRAITS[number % len(TRAITS)]]
        )
    ],
)
def test_fitting_on_any_form_of_frame_and_labels(name, forms, labels):
    def form(frame):
        return reduce(lambda result, step: FORMS[step](result), forms.split(", "), frame)

    subject, (reference, expected) = Subject(name), clean(name)
    assert_same(subject.run(TABLE, form, LABELS[labels].take(Y)), expected)
    classes = np.array(list(LABELS[labels]))
    assert_array_equal(subject.model.classes_, classes)
    if hasattr(subject.model, "predict"):
        predicted = subject.model.predict(*subject.parts(TABLE, form))
        assert_array_equal(predicted, classes[reference.model.predict(*reference.parts(TABLE))])
        assert predicted.dtype.kind == classes.dtype.kind.replace("U", "O")


@on("default", "budget", "optimal quantizer")
def test_predicting_from_any_form_of_frame(name):
    subject, expected = clean(name)
    for form in TYPES.values():
        assert_same(subject.answers(subject.parts(TABLE, form)), expected)


@on("default", "budget", "cascade", "optimal quantizer", "divergence")
def test_read_only_memory_mapped_and_sparse_arrays(name, tmp_path):
    def mapped(array):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.npy"
        np.save(path, array.astype(np.float32))
        return np.load(path, mmap_mode="r")

    reference, expected = clean(name, numbers=True)
    arrays = reference.parts(NUMBERS, np.array)
    cases = [
        [form(array) for form, array in zip(forms, arrays, strict=False)]
        for forms in [
            (mapped, sparse.csc_matrix),
            (sparse.coo_array, mapped),
            (sparse.csr_array, sparse.lil_matrix),
        ]
    ]
    for subject in reference, Subject(name).fit(cases[0 if name == "default" else 1]):
        for parts in cases:
            assert_same(subject.answers(parts), expected)


@on("budget", "cascade")
def test_series_as_z(name):
    parts = [NUMBERS[["size", "flag"]], NUMBERS["level"]]
    assert_same(Subject(name).fit(parts).answers(parts), clean(name, numbers=True)[1])


@on("default", "cascade", "neural", *QUANTIZERS)
def test_constant_empty_and_identifier_columns_change_nothing(name):
    padded = TABLE.assign(constant=7, word="same", empty=np.nan, level_2=None, level_3=0.1)
    padded["id"] = [f"patient {i}" for i in range(N)]
    subject = Subject(name)
    with pytest.warns(UserWarning, match="Column 'id' of X.*identifier") as caught:
        answers = subject.run(padded)
    assert {Path(warning.filename).name for warning in caught} == {"input_cases.py"}
    expected = clean(name)[1]
    if name == "divergence":  # the same cells, in any order
        answers, expected = answers @ answers.T, expected @ expected.T
    assert_same(answers[:, : expected.shape[1]], expected)
    assert not np.ptp(answers[:, expected.shape[1] :], axis=0).any()


@on("cascade", "optimal quantizer")
def test_identifiers_do_not_explode_memory(name):
    n_rows = 1500  # an indicator for each identifier would take 18 MB
    table = TABLE.iloc[np.arange(n_rows) % N].assign(id=[f"row {i}" for i in range(n_rows)])
    table["household"] = [f"house {i // 2}" for i in range(n_rows)]
    tracemalloc.start()
    try:
        with pytest.warns(UserWarning, match="Column 'id'"):
            Subject(name).run(table, y=np.resize(Y, n_rows))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 12e6


@everyone
@pytest.mark.filterwarnings("ignore:Column 'town' of X holds categories")
def test_categories_first_seen_at_prediction(name):
    subject, expected = clean(name)
    new = np.arange(N) % 2 == 1
    first, second = (
        subject.answers(subject.parts(TABLE.assign(town=TABLE["town"].mask(new, town))))
        for town in ("Bath", "Wells")
    )
    assert np.isfinite(first).all()
    assert_array_equal(first, second)
    assert_same(first[~new], expected[~new])


@on("default", "budget", *QUANTIZERS)
def test_one_row_at_a_time(name):
    subject, expected = clean(name)
    for row in (0, 1, 2, 3, 17, 19, 23):  # built afresh, a gap has no type
        cells = {key: None if pd.isna(cell) else cell for key, cell in TABLE.iloc[row].items()}
        assert_same(subject.answers(subject.parts(pd.DataFrame([cells])))[0], expected[row])


@on("default", "budget")
def test_costly_columns_of_another_type_because_none_was_bought(name):
    subject, expected = clean(name)
    kept = np.argsort(expected[:, 0], kind="stable")[:5]
    assert (expected[kept, 0] < 0.5).all()
    for gap in (None, np.nan, pd.NA, pd.NaT, ""):
        unbought = TABLE.iloc[kept].assign(level=gap, grade=gap)
        assert_same(subject.answers(subject.parts(unbought)), expected[kept])


@on("default", *QUANTIZERS)
@pytest.mark.parametrize(
    ("form", "message"),
    [
        (by_column(lambda c: [f"{x:.0f},5" for x in c.fillna(1)]), "Column 'size' of X.*'1,5'"),
        (by_column(lambda c: as_dates(c).dt.strftime("%d/%m/%Y")), "Column 'size' of X.*/2019'"),
        (by_column(lambda c: c.astype(object).fillna("ask")), "Column 'size' of X.*'ask'"),
        (by_column(lambda c: c.fillna(np.inf)), "Column 'size' of X contains infinity"),
        (lambda frame: frame.rename(columns={"flag": "size"}), r"X has duplicate.*\['size'\]"),
    ],
    ids=["decimal comma", "local date", "word among numbers", "infinity", "duplicate names"],
)
def test_ambiguous_columns_are_named_and_leave_nothing_fitted(name, form, message):
    subject = Subject(name)
    with pytest.raises(ValueError, match=message):
        subject.run(TABLE, form)
    with pytest.raises(NotFittedError):
        subject.answers(subject.parts(TABLE))


@on("linear", "cascade", "neural")
def test_more_columns_than_rows(name):
    rng = np.random.default_rng(0)
    y = np.arange(60) % 2
    names = [f"size {j}" for j in range(70)] + [f"level {j}" for j in range(10)]
    table, new = (
        pd.DataFrame(rng.normal(size=(60, 80)) + 2 * y[:, None], None, names) for _ in "ab"
    )
    subject = Subject(name)
    answers = subject.fit(subject.parts(table), y).answers(subject.parts(new))
    telling = answers[:, -1] if subject.two_stage else answers[:, answers.std(axis=0).argmax()]
    assert abs(np.corrcoef(telling, y)[0, 1]) > 0.5


@on("default", "budget", "cascade", *QUANTIZERS)
def test_one_positive_in_a_thousand(name):
    rng = np.random.default_rng(0)
    y = np.arange(1000) == 500
    table = pd.DataFrame(rng.normal(size=(1000, 2)), columns=["size", "level"])
    table.loc[y] = 8.0
    subject = Subject(name)
    answers = subject.run(table, y=y)
    assert subject.model.classes_.tolist() == [False, True]
    if subject.two_stage:
        assert np.isfinite(answers).all()
        assert subject.model.score(*subject.parts(table), y) > 0.98
    else:
        assert (answers == answers[500]).all(axis=1).mean() < 0.03


@on("linear", "budget", "cascade", "learning to defer", "cross-entropy", "neural")
def test_free_z_is_bought_at_least_as_often(name):
    answers = Subject(name, c=0).run(TABLE)
    assert np.isfinite(answers).all()
    assert (answers[:, 0] >= 0.5).mean() >= min((clean(name)[1][:, 0] >= 0.5).mean(), 0.25)


@on(*list(TWO_STAGE)[1:])
def test_cost_above_any_gain_never_defers_and_hints_at_the_units(name):
    subject = Subject(name, c=20)
    with pytest.warns(UserWarning, match="c = 20 .* Check the units"):
        answers = subject.run(TABLE)
    assert not answers[:, 0].any()
    assert subject.model.predict(subject.parts(TABLE)[0]).shape == (N,)
