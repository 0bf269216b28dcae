"""Bad input gets an error that names the argument and the cause."""

import pickle

import numpy as np
import pytest
from input_cases import COSTLY, TABLE, N, X, Y, Z, fitted_linear, linear
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.exceptions import DataConversionWarning
from sklearn.model_selection import PredefinedSplit

from sklearn_twostage import OptimalQuantizer

pd = pytest.importorskip("pandas")
pl = pytest.importorskip("polars")

ROWS = np.arange(N)
BACKWARDS = pd.Series(Y, ROWS[::-1])


def spoilt(values, cell):
    return [cell, *list(values)[1:]]


def cases(*rows):
    """Parametrise over (arguments, error, message), named by the message."""
    return pytest.mark.parametrize(("given", "error", "message"), rows, ids=[r[2] for r in rows])


@cases(
    ({"X": X["size"]}, ValueError, "X must be two-dimensional"),
    ({"X": np.zeros((N, 2, 2))}, ValueError, r"X must be two-dimensional.*\(120, 2, 2\)"),
    ({"X": X[:0]}, ValueError, "X has 0 sample"),
    ({"X": "table.csv"}, TypeError, "X must be a frame.*got str"),
    ({"X": X.to_dict("list")}, TypeError, "X must be a frame.*got dict"),
    ({"X": X.to_dict("records")}, TypeError, "X is a list of dicts"),
    ({"X": X.to_records()}, TypeError, "X is a record array"),
    ({"X": pl.from_pandas(X).lazy()}, TypeError, "X is a polars LazyFrame. Convert"),
    ({"X": [[1, 2], [3]]}, ValueError, "rows of X differ in length"),
    ({"Z": [["a", 2], ["b"]]}, ValueError, "rows of Z differ in length"),
    ({"Z": np.ones((N, 1)) * 1j}, ValueError, "Complex data not supported: Z"),
    ({"Z": Z[[]]}, ValueError, "Z has 0 feature"),
    ({"Z": Z[1:]}, ValueError, "X has 120 rows and Z has 119"),
    ({"Z": {"scan": Z[1:]}}, ValueError, r"Z\['scan'\] has 119"),
    ({"Z": Z[::-1]}, ValueError, "X and Z have different indexes"),
    ({"Z": Z.assign(level=-np.inf)}, ValueError, "Column 'level' of Z contains infinity"),
    ({"Z": Z[["level", "level"]]}, ValueError, "Z has duplicate column names"),
    ({"y": Z, "Z": Y}, ValueError, "y should be a 1d array.*swapped"),
    ({"y": ROWS / 7, "Z": Y}, ValueError, "y is continuous.*swapped"),
    ({"y": None}, ValueError, "y is None"),
    ({"y": Y[1:]}, ValueError, "X has 120 rows and y has 119"),
    ({"y": BACKWARDS}, ValueError, "X and y have different indexes"),
    ({"X": X.to_numpy(), "y": BACKWARDS}, ValueError, "Z and y have different indexes"),
    ({"y": sparse.csr_matrix(Y).T}, TypeError, "y must be a dense vector"),
    ({"y": spoilt(Y, np.nan)}, ValueError, "y contains NaN or infinity"),
    ({"y": spoilt(Y.astype(str), None)}, ValueError, "y contains NaN or None"),
    ({"y": pd.array(spoilt(Y > 0, None))}, ValueError, "y contains NaN"),
    ({"y": np.array(spoilt(Y.tolist(), "NaT"), "M8[D]")}, ValueError, "y contains NaT"),
    ({"y": spoilt(Y, "yes")}, ValueError, "y must hold only strings, integers or booleans"),
    ({"y": Y * 1j}, ValueError, "Complex data not supported: y"),
    ({"y": ["a"] * N}, ValueError, r"y has only one class, \['a'\]"),
    ({"sample_weight": Y}, ValueError, "one class.*among the rows of positive weight"),
    ({"sample_weight": Y[1:]}, ValueError, "sample_weight has 119"),
    ({"sample_weight": BACKWARDS}, ValueError, "X and sample_weight have different indexes"),
    ({"sample_weight": -Y}, ValueError, "sample_weight must be finite and not negative"),
    ({"sample_weight": spoilt(Y, None)}, ValueError, "sample_weight must be finite"),
    ({"sample_weight": np.ma.masked_equal(Y, 0)}, ValueError, "sample_weight must be finite and"),
    ({"sample_weight": 0}, ValueError, "Every sample_weight is zero"),
    ({"sample_weight": "balanced"}, ValueError, "sample_weight must hold numbers"),
    ({"sample_weight": Y[:, None]}, ValueError, "sample_weight must be one-dimensional"),
    ({"groups": Y[1:]}, ValueError, "groups has 119"),
    ({"groups": BACKWARDS}, ValueError, "X and groups have different indexes"),
    ({"groups": Z}, ValueError, "groups must be one-dimensional"),
    ({"groups": X["town"]}, ValueError, "groups has missing values"),
    ({"groups": X["size"]}, ValueError, "groups has missing"),
    ({"groups": spoilt(ROWS, "a")}, TypeError, "groups mixes text with other values"),
    ({"groups": ["a"] * N}, ValueError, "groups holds one group"),
)
def test_bad_data_in_fit(given, error, message):
    with pytest.raises(error, match=message):
        linear().fit(**{"X": X, "Z": Z, "y": Y, **given})


