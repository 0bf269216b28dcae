"""How each kind of column is read, against values worked out by hand or by scikit-learn."""

import datetime as dt
import pickle
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest
from input_cases import COSTLY, TABLE, N, X, Y, Z, assert_same, linear
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.dummy import DummyClassifier
from sklearn.preprocessing import MaxAbsScaler, OneHotEncoder, StandardScaler

from sklearn_twostage import OptimalQuantizer
from sklearn_twostage._data.columns import OTHER, ColumnReader
from sklearn_twostage._data.tables import StageInputs, as_table, has_any_value
from sklearn_twostage._stages.encoder import Encoder

pd = pytest.importorskip("pandas")
pl = pytest.importorskip("polars")
pa = pytest.importorskip("pyarrow")

NAN, DAY = np.nan, 86_400
DAYS = pd.Series(pd.to_datetime(["1970-01-02", None, "1970-01-11"]))
SPANS = DAYS - pd.Timestamp(0)


def table_of(cells):
    if isinstance(cells, np.ndarray):
        return as_table(cells[:, None], "X")
    if isinstance(cells, list):
        cells = pd.Series(cells, dtype=object)
    return cells.rename("a").to_frame()


def read(cells, new=None):
    reader = pickle.loads(pickle.dumps(ColumnReader().fit(table_of(cells))))
    return reader.transform(table_of(cells if new is None else new)).ravel()


def encode(table, new=None, weight=None, **options):
    weight = np.ones(table.shape[0]) if weight is None else weight
    encoder = Encoder(**options).fit(StageInputs([table]), weight)
    return encoder.transform(StageInputs([table if new is None else new]))


