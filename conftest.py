"""Leave out the doctests that need PyTorch where it is not installed."""

from importlib.util import find_spec

collect_ignore = [] if find_spec("torch") else ["sklearn_twostage/neural", "doc/guide/neural.rst"]
