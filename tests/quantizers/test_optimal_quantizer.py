"""OptimalQuantizer against brute force, golden numbers and scikit-learn's conventions."""

from itertools import combinations, product

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.metrics import mutual_info_score

from sklearn_twostage import OptimalQuantizer

# The least risk of cells whose class masses are the rows of m, written apart from the package.
RISKS = {
    "hinge": lambda m: (m.sum() - m.max(axis=1).sum()) * m.shape[1] / (m.shape[1] - 1),
    "logistic": lambda m: -(m * np.log((m + (m == 0)) / m.sum(axis=1, keepdims=True))).sum(),
    "least_squares": lambda m: 2 * (m.sum() - (m**2 / m.sum(axis=1, keepdims=True)).sum()),
    "exponential": lambda m: 2 * np.sqrt(m.prod(axis=1)).sum(),
}
COUNTS = np.array([[9, 1], [7, 3], [2, 8], [4, 6], [8, 2], [5, 5], [1, 9], [0, 10]])


def fit_counts(counts, n_bins, **parameters):
    """Fit to the values 0, 1, ... with the given weight of each class."""
    values, labels = np.indices(np.shape(counts)).reshape(2, -1)
    quantizer = OptimalQuantizer(n_bins, **parameters)
    return quantizer.fit(values[:, None], labels, sample_weight=np.ravel(counts))


def random_counts(rng, n_atoms, n_classes):
    counts = rng.integers(0, 5, (n_atoms, n_classes)) * rng.choice([1, 0.37], (n_atoms, 1))
    counts[np.arange(n_atoms), np.arange(n_atoms) % n_classes] += 1
    return counts


def brute_force(counts, assignments, loss, min_size, signs=(0,)):
    risks = []
    for bins in assignments:
        masses = (np.unique(bins)[:, None] == bins) @ counts / counts.sum()
        steps = np.diff(masses[:, 1] / masses.sum(axis=1))
        is_monotone = any((sign * steps >= -1e-12).all() for sign in signs)
        if is_monotone and masses.sum(axis=1).min() >= (min_size or 0) - 1e-12:
            risks.append(RISKS[loss](masses))
    return min(risks)


def intervals(n_atoms, n_bins):
    for n_cuts in range(n_bins):
        for cuts in combinations(range(1, n_atoms), n_cuts):
            yield np.searchsorted(cuts, np.arange(n_atoms), side="right")


@pytest.mark.parametrize("min_size", [None, 0.2])
@pytest.mark.parametrize(
    ("loss", "n_classes"), [*product(RISKS, [2]), *product(list(RISKS)[:3], [3])]
)
def test_equals_brute_force(loss, n_classes, min_size):
    rng = np.random.default_rng(0)
    for _ in range(10):
        counts, n_bins = random_counts(rng, rng.integers(3, 9), n_classes), rng.integers(1, 6)
        model = fit_counts(counts, n_bins, loss=loss, min_bin_size=min_size)
        best = brute_force(counts, intervals(len(counts), n_bins), loss, min_size)
        assert -model.divergence_[0] == pytest.approx(best, abs=1e-12)
        assert model.n_bins_[0] <= n_bins

        counts, n_bins = counts[:5], min(n_bins, 3)
        model = fit_counts(
            counts, n_bins, loss=loss, min_bin_size=min_size, categorical_features=[0]
        )
        groupings = product([0], *[range(n_bins)] * (len(counts) - 1))
        best = brute_force(counts, map(np.array, groupings), loss, min_size)
        assert -model.divergence_[0] == pytest.approx(best, abs=1e-12)


@pytest.mark.parametrize("min_size", [None, 0.2])
@pytest.mark.parametrize(
    ("trend", "signs"), [("increasing", [1]), ("decreasing", [-1]), ("auto", [1, -1])]
)
def test_monotone_equals_brute_force(trend, signs, min_size):
    rng = np.random.default_rng(1)
    for loss in list(RISKS) * 5:
        counts, n_bins = random_counts(rng, rng.integers(2, 9), 2), rng.integers(1, 6)
        model = fit_counts(counts, n_bins, loss=loss, min_bin_size=min_size, monotonic=trend)
        best = brute_force(counts, intervals(len(counts), n_bins), loss, min_size, signs)
        assert -model.divergence_[0] == pytest.approx(best, abs=1e-12)
        steps = np.diff(model.binning_table(0)["rate_1"])
        assert any((sign * steps > 0).all() for sign in signs)


