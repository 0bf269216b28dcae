import gzip
import importlib.util
import re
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


FORMS = {
    "clean": CLEAN,
    "bom": CLEAN.encode("utf-8-sig"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "semicolons": CLEAN.replace(",1", ";1.0").replace(",2", ";2").replace(",t", ";t"),
    "joined": CLEAN.replace(",1\nNA", ", 1.00e+00\n,\n\ntext,target\nNA"),
    "capitals": CLEAN.replace("text,target", "Text, TARGET "),
}


def test_a_gzipped_file_and_a_named_encoding_are_read(tmp_path):
    file = tmp_path / "texts.csv.gz"
    file.write_bytes(gzip.compress(CLEAN.encode("cp1252")))
    assert example.read_texts(file, "text", "target", "cp1252")[0].tolist() == TEXTS


@pytest.mark.parametrize("content", FORMS.values(), ids=FORMS)
def test_forms_of_one_file(tmp_path, content):
    texts, labels = example.read_texts(write(tmp_path, content), "text", "target")
    assert texts.tolist() == TEXTS
    assert labels.tolist() == ["1", "1", "2", "2"]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (CLEAN, ["--text-column", "review"], "no columns named 'review'; the first line reads as"),
        ("text;target\nDull;1\n", ["--delimiter", ","], "reads as ['text;target']"),
        ("Reviews of 2024\n" + CLEAN, [], "The first line must be the header"),
        (CLEAN, ["--text-column", "target"], "must differ"),
        (CLEAN, ["--encoding", "runes"], "unknown encoding"),
        (CLEAN, ["--trials", "0"], "--trials must be"),
        (CLEAN, ["--shares", "0", "1", "2"], "--shares must be"),
        (CLEAN, [], "4 texts are too few"),
        (CLEAN.encode("cp1252"), [], "--encoding cp1252"),
        (CLEAN + "Good, short,2\n", [], "line 6, saw 3"),
        (CLEAN + '"Good,2\nBad,1\n', [], "Put quotes around"),
        (CLEAN + "Good,n/a\n", [], "row 6 has no text or label"),
        (CLEAN + "Good,#REF!\nBad,#REF!\n", [], "row 6 has no text or label"),
        (CLEAN + "Good,7\n", [], "such as '7', occur only once"),
        (CLEAN + "Good,up\nFine,UP\n", [], "also occurs in another case"),
        ("text,text,target\n", [], "2 columns named 'text'"),
        ("", [], "The first line must be the header"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_faults_are_named(tmp_path, capsys, content, options, message):
    with pytest.raises(SystemExit, match="2"):
        example.main([write(tmp_path, content), *options])
    assert message in capsys.readouterr().err


def test_the_larger_models_see_only_the_texts_sent_to_them(tmp_path, capsys, monkeypatch):
    pytest.importorskip("torch")
    # A text is three numbers. The small model reads two, which settle half of the labels.
    numbers = np.random.default_rng(0).uniform(-1, 1, (500, 3))
    rows = [f"{a} {b} {z},{(b if a < 0 else z) > 0}" for a, b, z in numbers]
    calls = {"small": [], "medium": [], "large": []}

    def encoder(name, device):
        def encode(texts):
            calls[name].append(len(texts))
            cells = np.array([text.split() for text in texts], dtype=float)
            a, b, z = cells.T
            seen = {
                "small": [a, b],
                "medium": [b * (a < 0)],
                "large": [a, b, z, np.where(a < 0, b, z)],
            }
            return np.transpose(seen[name])

        return SimpleNamespace(encode=encode)

    monkeypatch.setitem(
        sys.modules, "sentence_transformers", SimpleNamespace(SentenceTransformer=encoder)
    )
    quick = partial(neural.TwoStageMLPClassifier, max_iter=8)
    monkeypatch.setattr(example, "neural", SimpleNamespace(TwoStageMLPClassifier=quick))
    file, figure = write(tmp_path, "\n".join(["text,target", *rows])), tmp_path / "figure.png"
    options = ["--small=small", "--large=large", "--costs=0.1", "--trials=2", f"--figure={figure}"]
    example.main([file, "--medium=medium", *options])
    plt.close()

    out = capsys.readouterr().out
    line, routed = (line for line in out.splitlines() if "c = 0.1" in line)
    accuracy, deferred = float(line.split()[-3]), float(line.split()[-2].rstrip("%"))
    assert accuracy > 0.85
    assert 30 < deferred < 70
    to_medium, to_large = (float(share.rstrip("%")) for share in routed.split()[-4:-2])
    assert float(routed.split()[-2]) > 0.9
    assert 30 < to_large < 70
    assert calls["large"] == [400, 100, deferred, to_large]
    assert sum(calls["medium"]) == 400 + to_medium
    counts = re.findall(r"(\d+) of 100 texts go to the \w+ model at every price", out)
    assert sum(map(int, counts)) == 100
    assert figure.exists()