@cases(
    ([], ValueError, "costly_features matches no column"),
    (lambda table: [], ValueError, "costly_features matches no column of X"),
    ({"scan": slice(9, None)}, ValueError, r"costly_features\['scan'\] matches no column"),
    ({}, ValueError, "costly_features names no option"),
    (slice(None), ValueError, "costly_features selects all columns"),
    ({"a": [0, 1], "b": [2, 3, 4]}, ValueError, "selects all columns"),
    (["Level"], ValueError, r"costly_features names \['Level'\], which match no column"),
    ([5], ValueError, r"positions \[5\], but X has only 5 columns"),
    ([True, False], ValueError, "mask of 2 values, but X has 5 columns"),
    ([0, 0, 0, 1, 1], ValueError, "selects a column twice.*True and False"),
    (["level", 4], TypeError, "costly_features must be column names, positions"),
    (0.5, TypeError, r"costly_features must be .*\[0.5\]"),
)
def test_bad_selectors(given, error, message):
    with pytest.raises(error, match=message):
        linear(costly_features=given).fit(TABLE, Y)


def test_selectors_that_do_not_suit_the_table():
    with pytest.raises(ValueError, match="holds names, but X has no column names"):
        linear(costly_features=COSTLY).fit(TABLE.to_numpy(), Y)
    with pytest.raises(ValueError, match="could be positions or the integer names"):
        linear(costly_features=[4]).fit(TABLE.set_axis(range(1, 6), axis=1), Y)


@cases(
    ({"c": -0.1}, ValueError, "c must be a finite cost .* got -0.1"),
    ({"c": np.nan}, ValueError, "c must be a finite cost .* got nan"),
    ({"c": np.inf}, ValueError, "c must be a finite cost .* got inf"),
    ({"c": "0.1"}, TypeError, "c must be a number, or a function.*got str"),
    ({"c": np.ones(N)}, TypeError, "c must be a number, or a function.*got ndarray"),
    ({"c": {"scan": 0.1}}, ValueError, r"c prices the options \['scan'\]"),
    ({"c": lambda cheap: cheap["size"]}, ValueError, "c must be a finite cost"),
    ({"c": lambda cheap: 0.1}, ValueError, r"function c must return one cost.*\(120,\)"),
    ({"c": lambda cheap: cheap["town"]}, ValueError, "function c must return numbers"),
    ({"c": lambda cheap: BACKWARDS}, ValueError, r"X and c\(X\) have different indexes"),
    ({"price": -1}, ValueError, "price must be a finite cost"),
    ({"cost_matrix": np.ones((3, 3))}, ValueError, "cost_matrix must have one row.*2 classes"),
    ({"cost_matrix": [[0, 1], [1]]}, ValueError, "cost_matrix must be a square table"),
    ({"cost_matrix": [[0, np.nan], [1, 0]]}, ValueError, "cost_matrix contains NaN"),
    ({"cost_matrix": [[1, 1], [2, 2]]}, ValueError, "cost_matrix charges the same"),
    (
        {"cost_matrix": pd.DataFrame(np.eye(2), ["a", "b"])},
        ValueError,
        "must each name the classes",
    ),
    ({"on_missing": "skip"}, ValueError, "on_missing must be one of"),
    ({"cv": 1}, ValueError, "cv must be an integer >= 2"),
    ({"cv": "loo"}, ValueError, "cv must be an integer"),
    ({"cv": 0.2}, TypeError, "cv must be an integer .* got 0.2"),
    ({"cv": [(ROWS, [])]}, ValueError, "cv gave no split"),
    ({"cv": iter(())}, ValueError, "generator"),
    ({"cv": [(ROWS, ROWS[:9])]}, ValueError, "test rows are also training rows"),
    ({"cv": [(ROWS, [N])]}, ValueError, "cv must give .* among the 120 rows"),
    ({"cv": PredefinedSplit([0, 1])}, ValueError, "cv assigns 2 rows to folds, but X has 120"),
)
def test_bad_parameters(given, error, message):
    with pytest.raises(error, match=message):
        linear(**given).fit(X, Z, Y)


