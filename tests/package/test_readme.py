"""What a new user runs first."""

import re
import runpy

import numpy as np
from public_objects import ROOT


def test_the_readmes_blocks_run_in_order_and_print_what_it_shows(tmp_path, monkeypatch, capsys):
    text = (ROOT / "README.md").read_text(encoding="utf-8")
    blocks = re.findall(r"^```python\n(.*?)^```", text, re.M | re.S)
    assert blocks
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    outputs = []
    for number, block in enumerate(blocks, start=1):
        exec(compile(block, f"README.md, block {number}", "exec"), namespace)
        outputs.append(capsys.readouterr().out)

    shown, shown_card = re.findall(r"^```text\n(.*?)^```", text, re.M | re.S)
    printed, card = filter(None, outputs)
    assert re.findall("[a-z]+", card) == re.findall("[a-z]+", shown_card)
    assert re.findall("[a-z]+", printed) == re.findall("[a-z]+", shown)
    # On another platform a few patients may fall the other way. Each error moves the cost by 3.5.
    ours, theirs = (np.array(re.findall(r"\d+", lines), int) for lines in (printed, shown))
    assert (abs(ours - theirs).reshape(-1, 3) <= [10, 2, 11]).all()  # tested, wrong and cost


def test_the_quickstart_compares_the_model_with_never_and_always_buying(capsys):
    runpy.run_path(str(ROOT / "examples" / "quickstart.py"), run_name="__main__")
    printed = capsys.readouterr().out.lower()
    for word in ("never", "always", "error", "risk"):
        assert word in printed
    assert sum(len(re.findall(r"\d+(?:\.\d+)?", line)) >= 3 for line in printed.splitlines()) >= 3
