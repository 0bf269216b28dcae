import numpy as np
import pytest
from numpy.testing import assert_allclose

from sklearn_twostage import neural
from sklearn_twostage.losses import cross_entropy_c_loss, hinge_c_loss

torch = pytest.importorskip("torch")
N = 7


def batch(n_classes=3, n_options=None):
    """Return t, v, r, y and per-row costs. Without n_options, in the paper's shapes."""
    rng = np.random.default_rng(0)
    options = () if n_options is None else (n_options,)
    t, v = rng.normal(size=(N, n_classes)), rng.normal(size=(N, *options, n_classes))
    r = rng.dirichlet(np.full(n_options + 1, 5), N) if options else rng.uniform(0.1, 0.9, N)
    t, v = (scores - scores.mean(axis=-1, keepdims=True) for scores in (t, v))
    return t, v, r, rng.integers(n_classes, size=N), rng.uniform(0.01, 0.3, (N, *options))


def variant(name, n_classes):
    """Return the module, the NumPy loss and their common settings."""
    if name == "cross_entropy":
        return neural.CrossEntropyCLoss, cross_entropy_c_loss, {}
    matrix = np.random.default_rng(1).uniform(size=(n_classes, n_classes))
    return neural.HingeCLoss, hinge_c_loss, {"cost_matrix": matrix if name == "matrix" else None}


@pytest.mark.parametrize("name", ["hinge", "matrix", "cross_entropy"])
@pytest.mark.parametrize("n_options", [None, 1, 3])
@pytest.mark.parametrize("n_classes", [2, 5])
class TestEveryForm:
    def test_equals_numpy(self, name, n_classes, n_options):
        module, reference, settings = variant(name, n_classes)
        t, v, r, y, c = batch(n_classes, n_options)
        loss, tensors = module(c[0], reduction="none", **settings), [*map(torch.tensor, (t, v, r))]
        assert_allclose(loss(*tensors, y), reference(t, v, r, y, c[0], **settings), atol=1e-12)
        expected = reference(t, v, r, y, c, **settings)
        assert_allclose(loss(*tensors, y, c), expected, atol=1e-12)
        single = loss(*(tensor.float() for tensor in tensors), torch.tensor(y), torch.tensor(c))
        assert single.dtype == torch.float32
        assert_allclose(single, expected, atol=1e-6, rtol=0)

    def test_gradcheck(self, name, n_classes, n_options):
        module, _, settings = variant(name, n_classes)
        t, v, r, y, c = batch(n_classes, n_options)
        assert min(np.abs(scores + 1 / (n_classes - 1)).min() for scores in (t, v)) > 1e-4
        loss = module(**settings)
        inputs = [torch.tensor(values, requires_grad=True) for values in (t, v, r, c)]
        assert torch.autograd.gradcheck(
            lambda t, v, r, c: loss(t, v, r, y, c), inputs, fast_mode=True
        )


def test_reductions_and_weights():
    arrays, weight = batch(), np.arange(N)
    rows, tensors = hinge_c_loss(*arrays), [*map(torch.tensor, arrays)]
    assert_allclose(neural.HingeCLoss()(*tensors), rows.mean())
    assert_allclose(neural.HingeCLoss(reduction="sum")(*tensors), rows.sum())
    assert_allclose(neural.HingeCLoss()(*tensors, sample_weight=weight), rows.repeat(weight).mean())
    assert neural.HingeCLoss()(*tensors, sample_weight=np.zeros(N)) == 0


@pytest.mark.parametrize("name", ["matrix", "cross_entropy"])
def test_costs_keep_their_precision_and_never_follow_the_module_to_a_device(name):
    """Apple's GPU refuses double precision. The meta device, which holds no values, stands in."""
    module, reference, settings = variant(name, 3)
    t, v, r, y, _ = batch()
    with torch.device("meta"):
        loss = module(0.1, **settings)
    for change in (torch.float16, "meta"):
        assert not list(loss.to(change).buffers())
        found = loss(*map(torch.tensor, (t, v, r)), y)
        assert_allclose(found, reference(t, v, r, y, 0.1, **settings).mean(), rtol=1e-14)


def test_router_may_be_one_column():
    t, v, r, y, c = map(torch.tensor, batch())
    assert neural.HingeCLoss()(t, v, r[:, None], y, c) == neural.HingeCLoss()(t, v, r, y, c)


def test_output_layer_is_a_centred_linear_layer():
    layer = neural.SumToZeroLinear(4, 3).requires_grad_(False)
    plain = torch.eye(4) @ layer.weight.T + layer.bias
    assert_allclose(layer(torch.eye(4)).sum(dim=1), 0, atol=1e-6)
    assert_allclose(layer(torch.eye(4)).diff(), plain.diff(), atol=1e-6)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"t": np.zeros((N, 3))}, TypeError, "t must be a floating-point torch.Tensor"),
        ({"t": torch.zeros(N, 1)}, ValueError, "at least 2 classes"),
        ({"v": torch.zeros(N, 4)}, ValueError, "v must have the shape of t"),
        ({"r": torch.full((N,), 1.5)}, ValueError, "not its logits"),
        ({"r": torch.zeros(N + 1)}, ValueError, "r must have shape"),
        ({"r": torch.ones(N, 2)}, ValueError, "must sum to 1"),
        ({"y": torch.full((N,), 3)}, ValueError, "from 0 to 2"),
        ({"y": torch.full((N,), -1)}, ValueError, "from 0 to 2"),
        ({"y": torch.full((N,), 0.5)}, ValueError, "whole numbers"),
        ({"y": torch.zeros(N, 1)}, ValueError, "y must have shape"),
        ({"y": ["a"] * N}, TypeError, "y must hold numbers"),
        ({"c": -0.1}, ValueError, "c must be finite and not negative"),
        ({"c": np.nan}, ValueError, "c must be finite and not negative"),
        ({"c": [0.1, 0.2]}, ValueError, "c must be a number, or broadcast"),
        ({"sample_weight": [1.0]}, ValueError, "sample_weight must have shape"),
    ],
)
def test_bad_batch(change, error, message):
    arguments = dict(zip("tvryc", map(torch.tensor, batch()), strict=True))
    with pytest.raises(error, match=message):
        neural.HingeCLoss()(**arguments | change)


def test_bad_settings():
    with pytest.raises(ValueError, match="reduction"):
        neural.HingeCLoss(reduction="max")
    with pytest.raises(ValueError, match="cost_matrix must not be negative"):
        neural.HingeCLoss(cost_matrix=-torch.eye(2))
    with pytest.raises(ValueError, match=r"cost_matrix must have shape \(3, 3\)"):
        neural.HingeCLoss(cost_matrix=1 - np.eye(2))(*map(torch.tensor, batch()))