@cases(
    ({"X": X.rename(columns={"town": "city"})}, ValueError, "(?s)unseen.*city.*town.*X must have"),
    ({"X": X.iloc[:, ::-1]}, ValueError, "(?s)same order.*X must have"),
    ({"X": X.to_numpy()[:, :2]}, ValueError, "X has 2 features, but .* is expecting 3"),
    ({"X": X.assign(size=np.inf)}, ValueError, "Column 'size' of X contains infinity"),
    ({"Z": Z.rename(columns={"level": "Level"})}, ValueError, "(?s)unseen.*Level.*Z must have"),
    ({"Z": Z.iloc[:, ::-1]}, ValueError, "(?s)same order.*Z must have"),
    ({"Z": Z["level"]}, ValueError, "(?s)now missing.*grade"),
    ({"Z": Y}, ValueError, "Z has 1 features, but .* is expecting 2"),
    ({"Z": Z[1:]}, ValueError, "Z has 119 rows. It must have one for each of the 120"),
    ({"Z": Z[::-1]}, ValueError, "X and Z have different indexes"),
    ({"Z": Z.assign(level=np.inf)}, ValueError, "Column 'level' of . contains infinity"),
    (
        {"Z": lambda rows: Z},
        ValueError,
        r"function Z has shape \(120, 2\), but \d+ rows were asked",
    ),
    ({"Z": lambda rows: np.ones((len(rows), 3))}, ValueError, "function Z has 3 features"),
    ({"Z": lambda rows: X.iloc[rows]}, ValueError, "(?s)unseen.*function Z must have"),
    ({"Z": lambda rows: None}, TypeError, "function Z must be a frame.*got NoneType"),
)
@pytest.mark.parametrize("one_table", [False, True], ids=["X and Z", "one table"])
@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
def test_bad_data_in_predict(one_table, given, error, message):
    if one_table and "X" in given and isinstance(given["X"], np.ndarray):
        message = "X has 2 features, but .* is expecting 5"
    with pytest.raises(error, match=message):
        fitted_linear(one_table).predict(**{"X": X, "Z": Z, **given})


def test_z_of_the_deferred_rows_needs_their_index():
    model = fitted_linear()
    with pytest.raises(ValueError, match="Z and the deferred rows of X have different indexes"):
        model.predict(X, Z[model.defer(X)].reset_index(drop=True))


def test_wrong_z_is_noticed_before_any_row_defers():
    model = fitted_linear()
    kept = X[~model.defer(X)]
    with pytest.raises(ValueError, match="Z has 3 features"):
        model.predict(kept, np.ones((len(kept), 3)))
    with pytest.raises(ValueError, match="Z must have the columns"):
        model.predict(kept, X[:0])


def test_bad_labels_in_score():
    with pytest.raises(ValueError, match="Pass labels of the same type"):
        fitted_linear().score(X, Z, Y.astype(str))
    with pytest.raises(ValueError, match="Z and y have different indexes"):
        fitted_linear().score(pl.from_pandas(X), Z, BACKWARDS)


def test_quantizers_compare_the_indexes_of_labels_and_weights():
    with pytest.raises(ValueError, match="y and sample_weight have different indexes"):
        OptimalQuantizer().fit(X.to_numpy(), pd.Series(Y), BACKWARDS + 1)


def test_column_of_labels_warns():
    with pytest.warns(DataConversionWarning, match="column-vector y"):
        model = linear().fit(X, Y[:, None], Z=Z)
    assert_array_equal(model.predict(X, Z), fitted_linear().predict(X, Z))


@pytest.mark.parametrize("weight", [1e-300, 1e305 * (1.5 + np.cos(ROWS))], ids=["tiny", "huge"])
def test_unit_of_the_weights_changes_nothing(weight):
    models = (linear().fit(X, Z, Y, sample_weight=w) for w in (weight, weight / np.max(weight)))
    assert_array_equal(*(model.predict(X, Z) for model in models))


def test_fitted_model_holds_no_training_rows():
    table = TABLE.assign(id=[f"secret {i}" for i in ROWS])
    with pytest.warns(UserWarning, match="identifier"):
        model = linear(costly_features=COSTLY).fit(table, Y)
    assert b"secret" not in pickle.dumps(model)
