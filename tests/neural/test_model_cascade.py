import gzip
import importlib.util
import sys
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from sklearn_twostage import neural

plt = pytest.importorskip("matplotlib.pyplot")
path = Path(__file__).parents[2] / "examples" / "neural" / "model_cascade.py"
spec = importlib.util.spec_from_file_location("model_cascade", path)
example = importlib.util.module_from_spec(spec)
spec.loader.exec_module(example)

CLEAN = 'text,target\n"Dull, long",1\nNA,1\nA café tale,2\n"Say ""wow""",2\n'
TEXTS = ["Dull, long", "NA", "A café tale", 'Say "wow"']


def write(folder, content):
    file = folder / "texts.csv"
    file.write_bytes(content.encode() if isinstance(content, str) else content)
    return str(file)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        gzip.compress(CLEAN.encode(), mtime=0),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("é", "e\u0301").replace("A c", "A\xa0c"),
        CLEAN.replace(",1", ";1,0").replace(",2", ";2").replace(",t", ";t"),
        CLEAN.replace(",1\nNA", ", 1.00e+00\n,\n\ntext,target\nNA"),
        '"Reviews" of 2024\n\n' + CLEAN.replace("text,target", "Text, TARGET "),
    ],
    ids=["clean", "gzip", "bom", "utf-16", "crlf", "unicode", "semicolons", "joined", "title"],
)
def test_forms_of_one_file(tmp_path, content):
    texts, labels = example.read_texts(write(tmp_path, content), "text", "target")
    assert texts.tolist() == TEXTS
    assert labels.tolist() == ["1", "1", "2", "2"]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (CLEAN, ["--text-column", "review"], "no column 'review'; the columns seem to be ['text',"),
        (CLEAN, ["--text-column", "target"], "must differ"),
        (CLEAN, ["--encoding", "runes"], "unknown encoding"),
        (CLEAN, ["--trials", "0"], "--trials must be"),
        (CLEAN, [], "4 texts are too few"),
        (CLEAN.encode("cp1252"), [], "--encoding cp1252"),
        (CLEAN + "Good, short,2\n", [], "line 6 has 3 cell(s)"),
        (CLEAN + '"Good,2\nBad,1\n', [], "line 6 has a stray quote"),
        (CLEAN + "Good,n/a\n", [], "line 6 has no label"),
        (CLEAN + "Good,#REF!\nBad,#REF!\n", [], "line 6 has no label"),
        (gzip.compress(b"", mtime=0)[:10] + b"\xff" * 20, [], "while decompressing"),
        (CLEAN + "Good,7\n", [], "such as '7', occur only once"),
        (CLEAN + "Good,up\nFine,UP\n", [], "line 7 spells the label 'up' as 'UP'"),
        ("text,text,target\n", [], "names 'text' twice"),
        ("", [], "the file is empty"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_faults_are_named(tmp_path, capsys, content, options, message):
    with pytest.raises(SystemExit, match="2"):
        example.main([write(tmp_path, content), *options])
    assert message in capsys.readouterr().err


def test_the_large_model_sees_only_deferred_texts(tmp_path, capsys, monkeypatch):
    pytest.importorskip("torch")
    # A text is three numbers. The small model reads two, which settle half of the labels.
    numbers = np.random.default_rng(0).uniform(-1, 1, (500, 3))
    rows = [f"{a} {b} {z},{(b if a < 0 else z) > 0}" for a, b, z in numbers]
    calls = {"small": [], "large": []}

    def encoder(name, device):
        def encode(texts):
            calls[name].append(len(texts))
            cells = np.array([text.split() for text in texts], dtype=float)
            return cells[:, :2] if name == "small" else cells

        return SimpleNamespace(encode=encode)

    monkeypatch.setitem(
        sys.modules, "sentence_transformers", SimpleNamespace(SentenceTransformer=encoder)
    )
    quick = partial(neural.TwoStageMLPClassifier, max_iter=8)
    monkeypatch.setattr(example, "neural", SimpleNamespace(TwoStageMLPClassifier=quick))
    file, figure = write(tmp_path, "\n".join(["text,target", *rows])), tmp_path / "figure.png"
    options = ["--small=small", "--large=large", "--costs=0.1", "--trials=2", f"--figure={figure}"]
    example.main([file, *options])
    plt.close()

    line = next(line for line in capsys.readouterr().out.splitlines() if "c = 0.1" in line)
    accuracy, deferred = float(line.split()[-3]), float(line.split()[-2].rstrip("%"))
    assert accuracy > 0.85
    assert 30 < deferred < 70
    assert calls["large"] == [400, 100, deferred]
    assert figure.exists()
