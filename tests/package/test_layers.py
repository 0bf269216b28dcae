"""What each part of the package may import."""

import ast
import subprocess
import sys
from graphlib import TopologicalSorter
from importlib.util import resolve_name

import pytest
from public_objects import PACKAGE

#: From the bottom up. A part imports only from earlier lines, and so from none on its own line.
LAYERS = """
    _typing
    _storage.codec _tasks.base
    _data
    _state _tasks
    losses
    solvers divergence
    _stages _quantizers
    _selection
    _policy
    _training
    _hinge _rules
    _estimators
    baselines neural metrics
    inspection oracles _storage
    __init__
"""
LEVEL = {part: level for level, line in enumerate(LAYERS.splitlines()) for part in line.split()}
SOURCES = sorted(path.relative_to(PACKAGE) for path in PACKAGE.rglob("*.py"))


def part_named(names):
    """Return the folder or module that a dotted path starts with, or a file with its own layer."""
    return ".".join(names[:2]) if ".".join(names[:2]) in LEVEL else names[0]


def part_of(source):
    return part_named(source.with_suffix("").parts)


def imports_of(source):
    """Yield the full dotted name of all that a file imports, inside functions too."""
    package = ".".join(["sklearn_twostage", *source.parts[:-1]])
    for node in ast.walk(ast.parse((PACKAGE / source).read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


IMPORTS = [(source, name.split(".")) for source in SOURCES for name in imports_of(source)]


def test_every_part_has_a_layer():
    assert set(map(part_of, SOURCES)) == set(LEVEL)


def test_layers_import_only_downwards():
    upwards = [
        (str(source), name[1])
        for source, name in IMPORTS
        if name[0] == "sklearn_twostage"
        and part_named(name[1:]) != part_of(source)
        and LEVEL[part_named(name[1:])] >= LEVEL[part_of(source)]
    ]
    assert upwards == []


def test_the_policy_needs_no_further_library():
    libraries = {name[0] for source, name in IMPORTS if part_of(source) == "_policy"}
    assert libraries - sys.stdlib_module_names <= {"sklearn_twostage", "numpy", "scipy", "sklearn"}


@pytest.mark.parametrize("part", ["metrics", "inspection", "oracles", "_rules", "_training"])
def test_no_private_member_of_another_object_is_read(part):
    found = [
        (str(source), node.attr)
        for source in SOURCES
        if part_of(source) == part
        for node in ast.walk(ast.parse((PACKAGE / source).read_text(encoding="utf-8")))
        if isinstance(node, ast.Attribute)
        and node.attr[0] == "_" != node.attr[1]
        and node.attr != "_replace"  # of a named tuple
        and ast.unparse(node.value) not in ("self", "cls", "super()")
    ]
    assert found == []


def test_no_modules_import_each_other_in_a_circle():
    modules = {".".join(["sklearn_twostage", *s.with_suffix("").parts]): s for s in SOURCES}
    needs = {m: {n.rpartition(".")[0] for n in imports_of(s)} for m, s in modules.items()}
    assert set(modules) <= set(TopologicalSorter(needs).static_order())


@pytest.mark.parametrize("part", ["losses", "solvers"])
def test_the_mathematics_takes_no_more_than_a_warning_from_scikit_learn(part):
    used = {name[-1] for source, name in IMPORTS if (part_of(source), name[0]) == (part, "sklearn")}
    assert used <= {"ConvergenceWarning"}


def test_no_private_name_of_another_library_is_imported():
    private = [
        (str(source), ".".join(name))
        for source, name in IMPORTS
        if name[0] != "sklearn_twostage" and any(p[0] == "_" != p[1] for p in name)
    ]
    assert private == []


def test_importing_needs_nothing_optional():
    script = """
import sys
import sklearn.ensemble
before = set(sys.modules)
import sklearn_twostage
from sklearn_twostage import baselines, divergence, inspection, losses, metrics, neural
from sklearn_twostage import oracles, solvers
print(*{name.partition(".")[0] for name in set(sys.modules) - before})
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    added = set(run.stdout.split()) - sys.stdlib_module_names
    assert "sklearn_twostage" in added
    assert added <= {"sklearn_twostage", "sklearn", "scipy", "numpy", "joblib", "narwhals"}