NUMBERS = {
    "text": [" 1 ", "?", "1e1"],
    "other words for a gap": ["+1.", "N/A", "10.0"],
    "bytes": [b"1", b"?", b"10"],
    "fixed-width bytes": np.array([b"1", b"", b"10"]),
    "fixed-width text": np.array(["1", "nan", "10"]),
    "mixed": [True, pd.NaT, "10"],
    "decimals": [Decimal(1), Decimal("NaN"), Fraction(10)],
    "masked": np.ma.array([1, 99, 10], mask=[0, 1, 0]),
    "float16": np.array([1, NAN, 10], dtype=np.float16),
    "unsigned": pd.Series([1, None, 10], dtype="UInt8"),
    "pandas sparse": pd.Series([1, NAN, 10], dtype="Sparse[float]"),
    "arrow decimals": pd.Series([1, None, 10], dtype=pd.ArrowDtype(pa.decimal128(5, 2))),
    "polars decimals": pl.Series([Decimal(1), None, Decimal(10)]),
    "polars NaN": pl.Series([1.0, NAN, 10.0]),
    "polars text": pl.Series(["1", None, "10"]),
}
DATES = {
    "pandas": DAYS,
    "time zone": DAYS.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"),
    "periods": DAYS.dt.to_period("D"),
    "arrow": DAYS.astype("timestamp[us][pyarrow]"),
    "arrow days": pd.Series(DAYS.dt.date, dtype="date32[pyarrow]"),
    "python": [dt.date(1970, 1, 2), None, dt.datetime(1970, 1, 11)],
    "numpy": np.array(["1970-01-02", "NaT", "1970-01-11"], dtype="M8[D]"),
    "numpy cells": [np.datetime64(DAY * 10**9, "ns"), None, np.datetime64("1970-01-11")],
    "text": ["1970-01-02", "", "1970-01-11T00:00:00.0Z"],
    "text with zones": ["1970-01-02 01:00+01", "NaT", "1970-01-10 18:30:00 -0530"],
    "polars": pl.from_pandas(DAYS).cast(pl.Date),
    "polars time zone": pl.from_pandas(DAYS.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")),
}
DURATIONS = {
    "pandas": SPANS,
    "python": [dt.timedelta(1), None, np.timedelta64(10, "D")],
    "text": ["24:00", None, "10 days 00:00:00"],
    "polars": pl.from_pandas(SPANS),
}


@pytest.mark.parametrize(
    ("forms", "form", "unit"),
    [
        pytest.param(forms, form, unit, id=f"{kind}: {form}")
        for kind, forms, unit in [
            ("numbers", NUMBERS, 1),
            ("dates", DATES, DAY),
            ("durations", DURATIONS, DAY),
        ]
        for form in forms
    ],
)
def test_measurements_read_the_same_in_any_type(forms, form, unit):
    expected, first = np.array([1, NAN, 10]) * unit, next(iter(forms.values()))
    assert_array_equal(read(forms[form]), expected)
    assert_array_equal(read(first, forms[form]), expected)
    assert_array_equal(has_any_value(table_of(forms[form])), [True, False, True])


@pytest.mark.parametrize(
    "cells", [[dt.time(9, 30), dt.time(0, 0, 1, 500_000)], ["9:30", "00:00:01.5"]], ids=str
)
def test_time_of_day_is_seconds_since_midnight(cells):
    assert_array_equal(read(cells), [34_200, 1.5])


def test_true_and_false_are_numbers_as_text_too():
    assert_array_equal(read(["True", "FALSE", None]), [1, 0, NAN])
    assert_array_equal(read(["True", "False"], pd.Series([False, True])), [0, 1])
    assert_array_equal(read(["False", "Maybe", "True"], pd.Series([True, False])), [2, 0])


@pytest.mark.parametrize(
    ("categories", "again"),
    [
        ([1, 2], pd.Series([1.0, 2.0])),
        ([1.0, 2.0], ["1.0", " 2"]),
        (["007", "010"], pd.Series([7, 10])),
        ([False, True], pd.Series([False, True])),
        ([2**60 + 2**20 + 1, 2**61 + 1], pd.Series([2**60 + 2**20 + 1, 2**61 + 1])),
        (list(DAYS.dropna()), DAYS.dropna()),
        (list(DAYS.dropna()), ["1970-01-02", "1970-01-11"]),
        ([b"a", b"b"], ["a ", "b"]),
    ],
)
def test_categories_are_recognised_in_another_type(categories, again):
    assert_array_equal(read(pd.Series(categories, dtype="category"), again), [0, 1])


def test_number_that_could_be_two_categories_is_neither():
    versions = pd.Series(["1.1", "1.10", "2"], dtype="category")
    assert_array_equal(
        read(versions, [1.10000, "1.10", "1.100", 2.0, "x"]), [0, 1, OTHER, 2, OTHER]
    )


@pytest.mark.parametrize(
    "cells",
    [
        pd.Series([3, None, 1, 3], dtype="category"),
        pd.Series(pd.cut([9, NAN, 1, 9], [0, 5, 10])),
        pd.Series(pa.array(["3", None, "1", "3"]).dictionary_encode().to_pandas()),
        pl.Series(["3", None, "1", "3"], dtype=pl.Categorical),
        pl.Series(["3", None, "1", "3"], dtype=pl.Enum(["3", "1"])),
        ["60 months", None, "36 months", "60 months"],
        ["None", "?", "Mild", "None"],
        ["25-34", "", "18-24", "25-34"],
    ],
)
def test_categories_are_numbered_by_name(cells):
    assert_array_equal(read(cells), [1, NAN, 0, 1])


@pytest.mark.parametrize(
    "pattern",
    [
        "{},5",
        "1,{:03}",
        "1 {:03}",
        "1.{:03},50",
        "${}",
        "{} €",
        "{}%",
        "({}.00)",
        "\u2212{}",
        "{} kg",
        "<{}",
        "{}/01/2020",
        "{}.01.2020 10:00",
        "2020/01/{}",
        "2020-1-{}",
        "2020-13-{:02}",
        "{} Jan 2020",
        "{}-Jan-20",
        "January {}, 2020",
        "1:{:02} PM",
    ],
)
def test_numbers_and_dates_without_a_certain_reading_are_refused(pattern):
    cells = [pattern.format(i) for i in range(1, 29)] * 2
    with pytest.raises(ValueError, match=r"Column 'a' of X looks like numbers.*Convert") as error:
        read(cells)
    assert repr(cells[0]) in str(error.value)
    assert len(np.unique(read(pd.Series(cells, dtype="category")))) == 28


def test_numbers_among_dates_are_refused():
    with pytest.raises(ValueError, match=r"Column 'a' of X .* such as 43831"):
        read([*pd.date_range("2020-01-01", periods=30), 43831])


@pytest.mark.parametrize("cells", [["1", "2", "3+"], ["0", "1"] * 9 + ["-", "refused", "unknown"]])
def test_short_scale_with_words_is_read_as_categories_with_a_warning(cells):
    with pytest.warns(UserWarning, match="Column 'a' of X .* It is read as categories"):
        assert len(np.unique(read(cells))) == len(set(cells))


@pytest.mark.parametrize(
    ("fitted", "new", "message"),
    [
        ([1.5, 2], ["1,5"], "numbers in fit, but now holds '1,5'"),
        ([1.5, 2], DAYS, "numbers in fit, but now holds datetime"),
        (DAYS, pd.Series([20200101]), "dates in fit, but now holds 20200101"),
        (SPANS, pd.Series([3]), "durations in fit, but now holds 3"),
        (["f", "m"], pd.Series([0, 1]), "text categories in fit, but now holds 0"),
    ],
)
def test_column_that_changes_its_meaning_is_refused(fitted, new, message):
    with pytest.raises(ValueError, match=f"Column 'a' of X held {message}"):
        read(fitted, new)


@pytest.mark.parametrize(
    ("cells", "error", "message"),
    [
        ([[1, 2], [3]], TypeError, "Column 'a' of X holds a list"),
        (pl.Series([{"k": 1}, {"k": 2}]), TypeError, "Column 'a' of X holds a dict"),
        (pd.Series([1j, 2]), ValueError, "Complex data not supported: Column 'a'"),
        (["1", "-inf"], ValueError, "Column 'a' of X contains infinity"),
        ([1, 10**400], ValueError, "Column 'a' of X contains infinity"),
    ],
)
def test_cells_that_are_no_values_are_refused(cells, error, message):
    with pytest.raises(error, match=message):
        read(cells)


def test_messages_count_columns_as_the_caller_does():
    table = np.random.default_rng(0).normal(size=(N, 4))
    for column in (2, 3):
        spoilt = np.where(np.arange(4) == column, np.inf, table)
        with pytest.raises(ValueError, match=f"Column {column} of X contains infinity"):
            linear(costly_features=[0, 2]).fit(spoilt, Y)
    with pytest.raises(ValueError, match=r"Column 3 of Z\['scan'\] contains infinity"):
        linear().fit(table, {"blood": table, "scan": sparse.csr_matrix(spoilt)}, Y)


def test_second_stage_reads_a_column_as_all_rows_show_it():
    """The bought rows hold only numbers, and so few towns repeat that they look unique."""
    rows = np.arange(N)
    cheap = X.assign(
        children=np.where(rows < 90, rows % 3, "many"), town=[f"t{i % 30}" for i in rows]
    )
    costly = Z.where(pd.Series(rows < 30), axis=0)
    with pytest.warns(UserWarning, match="'children'.*read as categories") as caught:
        model = linear().fit(cheap, costly, Y)
    assert len(caught) == 1
    declared = cheap.astype({"children": "category"})
    expected = linear().fit(declared, costly, Y).stage_proba(declared, Z, option=1)
    assert_same(model.stage_proba(cheap, Z, option=1), expected)


def test_columns_are_left_to_a_classifier_of_the_users():
    table = TABLE.assign(price="1,5", tags=[[1]] * N, id=[f"row {i}" for i in range(N)])
    stages = dict.fromkeys(["first_stage", "second_stage"], DummyClassifier())
    model = linear(costly_features=COSTLY, **stages).fit(table, Y)
    assert_array_equal(model.predict(table.assign(size="big")), model.predict(table))


def test_quantizers_take_named_columns_for_categories():
    codes = pd.DataFrame({"icd": [f"250.{i:02}" for i in range(29)] + ["V45"]}).iloc[
        np.arange(N) % 30
    ]
    y = codes["icd"].isin(["V45", "250.07"]).to_numpy()
    quantizer = OptimalQuantizer(categorical_features="icd").fit(codes, y)
    assert quantizer.binning_table("icd")["values"][1] == "{250.07, V45}"
    assert OptimalQuantizer(categorical_features=[]).fit(X, Y).bin_edges_[0] is not None


def test_features_are_standard_scores_then_gap_flags_then_indicators():
    weight = 1.0 + np.arange(N) % 3
    numbers = X[["size", "flag"]]
    scores = StandardScaler().fit_transform(numbers, sample_weight=weight)
    towns = OneHotEncoder(categories=[["Ely", "Hull", "York"]], handle_unknown="ignore")
    indicators = towns.fit_transform(X[["town"]].fillna("")).toarray()
    expected = np.hstack([np.nan_to_num(scores), X.isna(), indicators])
    assert_allclose(encode(X, weight=weight), expected, atol=1e-9)
    shifted = encode(numbers, weight=weight, centre=False)[:, :2]
    assert_allclose(shifted, np.nan_to_num(scores) - np.nanmin(scores, axis=0), atol=1e-9)


def test_of_many_categories_only_the_common_ones_get_an_indicator():
    counts = np.arange(150) // 50 * 10 + 2
    column = np.repeat([f"c{i:03}" for i in range(150)], counts)[:, None]
    features = encode(column)
    assert_array_equal(features.sum(axis=0), counts[100:])
    assert_array_equal(features.any(axis=1), column.ravel() >= "c100")


@pytest.mark.parametrize(("factor", "shift"), [(1e-300, 0), (1e-8, 0), (1e300, 0), (DAY, 1.7e9)])
def test_features_have_the_same_bits_in_any_unit(factor, shift):
    numbers = X[["size", "flag"]].to_numpy()
    assert_array_equal(encode(numbers * factor + shift), encode(numbers))


def test_rounding_error_is_no_feature():
    assert_array_equal(encode(np.array([[0.1 + 0.2], [0.3]])), [[0], [0]])


@pytest.mark.parametrize("form", [np.array, sparse.csr_matrix])
def test_wild_values_stay_finite(form):
    features = encode(form([[0.0], [1e-9]]), form([[1e308], [-1e308]]), keep_sparse=True)
    assert_array_equal(sparse.csr_matrix(features).toarray(), [[1e6], [-1e6]])


def test_wide_sparse_table_stays_sparse():
    table = sparse.random(30, 600, density=0.05, format="csr", random_state=0)
    expected = MaxAbsScaler().fit_transform(table).toarray()
    for new in (table, table.toarray()):
        assert_allclose(encode(table, new).toarray(), expected)


def test_sparse_rows_for_a_model_of_categories():
    reader = ColumnReader().fit(pd.DataFrame({"a": pd.Categorical([5, 0])}))
    assert_array_equal(reader.transform(sparse.csr_matrix([[0], [5]])), [[0], [1]])
