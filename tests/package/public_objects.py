"""The package's public modules and objects, found by walking it."""

import importlib
import inspect
import pkgutil
from importlib.util import find_spec
from pathlib import Path

from sklearn.base import BaseEstimator

import sklearn_twostage

ROOT = Path(__file__).parents[2]
PACKAGE = Path(sklearn_twostage.__file__).parent
HAS_TORCH = find_spec("torch") is not None


def public_modules():
    found = pkgutil.walk_packages([str(PACKAGE)], "sklearn_twostage.")
    names = [module.name for module in found if "._" not in module.name]
    return [sklearn_twostage, *map(importlib.import_module, names)]


def public_objects():
    """Return the exported objects by name, without the neural ones if PyTorch is absent."""
    return {
        name: getattr(module, name)
        for module in public_modules()
        if HAS_TORCH or not module.__name__.endswith(".neural")
        for name in module.__all__
    }


def public_estimators():
    return {
        name: found
        for name, found in public_objects().items()
        if inspect.isclass(found) and issubclass(found, BaseEstimator)
    }
