"""The ways to pass X, Z and y, the single table, and rows that were not bought."""

import copy
import pickle
from functools import cache

import numpy as np
import pytest
from input_cases import COSTLY, TABLE, N, X, Y, Z, assert_same, fitted_linear, linear
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn import config_context
from sklearn.compose import make_column_selector
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from sklearn_twostage import MissingCostlyFeaturesError

pd = pytest.importorskip("pandas")
pl = pytest.importorskip("polars")

WEIGHT = 1.0 + np.arange(N) % 3
ARRAY = (
    TABLE[["size", "flag", "level"]].fillna(0).assign(grade=Z["grade"] == "high").to_numpy(float)
)


def not_bought(rows, frame=Z):
    return frame.mask(pd.Series(np.isin(np.arange(N), rows)), axis=0)


# Call forms


@cache
def weighted_table_model():
    return linear(costly_features=COSTLY).fit(TABLE, Y, sample_weight=WEIGHT)


@pytest.mark.parametrize(
    "call",
    [
        lambda method, **more: method(X, Z, Y, **more),
        lambda method, **more: method(X, Z, y=Y, **more),
        lambda method, **more: method(X, Z=Z, y=Y, **more),
        lambda method, **more: method(X=X, Z=Z, y=Y, **more),
        lambda method, **more: method(X, Y, Z=Z, **more),
    ],
)
def test_every_call_form_is_the_single_table(call):
    expected, model = weighted_table_model(), linear()
    assert call(model.fit, sample_weight=WEIGHT) is model
    assert_array_equal(model.predict_proba(X, Z), expected.predict_proba(TABLE))
    score = expected.score(TABLE, Y, sample_weight=WEIGHT)
    assert call(model.score, sample_weight=WEIGHT) == score


@pytest.mark.parametrize("method", ["fit", "score"])
@pytest.mark.parametrize(
    "arguments", [(Y, Z), (Z["level"], Y), (Z, Y[:, None]), (Y, WEIGHT), (Y.tolist(), [[1]] * N)]
)
def test_three_positional_arguments_of_other_shapes_name_both_readings(method, arguments):
    with pytest.raises(TypeError, match=rf"{method}\(X, Z, y\).*swapped.*{method}\(X, y, Z=Z\)"):
        getattr(linear(), method)(X, *arguments)


def test_weights_and_a_second_z_are_refused_by_position():
    with pytest.raises(TypeError, match="sample_weight by name"):
        linear().fit(X, Z, Y, WEIGHT)
    with pytest.raises(TypeError, match="Z both by position and by name"):
        linear().fit(X, Z, Y, Z=Z)


@pytest.mark.parametrize("form", [pd.Series, pl.Series, np.array, list, sparse.coo_matrix])
def test_one_dimensional_z_by_name(form):
    level = ARRAY[:, 2]
    expected = linear().fit(X, level[:, None], Y).predict_proba(X, level[:, None])
    given = form(level[:, None] if form is sparse.coo_matrix else level)
    assert_same(linear().fit(X, Y, Z=given).predict_proba(X, Z=given), expected)


