"""What a new user runs first."""

import re
import runpy

from public_objects import ROOT


def test_the_readmes_python_blocks_run_in_order(tmp_path, monkeypatch):
    text = (ROOT / "README.md").read_text(encoding="utf-8")
    blocks = re.findall(r"^```python\n(.*?)^```", text, re.M | re.S)
    assert blocks
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for number, block in enumerate(blocks, start=1):
        exec(compile(block, f"README.md, block {number}", "exec"), namespace)


def test_the_quickstart_compares_the_model_with_never_and_always_buying(capsys):
    runpy.run_path(str(ROOT / "examples" / "quickstart.py"), run_name="__main__")
    printed = capsys.readouterr().out.lower()
    for word in ("never", "always", "error", "risk"):
        assert word in printed
    assert sum(len(re.findall(r"\d+(?:\.\d+)?", line)) >= 3 for line in printed.splitlines()) >= 3