@pytest.mark.parametrize(
    ("loss", "n_bins", "risk", "cuts", "risk_as_categories"),
    [
        ("hinge", 3, 0.6, [2], 0.45),
        ("hinge", 4, 0.45, [2, 4, 5], 0.45),
        ("exponential", 2, 0.8484824465, [6], 0.8171359641),
        ("exponential", 4, 0.7743746089, [2, 6, 7], 0.7272825700),
        ("logistic", 4, 0.4893071520, [2, 4, 6], 0.4653628842),
        ("least_squares", 3, 0.70625, [2, 6], 0.6225),
        (lambda a: (1 - a) ** 2, 3, 0.70625, [2, 6], 0.6225),
    ],
)
def test_golden_values(loss, n_bins, risk, cuts, risk_as_categories):
    model = fit_counts(COUNTS, n_bins, loss=loss)
    assert -model.divergence_[0] == pytest.approx(risk, abs=1e-8)
    assert_array_equal(model.bin_edges_[0], [0, *np.subtract(cuts, 0.5), 7])
    model = fit_counts(COUNTS, n_bins, loss=loss, categorical_features=[0])
    assert -model.divergence_[0] == pytest.approx(risk_as_categories, abs=1e-8)


@pytest.mark.parametrize(
    ("counts", "parameters", "risk"),
    [
        (np.eye(2)[[0, 0, 1, 0, 0, 1, 0]], {}, 0.6857142857),
        (np.eye(2)[[1, 0, 0, 0]], {"min_bin_size": 0.5}, 0.5),
        ([[1, 0], [1, 2], [0, 1]], {"min_bin_size": 0.4, "categorical_features": [0]}, 14 / 15),
    ],
    ids=["divide and conquer", "class boundaries only", "sorted categories"],
)
def test_cases_that_defeat_shortcuts(counts, parameters, risk):
    model = fit_counts(counts, 2, loss="least_squares", **parameters)
    assert -model.divergence_[0] == pytest.approx(risk, abs=1e-8)


@pytest.mark.parametrize("loss", ["logistic", "hinge"])
@pytest.mark.parametrize("n_rows", [50, 5000, 100_000])
@pytest.mark.parametrize("ranks", [[17], [-2], [9, 12, -20]])
def test_separable_data_gets_its_cuts(n_rows, ranks, loss):
    x = np.random.default_rng(0).normal(size=n_rows)
    ordered = np.sort(x)
    cuts = (ordered[ranks] + ordered[np.subtract(ranks, 1)]) / 2
    model = OptimalQuantizer(loss=loss).fit(x[:, None], np.searchsorted(cuts, x) % 2)
    assert_allclose(model.bin_edges_[0][1:-1], cuts, rtol=1e-15)
    assert model.divergence_[0] == 0


@pytest.mark.parametrize("loss", ["logistic", "hinge"])
@pytest.mark.parametrize("n_rows", [200, 3000])
def test_scale_of_the_weights_is_irrelevant(loss, n_rows):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(n_rows, 1)), rng.integers(2, size=n_rows)
    for weight in (np.ones(n_rows), rng.uniform(0.5, 2, n_rows)):
        model = OptimalQuantizer(loss=loss, min_bin_size=0.05)
        edges = [model.fit(X, y, scale * weight).bin_edges_[0] for scale in (1, 1.1e5, 1e-7)]
        assert_array_equal(edges[1:], [edges[0]] * 2)


