import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax

from sklearn_twostage.losses import cross_entropy_c_loss, hinge_c_loss, zero_one_c_loss

LOSSES = [hinge_c_loss, zero_one_c_loss, cross_entropy_c_loss]


def draw(n_options, n_rows=9, n_classes=4):
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(n_rows, n_options + 1, n_classes))
    scores -= scores.mean(axis=2, keepdims=True)
    return {
        "t": scores[:, 0],
        "v": scores[:, 1:],
        "r": rng.dirichlet(np.ones(n_options + 1), n_rows),
        "y": rng.integers(n_classes, size=n_rows),
        "c": rng.random((n_rows, n_options)),
    }


def two_stages():
    case = draw(1)
    return case | {"v": case["v"][:, 0], "r": case["r"][:, 1], "c": case["c"][:, 0]}


@pytest.mark.parametrize("n_options", [1, 3])
def test_losses_match_their_definitions(n_options):
    case = draw(n_options)
    matrix = np.random.default_rng(1).random((4, 4))
    hinge, zero_one, entropy = [], [], []
    for t, v, r, y, c in zip(*case.values(), strict=True):
        options = list(zip(r, [t, *v], [0, *c], strict=True))
        hinge.append(
            sum(
                weight * (sum(matrix[y, k] * max(s[k] + 1 / 3, 0) for k in range(4)) + cost * 4 / 3)
                for weight, s, cost in options
            )
        )
        entropy.append(sum(weight * (cost - np.log(softmax(s)[y])) for weight, s, cost in options))
        _, s, cost = options[np.argmax(r)]
        zero_one.append(matrix[y, np.argmax(s)] + cost)
    assert_allclose(hinge_c_loss(**case, cost_matrix=matrix), hinge)
    assert_allclose(zero_one_c_loss(**case, cost_matrix=matrix), zero_one)
    assert_allclose(cross_entropy_c_loss(**case), entropy)


@pytest.mark.parametrize("loss", LOSSES)
def test_two_stages_are_one_option(loss):
    assert_allclose(loss(**two_stages()), loss(**draw(1)))


@pytest.mark.parametrize("loss", LOSSES)
def test_costs_and_weights_broadcast(loss):
    full = np.full(9, 0.7)
    assert_allclose(
        loss(**two_stages() | {"c": 0.7, "r": 0.7}), loss(**two_stages() | {"c": full, "r": full})
    )
    assert_allclose(
        loss(**draw(2) | {"c": [0.1, 0.2]}), loss(**draw(2) | {"c": np.tile([0.1, 0.2], (9, 1))})
    )


@pytest.mark.parametrize("n_classes", [2, 3, 7])
def test_hinge_of_vertex_codes_is_the_scaled_target(n_classes):
    rng = np.random.default_rng(0)
    codes = (n_classes * np.eye(n_classes) - 1) / (n_classes - 1)
    first, second, y = rng.integers(n_classes, size=(3, 50))
    r = rng.integers(2, size=50)
    target = np.where(r, (second != y) + 0.05, first != y)
    arguments = (codes[first], codes[second], r, y, 0.05)
    assert_allclose(zero_one_c_loss(*arguments), target)
    assert_allclose(hinge_c_loss(*arguments), target * n_classes / (n_classes - 1), atol=1e-14)


def test_hinge_is_not_jointly_convex():
    t, v = [[1, -1], [0, 0], [-1, 1]], [[-1, 1], [0, 0], [1, -1]]
    assert_allclose(hinge_c_loss(t, v, [0, 0.5, 1], [0, 0, 0], 0), [0, 1, 0])


def test_router_ties_go_to_the_last_option():
    t, v = [[1, -1]], [[[1, -1], [1, -1]]]
    assert_allclose(zero_one_c_loss(t, t, 0.5, [0], 0.1), [0.1])
    assert_allclose(zero_one_c_loss(t, t, np.nextafter(0.5, 0), [0], 0.1), [0])
    assert_allclose(zero_one_c_loss(t, v, [[0.2, 0.4, 0.4]], [0], [0.1, 0.2]), [0.2])


def test_cross_entropy_survives_huge_logits():
    assert_allclose(cross_entropy_c_loss([[-1e4, 1e4]], [[0, 0]], 0, [0], 0), [2e4])


@pytest.mark.parametrize("dtype", [float, bool, object, np.uint8])
def test_class_indices_of_any_type(dtype):
    t = [[1, -1], [1, -1]]
    assert_allclose(hinge_c_loss(t, t, 0, np.array([0, 1], dtype=dtype), 0), [0, 2])


@pytest.mark.parametrize("loss", LOSSES)
def test_no_rows(loss):
    assert loss(np.empty((0, 3)), np.empty((0, 3)), [], [], 0.1).shape == (0,)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"t": np.zeros(9)}, "t must have shape"),
        ({"t": np.zeros((9, 1))}, "at least 2 classes"),
        ({"t": np.full((9, 4), np.nan)}, "t contains NaN"),
        ({"v": np.zeros((9, 3))}, "v must have the shape of t"),
        ({"r": np.zeros((9, 1))}, "r must be a number or have shape"),
        ({"r": 1.5}, r"r must lie in \[0, 1\]"),
        ({"c": -0.1}, "c must not be negative"),
        ({"c": np.inf}, "c contains NaN or infinity"),
        ({"c": [0.1, 0.2]}, "c must be a number or have shape"),
        ({"y": np.zeros(8)}, "y must have shape"),
        ({"y": np.full(9, -1)}, "from 0 to 3"),
        ({"y": np.full(9, 4)}, "from 0 to 3"),
        ({"y": np.full(9, 0.5)}, "whole numbers"),
        ({"y": np.full(9, "1")}, "whole numbers"),
        ({"y": [None] * 9}, "whole numbers"),
        (draw(2) | {"r": np.full((9, 2), 0.5)}, r"r must have shape \(9, 3\)"),
        (draw(2) | {"r": np.full((9, 3), 0.5)}, "must sum to 1"),
        (draw(2) | {"c": np.zeros(9)}, "c must broadcast"),
    ],
)
def test_bad_values(loss, change, message):
    with pytest.raises(ValueError, match=message):
        loss(**two_stages() | change)


@pytest.mark.parametrize("c", ["0.1", 1j, [[1], [1, 2]], len])
def test_cost_must_be_numeric(c):
    with pytest.raises(TypeError, match="c must be a dense array of real numbers"):
        hinge_c_loss(**two_stages() | {"c": c})


@pytest.mark.parametrize("loss", LOSSES[:2])
@pytest.mark.parametrize(
    ("matrix", "message"), [(np.ones((3, 3)), "each of 4 classes"), (-np.eye(4), "negative")]
)
def test_bad_cost_matrix(loss, matrix, message):
    with pytest.raises(ValueError, match=message):
        loss(**two_stages(), cost_matrix=matrix)