def test_unnamed_categorical_series_stays_categorical():
    codes = pd.Series(ARRAY[:, 2] // 10).astype("category")
    expected = linear().fit(X, codes.to_frame("a"), Y).predict_proba(X, codes.to_frame("a"))
    assert_array_equal(linear().fit(X, Y, Z=codes).predict_proba(X, codes), expected)


def test_z_is_routed_without_a_request():
    pipeline = make_pipeline(FunctionTransformer(), linear())
    with config_context(enable_metadata_routing=True):
        pipeline.fit(X, Y, Z=Z)
        for method in ("predict", "predict_proba", "decision_function"):
            expected = getattr(fitted_linear(), method)(X, Z)
            assert_array_equal(getattr(pipeline, method)(X, Z=Z), expected)
        routed = pipeline[-1].get_metadata_routing().consumes("score", ["Z"])
    assert routed == {"Z"}


def test_without_z_fit_warns_and_trains_the_first_stage():
    with pytest.warns(UserWarning, match="No costly features") as caught:
        model = linear().fit(X, Y)
    assert caught[0].filename == __file__
    assert not model.defer_proba(X).any()
    assert not model.defer(X).any()
    assert model.score(X, Y) == np.mean(model.predict(X) == Y) > 0.65
    with pytest.raises(ValueError, match="fitted without Z"):
        model.predict(X, Z)


# One table


@pytest.mark.parametrize(
    "selector",
    [
        [3, 4],
        [-2, -1],
        np.array([3, 4], dtype=np.uint8),
        TABLE.columns[3:],
        {"grade", "level"},
        [False, False, False, True, True],
        pd.Series(TABLE.columns.isin(COSTLY), TABLE.columns)[::-1],
        slice(3, None),
        slice("level", "grade"),
        make_column_selector("level|grade"),
    ],
    ids=lambda selector: type(selector).__name__,
)
def test_selectors(selector):
    model = linear(costly_features=selector).fit(TABLE, Y)
    assert_array_equal(model.costly_features_["costly"], [3, 4])
    assert_array_equal(model.predict_proba(TABLE), fitted_linear().predict_proba(X, Z))


@pytest.mark.parametrize(
    ("table", "selector"),
    [
        (TABLE, "level"),
        (TABLE, 3),
        (TABLE.set_axis(range(2020, 2025), axis=1), [2023]),
        (
            TABLE.set_axis(pd.MultiIndex.from_product([["a"], TABLE.columns]), axis=1),
            [("a", "level")],
        ),
        (pl.from_pandas(TABLE).rename({"size": "^.*$", "level": "*"}), ["*"]),
    ],
    ids=["name", "position", "years", "two levels", "polars patterns"],
)
@pytest.mark.filterwarnings("ignore:.*lack costly features that the model would buy")
def test_selecting_one_column(table, selector):
    model = linear(costly_features=selector, on_missing="first_stage").fit(table, Y)
    assert_array_equal(model.costly_features_["costly"], [3])
    assert model.score(table, Y) > 0.75


def test_cheap_columns_alone_after_a_single_table():
    model = fitted_linear(one_table=True)
    buy, expected = model.defer(TABLE), model.predict(TABLE)
    assert_array_equal(model.defer(X), buy)
    assert_array_equal(model.predict(X, Z=Z), expected)
    assert_array_equal(model.predict(X[~buy]), expected[~buy])
    with pytest.raises(MissingCostlyFeaturesError):
        model.predict(X)


def test_single_table_with_z_is_refused():
    with pytest.raises(ValueError, match="Z would bypass"):
        fitted_linear(one_table=True).predict(TABLE, Z=Z)
    with pytest.raises(ValueError, match="Z would bypass"):
        fitted_linear(one_table=True).score(TABLE, Z, Y)
    with pytest.raises(ValueError, match="Use one or the other"):
        linear(costly_features=COSTLY).fit(TABLE, Z, Y)
    with pytest.raises(ValueError, match=r"X and Z both have the columns \['level', 'grade'\]"):
        linear().fit(TABLE, Z, Y)


def test_z_has_the_order_of_costly_features_or_of_the_table():
    model = linear(costly_features=COSTLY[::-1]).fit(TABLE, Y)
    for given in (Z, Z[COSTLY[::-1]], Z[COSTLY[::-1]].to_numpy()):
        assert_array_equal(model.predict_proba(X, given), model.predict_proba(TABLE))
    model = linear(costly_features=[3, 0]).fit(ARRAY, Y)
    given = ARRAY[:, [1, 2]], ARRAY[:, [3, 0]]
    assert_same(model.predict_proba(*given), model.predict_proba(ARRAY))


def in_pandas(array):
    return pd.DataFrame(array, columns=["a", "b"])


def in_polars(names):
    return lambda array: pl.DataFrame(array, list(names), orient="row")


@pytest.mark.parametrize(
    ("cheap_form", "fitted", "given"),
    [
        (np.array, in_pandas, np.array),
        (np.array, sparse.csr_matrix, sparse.csr_matrix),
        (pd.DataFrame, in_polars("ab"), np.ndarray.tolist),
        (pd.DataFrame, pd.DataFrame, pd.DataFrame),
        (in_polars("xy"), in_pandas, np.array),
        (in_polars("xy"), in_polars("ab"), np.ndarray.tolist),
        (in_polars("xy"), np.array, in_pandas),
        (np.object_, np.array, in_pandas),
        (np.object_, sparse.csr_matrix, sparse.csr_matrix),
    ],
)
def test_stage_of_the_users_gets_z_as_it_was_in_fit(cheap_form, fitted, given):
    def answers(cheap, costly, again):
        model = linear(second_stage=LogisticRegression(solver="newton-cholesky"), cv=2)
        return model.fit(cheap, costly, Y).stage_proba(cheap, again, option=1)

    cheap, costly = ARRAY[:, :2], ARRAY[:, 2:]
    assert_same(
        answers(cheap_form(cheap), fitted(costly), given(costly)), answers(cheap, costly, costly)
    )


def test_stage_of_the_users_gets_the_single_table_in_its_order():
    seen = []
    stage = FunctionTransformer(
        lambda table: seen.append(list(table)) or table[["level"]].fillna(0)
    )
    model = linear(costly_features=["level", "size"], second_stage=stage).fit(TABLE, Y)
    model.stage_proba(TABLE.drop(columns=["level", "size"]), ARRAY[:, [2, 0]], option=1)
    assert seen[0] == seen[-1] == list(TABLE)


# Not bought


def test_z_for_all_rows_for_the_deferred_ones_or_on_demand():
    model, calls = fitted_linear(), []
    buy, expected = model.defer(X), model.predict_proba(X, Z)

    def order(rows):
        calls.append(rows.copy())
        result = Z.iloc[rows][::-1]  # its index puts it right
        rows[:] = 0
        return result

    for given in (
        Z[buy],
        Z[buy].to_numpy(),
        pl.from_pandas(Z[buy]),
        not_bought(np.flatnonzero(~buy)),
        order,
    ):
        assert_array_equal(model.predict_proba(X, given), expected)
    assert_array_equal(calls, [np.flatnonzero(buy)])


def test_nothing_is_ordered_when_no_row_defers():
    model = fitted_linear()
    kept = X[~model.defer(X)]
    for given in (None, pytest.fail, Z[:0], pl.from_pandas(Z[:0]), np.empty((0, 2)), []):
        assert_array_equal(model.predict_proba(kept, given), model.stage_proba(kept))


def test_fit_refuses_a_callable():
    with pytest.raises(TypeError, match="Z is a callable, but fit needs its values"):
        linear().fit(X, lambda rows: Z.iloc[rows], Y)


def test_rows_not_bought_train_the_first_stage_only():
    rows = np.arange(0, N, 3)
    model = linear(max_rounds=0).fit(X, not_bought(rows), Y)
    assert_same(model.stage_proba(X), linear(max_rounds=0).fit(X, Z, Y).stage_proba(X))
    relabelled = np.where(np.isin(np.arange(N), rows), 1 - Y, Y)
    # Without the known chance, these labels would show that buying depended on them.
    other = linear(max_rounds=0).fit(X, not_bought(rows), relabelled, propensity=np.full(N, 2 / 3))
    scores, other_scores = model.hinge_scores(X, Z), other.hinge_scores(X, Z)
    assert_same(other_scores[:, 1], scores[:, 1])
    assert np.abs(other_scores[:, 0] - scores[:, 0]).max() > 0.1


def test_z_that_no_training_row_bought_is_never_ordered():
    with pytest.warns(UserWarning, match="Z are missing in every row"):
        model = linear(0).fit(X, not_bought(range(N)), Y)
    assert not model.defer(X).any()
    assert np.isnan(model.hinge_scores(X, Z)[:, 1]).all()
    with pytest.raises(ValueError, match="missing in every training row"):
        model.stage_proba(X, Z, option=1)


@pytest.mark.parametrize("method", ["predict", "predict_proba", "decision_function"])
def test_deferred_row_that_was_not_bought(method):
    model = fitted_linear()
    buy = model.defer(X)
    late = np.flatnonzero(buy)[[1, 4]]
    costly = not_bought([*late, np.argmin(buy)])
    with pytest.warns(UserWarning, match=rf"no value for 2 row.*{late[0]}"):  # it was paid for
        answers = getattr(model, method)(X, lambda rows: costly.iloc[rows])
    stopping = copy.copy(model).set_params(on_missing="stop")
    assert_array_equal(answers, getattr(stopping, method)(X, costly))
    for given in (costly, costly[buy]):
        with pytest.raises(ValueError, match=rf"2 deferred.*{late[0]}.*on_missing") as error:
            getattr(model, method)(X, given)
        assert type(error.value) is MissingCostlyFeaturesError
        assert_array_equal(pickle.loads(pickle.dumps(error.value)).rows, late)


def test_first_stage_answers_for_z_that_never_came():
    model = copy.copy(fitted_linear()).set_params(on_missing="first_stage")
    late = np.flatnonzero(model.defer(X))[:3]
    expected = model.predict_proba(X, Z)
    expected[late] = model.stage_proba(X)[late]
    assert_same(model.predict_proba(X, not_bought(late)), expected)
    assert_array_equal(model.predict_proba(X), model.stage_proba(X))


def test_some_missing_cells_are_ordinary_missing_values():
    model, partly = fitted_linear(), Z.assign(level=np.nan)
    buy = model.defer(X)
    assert_same(model.predict_proba(X, partly)[buy], model.stage_proba(X, partly, option=1)[buy])


def test_zeros_in_a_sparse_z_count_as_bought():
    model = linear().fit(X, sparse.csr_matrix(ARRAY[:, 2:]), Y)
    costly = np.zeros((N, 2))
    assert_same(model.predict_proba(X, sparse.csr_matrix(costly)), model.predict_proba(X, costly))
    first, second = np.flatnonzero(model.defer(X))[:2]
    costly[first], costly[second, 0] = np.nan, np.nan
    lost = pytest.warns(UserWarning, match="Column 0 of Z is missing in 1 of")
    with lost, pytest.raises(MissingCostlyFeaturesError) as error:
        model.predict(X, sparse.csr_matrix(costly))
    assert error.value.rows.tolist() == [first]


def test_long_tables_are_predicted_in_chunks_like_short_ones():
    rows = np.arange(20_000) % N
    model = fitted_linear(one_table=True)
    assert_same(model.predict_proba(TABLE.iloc[rows]), model.predict_proba(TABLE)[rows])


def test_frame_and_array_mix_with_the_warning_of_scikit_learn():
    with pytest.warns(UserWarning, match="X does not have valid feature names") as caught:
        assert_array_equal(fitted_linear().defer(X.to_numpy()), fitted_linear().defer(X))
    assert caught[0].filename == __file__
    model = linear(costly_features=[3, 4]).fit(TABLE.to_numpy(), Y)
    kept = X[~model.defer(TABLE.to_numpy())]
    with pytest.warns(UserWarning, match="X has feature names"):
        assert_array_equal(model.predict(kept), fitted_linear().predict(kept))
    assert_array_equal(model.defer(pd.DataFrame(X.to_numpy())), fitted_linear().defer(X))


# Folds


def test_cv_none_is_five_folds():
    models = (linear(router="gain", max_rounds=0, cv=cv).fit(X, Z, Y) for cv in (None, 5))
    assert_array_equal(*(model.expected_gain(X) for model in models))