def test_no_more_bins_than_help():
    assert fit_counts([[3, 1], [1, 3], [2, 2]], 8).n_bins_ == [3]
    assert fit_counts([[3, 1], [6, 2], [2, 2]], 8).n_bins_ == [2]


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng, n: rng.normal(size=n),
        lambda rng, n: rng.standard_cauchy(n),
        lambda rng, n: np.r_[-1e300, -9999, 1e12, rng.normal(size=n)],
        lambda rng, n: rng.normal(size=n) * (rng.random(n) < 0.1),
        lambda rng, n: np.where(rng.random(n) < 0.2, np.nan, rng.normal(size=n)),
        lambda rng, n: rng.integers(-20, 20, n) / 10 + 1e-9 * rng.integers(2, size=n),
    ],
    ids=["normal", "heavy tails", "outliers", "mostly zero", "missing", "near ties"],
)
def test_long_column_comes_close_to_the_best_of_all_cuts(draw):
    rng = np.random.default_rng(0)
    x = draw(rng, 70_000)
    y = rng.random(len(x)) < np.where(x > 0.3, 0.8, 0.3)
    weight = rng.uniform(0.5, 2, len(x))
    model = OptimalQuantizer(2, loss="least_squares").fit(x[:, None], y, weight)

    masses = np.eye(2)[y.astype(int)] * weight[:, None] / weight.sum()
    present = np.flatnonzero(~np.isnan(x))
    order = present[np.argsort(x[present])]
    left = masses[order].cumsum(axis=0)[np.flatnonzero(np.diff(x[order]))]
    sides = np.array([left, masses[present].sum(axis=0) - left])
    best = (4 * sides.prod(axis=2) / sides.sum(axis=2)).sum(axis=0).min()
    table = model.binning_table(0)
    # The rows are pooled in ranges of about five here, where a step of the grid has seventy.
    assert -1e-12 < -table["contribution"][:2].sum() - best < 5 / len(x)
    bins = model.transform(x[:, None]).ravel().astype(int)
    assert_allclose(table["share"], np.bincount(bins, weight) / weight.sum())

    shuffle = rng.permutation(len(x))
    edges = model.bin_edges_[0]
    model.fit(x[shuffle, None], y[shuffle], weight[shuffle])
    assert_array_equal(model.bin_edges_[0], edges)


@pytest.mark.parametrize("pair", [(1, np.nextafter(1, 2)), (-1.7e308, 1.7e308), (0, 5e-324)])
@pytest.mark.parametrize("repeats", [1, 40_000])
def test_extreme_values_are_parted(pair, repeats):
    X, y = np.tile(pair, repeats)[:, None], np.tile([0, 1], repeats)
    assert_array_equal(OptimalQuantizer().fit_transform(X, y).ravel(), y)


@pytest.mark.parametrize("n_classes", [2, 4])
def test_many_categories_are_grouped_by_their_class_shares(n_classes):
    kinds = np.random.default_rng(0).integers(n_classes, size=60)
    counts = 1 + 5 * np.eye(n_classes)[kinds]
    model = fit_counts(counts, 8, categorical_features=[0], min_bin_size=0.05)
    bins = model.transform(np.arange(60)[:, None]).ravel()
    assert_array_equal(bins[:, None] == bins, kinds[:, None] == kinds)


def test_symmetric_kl_forms_no_pure_bin():
    model = fit_counts(COUNTS, 8, loss="symmetric_kl")
    assert model.n_bins_ == [7]
    mu, pi = np.r_[COUNTS[:6], [[1, 19]]].T / 80
    assert model.divergence_[0] == pytest.approx((mu - pi) @ np.log(mu / pi))


@pytest.mark.parametrize("parameters", [{}, {"monotonic": "auto"}, {"categorical_features": [0]}])
def test_column_with_too_few_values_for_one_bin_keeps_one(parameters):
    X = np.r_[0, 1, 2, [np.nan] * 7][:, None]
    model = OptimalQuantizer(min_bin_size=0.5, **parameters).fit(X, np.arange(10) % 2)
    assert_array_equal(model.transform(X).ravel(), [0] * 3 + [1] * 7)


@pytest.mark.parametrize("container", [np.array, sparse.csr_matrix])
@pytest.mark.parametrize("categorical_features", [None, [0]])
def test_column_without_values(container, categorical_features):
    model = OptimalQuantizer(categorical_features=categorical_features)
    model.fit(container(np.full((4, 1), np.nan)), [0, 1, 0, 1])
    assert_array_equal(model.bin_edges_[0], [-np.inf, np.inf])
    assert_array_equal(model.binning_table(0)["share"], [0, 1])


def test_settings_for_each_column():
    x, y = np.arange(9.0), [0, 0, 0, 1, 1, 1, 1, 0, 0]
    model = OptimalQuantizer([2, 8, 8], monotonic=[None, None, "decreasing"])
    model.fit(np.c_[x, x, x], y)
    assert [edges[1:-1].tolist() for edges in model.bin_edges_] == [[2.5], [2.5, 6.5], [6.5]]


