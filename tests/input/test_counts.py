"""A table of cells with their frequencies fits as the rows that it sums up."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import PredefinedSplit

from sklearn_twostage import MultiStageClassifier, TwoStageClassifier, TwoStageRegressor
from sklearn_twostage._data.counts import rows_per_cell
from sklearn_twostage.oracles import FiniteTask

RNG = np.random.default_rng(0)
ROWS = pd.DataFrame({"x": RNG.choice(list("abc"), 600), "z": RNG.integers(2, size=600)})
ROWS["y"] = np.where(RNG.random(600) < 0.9, ROWS.z, 1 - ROWS.z)
CELLS = ROWS.value_counts().reset_index()
TABLE, COUNTS = CELLS[["x", "z"]], CELLS["count"].to_numpy()


@pytest.mark.parametrize("kind", [TwoStageClassifier, MultiStageClassifier, TwoStageRegressor])
def test_counts_fit_as_the_repeated_rows_do(kind):
    rows = np.repeat(np.arange(len(CELLS)), COUNTS)
    counted, repeated = (kind(0.05, costly_features=["z"], random_state=0) for _ in range(2))
    counted.fit(TABLE, CELLS.y, sample_weight=COUNTS)
    repeated.fit(TABLE.iloc[rows], CELLS.y.iloc[rows])
    assert counted.purchases(TABLE).all()
    assert_allclose(counted.predict(TABLE), repeated.predict(TABLE), atol=1e-6)


def test_the_support_of_an_oracle_gives_its_optimum():
    joint = np.array([[[9, 1], [1, 9]], [[9, 1], [9, 1]]]) / 40
    task = FiniteTask(joint)
    X, Z, y, mass = task.support()
    model = TwoStageClassifier(0.1, random_state=0).fit(X, Z, y, sample_weight=mass)
    assert task.risk(model, c=0.1) == pytest.approx(task.bayes_risk(0.1))


def test_positions_in_cv_are_those_of_the_cells():
    table, y = pd.concat([TABLE, TABLE]), np.tile(CELLS.y, 2)
    site = np.repeat([0, 1], len(CELLS))
    model = TwoStageClassifier(costly_features=["z"], cv=PredefinedSplit(site), random_state=0)
    assert model.fit(table, y, sample_weight=np.tile(COUNTS, 2), groups=site).defer(TABLE).all()


def test_huge_counts_are_scaled_down_and_keep_their_rare_cells():
    counts = np.r_[1e7 * COUNTS[2:], 3, 500]
    rows = rows_per_cell([TABLE], CELLS.y.to_numpy(), counts)
    assert rows.sum() == pytest.approx(100_000, abs=20)
    assert_array_equal(rows[-2:], [3, 6])


def test_shares_of_a_sample_give_back_its_counts():
    cells = pd.DataFrame(RNG.poisson(1, size=(900, 4))).value_counts().reset_index().to_numpy()
    assert_array_equal(rows_per_cell([cells[:, :3]], cells[:, 3], cells[:, 4] / 900), cells[:, 4])


def test_other_weights_are_no_counts():
    y, survey = RNG.integers(2, size=200), RNG.integers(500, 5000, size=200).astype(float)
    measured, soft = RNG.normal(size=(200, 2)), RNG.random(200)
    grid = np.indices((10, 20)).reshape(2, -1).T
    for table, labels, weight in [
        (measured, y, survey),
        (RNG.integers(60, size=(200, 3)), y, survey),  # too many values for any row to repeat
        (RNG.integers(2, size=(200, 3)), y, survey),  # rows do repeat, so it is a sample
        (grid, y, 1.0 + 4 * y),  # class weights
        (np.tile(measured, (2, 1)), np.repeat([0, 1], 200), np.r_[soft, 1 - soft]),
    ]:
        assert rows_per_cell([table], labels, weight) is None


@pytest.mark.parametrize("encode", [pd.get_dummies, lambda rows: rows], ids=["one-hot", "nested"])
def test_counts_of_columns_that_depend_on_each_other(encode):
    rng = np.random.default_rng(1)
    town, z = rng.integers(12, size=1000), rng.integers(2, size=1000)
    columns = {"town": [f"t{k}" for k in town], "region": town // 3, "size": town**2, "z": z}
    cells = encode(pd.DataFrame(columns)).assign(y=(town + z) % 2).value_counts().reset_index()
    table, model = cells.iloc[:, :-2], TwoStageClassifier(costly_features=["z"], random_state=0)
    assert_array_equal(
        model.fit(table, cells.y, sample_weight=cells["count"]).predict(table), cells.y
    )


def test_means_of_cells_with_their_sizes():
    rng = np.random.default_rng(1)
    town, z = np.indices((12, 2)).reshape(2, -1)
    table = pd.DataFrame({"town": [f"t{k}" for k in town], "z": z})
    means, sizes = 3 * z * (town % 2) + rng.normal(0, 0.1, 24), rng.integers(30, 60, 24)
    model = TwoStageRegressor(0.05, costly_features=["z"], random_state=0)
    assert_allclose(model.fit(table, means, sample_weight=sizes).predict(table), means, atol=0.3)


@pytest.mark.parametrize("n_rows", [40, 400])
def test_a_measurement_beside_a_flag_is_a_sample_whatever_its_weights(n_rows):
    rng = np.random.default_rng(1)
    (flag, y), z = rng.integers(2, size=(2, n_rows)), rng.normal(size=(n_rows, 1))
    for weight in 0.999 ** np.arange(n_rows), 1.0 * rng.integers(50, 500, n_rows):
        assert rows_per_cell([flag[:, None], z], y, weight) is None


def test_weights_and_copies_are_no_reason_to_buy_noise():
    rng = np.random.default_rng(1)
    (flag, y), z = rng.integers(2, size=(2, 400)), rng.normal(size=400)
    table, copies = np.column_stack([flag, z]), np.repeat(np.arange(400), 4)
    model = TwoStageClassifier(0.02, costly_features=[1], random_state=0)
    assert not model.fit(table, y, sample_weight=rng.integers(50, 500, 400)).defer(table).any()
    assert not model.fit(table[copies], y[copies]).defer(table).any()
