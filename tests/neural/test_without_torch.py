import sys

import pytest

from sklearn_twostage import neural


@pytest.fixture
def no_torch(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    for name in [name for name in sys.modules if name.startswith("sklearn_twostage.neural.")]:
        monkeypatch.delitem(sys.modules, name)


@pytest.mark.parametrize("name", neural.__all__)
@pytest.mark.usefixtures("no_torch")
def test_names_say_what_to_install(name):
    with pytest.raises(ImportError, match=r"needs PyTorch.*pip install torch.*\.\[torch\]"):
        getattr(neural, name)


@pytest.mark.usefixtures("no_torch")
def test_a_broken_torch_keeps_its_own_error(monkeypatch, tmp_path):
    (tmp_path / "torch.py").write_text("import a_dependency_of_torch")
    monkeypatch.delitem(sys.modules, "torch")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ImportError, match="a_dependency_of_torch"):
        neural.HingeCLoss()


def test_other_names_are_absent():
    assert not hasattr(neural, "Trainer")
    assert set(neural.__all__) <= set(dir(neural))