@pytest.fixture
def frame():
    pd = pytest.importorskip("pandas")
    X = pd.DataFrame(
        {
            "flat": 1.0,
            "age": [1, 2, 3, 4, 5, 6, np.nan, np.nan],
            "town": list("aabbccdd"),
            "day": pd.date_range("2020-01-01", periods=8, freq="2D"),
        }
    )
    return X, np.array(["no", "no", "yes", "yes", "no", "yes", "yes", "yes"])


def test_tables(frame):
    X, y = frame
    model = OptimalQuantizer(2).fit(X, y)
    table = model.binning_table("age")
    assert table["values"].tolist() == ["[-inf, 2.5)", "[2.5, inf)", "missing"]
    assert_allclose(table["share"], [0.25, 0.5, 0.25])
    assert_allclose(table["rate_yes"], [0, 0.75, 1])
    assert_allclose(table["discriminant"], [-np.inf, np.log(3), np.inf])
    assert table["contribution"].sum() == pytest.approx(model.divergence_[1])
    assert model.binning_table(2)["values"].tolist() == ["{a, c}", "{b, d}"]
    assert model.binning_table(-1)["values"][0] == "[-inf, 2020-01-04)"
    assert model.bin_edges_[2] is None

    information = [mutual_info_score(y, bins) for bins in model.transform(X).T.astype(int)]
    assert_allclose(model.information_, information, atol=1e-12)
    ranking = model.ranking_table()
    assert ranking["feature"].tolist() == ["age", "town", "day", "flat"]
    assert_allclose(ranking["information"], sorted(information, reverse=True), atol=1e-12)
    with pytest.raises(ValueError, match=r"feature must be.*'age'"):
        model.binning_table("height")


def test_table_with_three_classes():
    table = fit_counts([[2, 1, 1], [0, 0, 4]], 2).binning_table("x0")
    assert list(table) == ["bin", "values", "share", "rate_0", "rate_1", "rate_2", "contribution"]
    assert_allclose(table["rate_2"], [0.25, 1])


@pytest.mark.parametrize("encode", ["onehot", "onehot-dense"])
def test_indicators(frame, encode):
    X, y = frame[0][["age", "town"]], frame[1]
    model = OptimalQuantizer(2, encode=encode).fit(X, y)
    names = ["age_0", "age_1", "age_missing", "town_0", "town_1"]
    assert model.get_feature_names_out().tolist() == names
    result = model.transform(X[:3].assign(age=[2.5, np.nan, -9], town=["d", "new", None]))
    assert sparse.issparse(result) == (encode == "onehot")
    expected = [[0, 1, 0, 0, 1], [0, 0, 1, 0, 0], [1, 0, 0, 0, 0]]
    assert_array_equal(sparse.csr_matrix(result).toarray(), expected)


@pytest.mark.parametrize(
    ("parameters", "error", "message"),
    [
        ({"n_bins": 0}, ValueError, "n_bins must be an integer >= 1"),
        ({"n_bins": 2.5}, TypeError, "n_bins must be an integer"),
        ({"n_bins": [2, 3]}, ValueError, "n_bins has 2 values, but X has 1 columns"),
        ({"monotonic": {"x0": "auto"}}, TypeError, "not a dict"),
        ({"monotonic": True}, ValueError, "monotonic must be one of"),
        ({"monotonic": "auto", "n_bins": 1000}, ValueError, "over 1 GiB"),
        ({"min_bin_size": 20}, ValueError, "min_bin_size must be a number >= 0 and <"),
        ({"grid_size": 10**6}, ValueError, "grid_size must be.*16384"),
        ({"encode": "woe"}, ValueError, "encode must be one of"),
        ({"loss": "gini"}, ValueError, "loss must be one of"),
        ({"categorical_features": [3]}, ValueError, "categorical_features"),
    ],
)
def test_bad_parameters(parameters, error, message):
    with pytest.raises(error, match=message):
        OptimalQuantizer(**parameters).fit([[0], [1]], [0, 1])


@pytest.mark.parametrize("parameters", [{"monotonic": "auto"}, {"loss": "exponential"}])
def test_what_needs_two_classes(parameters):
    with pytest.raises(ValueError, match="two classes, but y has 3"):
        fit_counts(np.eye(3), 2, **parameters)
