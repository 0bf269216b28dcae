"""A batch that lies far outside what fit saw is named."""

import numpy as np
import pandas as pd
import pytest
from sklearn.naive_bayes import GaussianNB

from sklearn_twostage import MultiStageClassifier, OptimalQuantizer


def patients(n, seed):
    rng = np.random.default_rng(seed)
    y = rng.integers(2, size=n)
    columns = {
        "weight": rng.uniform(45, 110, n),
        "gains": rng.lognormal(5, 2, n) * (rng.random(n) < 0.1),
        "percent": pd.array(rng.integers(101, size=n), dtype="Int64"),
        "seen": pd.Timestamp("2020") + pd.to_timedelta(1000 * seed + np.arange(n) % 50, "D"),
        "glucose": rng.normal(100 + 60 * y, 10),
    }
    return pd.DataFrame(columns), y


@pytest.fixture(scope="module")
def model():
    return MultiStageClassifier(costly_features=["glucose"], random_state=0).fit(*patients(300, 0))


@pytest.mark.parametrize(
    ("column", "factor"), [("weight", 2.2), ("gains", 1e4), ("percent", 0.01), ("glucose", 1 / 18)]
)
def test_another_unit_is_named_once(model, column, factor):
    table, _ = patients(200, 1)
    table[column] = table[column] * factor
    cheap = table.drop(columns="glucose")
    for call in (
        lambda: model.predict(table),
        lambda: model.acquire(cheap, lambda group, rows: table[group].iloc[rows]),
    ):
        with pytest.warns(UserWarning, match=f"Column '{column}' of X .* Check its unit") as caught:
            call()
        assert len(caught) == 1


def test_later_dates_long_tails_and_a_typo_are_no_alarm(model):
    table, y = patients(1000, 2)
    table.loc[0, "weight"] = 999
    assert np.mean(model.predict(table) == y) > 0.95
    assert len(model.predict(table.nlargest(30, "gains"))) == 30


def test_arrays_own_stages_and_quantizers_are_watched_too():
    table, y = patients(100, 0)
    cells = table[["weight", "glucose"]].to_numpy()
    own = MultiStageClassifier(costly_features=[1], stage=GaussianNB(), random_state=0)
    for ask in own.fit(cells, y).predict, OptimalQuantizer().fit(cells, y).transform:
        with pytest.warns(UserWarning, match="Column 0 of X holds values such as"):
            ask(cells * [1000, 1])


@pytest.mark.parametrize("sign", [1, -1])
def test_a_code_in_fit_does_not_hide_another_unit(sign):
    table, y = patients(300, 0)
    table["weight"] *= sign
    coded = table.assign(weight=table.weight.mask(table.index < 3, sign * 9999))
    model = MultiStageClassifier(costly_features=["glucose"], random_state=0).fit(coded, y)
    model.predict(coded)
    with pytest.warns(UserWarning, match="Column 'weight' of X .* Check its unit"):
        model.predict(table.assign(weight=2.2 * table.weight))
