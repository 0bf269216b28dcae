"""Where stored models find their old names, and how their state becomes today's."""

import sys
from importlib import import_module

#: The modules that format 1 names, and where their contents are now. Never reuse an old path.
_MOVED = {
    "_budget": "_estimators",
    "_budget.estimator": "_estimators.budget",
    "_budget.quota": "_estimators.quota",
    "_classifier": "_estimators.classifier",
    "_input": "_data",
    **{f"_input.{name}": f"_data.{name}" for name in ("columns", "header", "layout", "tables")},
    "_path": "_estimators.path",
    "_predictor": "_estimators.predictor",
    "_routers": "_engine",
    "_routers.gain": "_engine.gain",
    "_routers.surrogate": "_hinge.router",
    "_routers.view": "_engine.view",
    "_stages": "_learners",
    **{
        f"_stages.{name}": f"_learners.{name}"
        for name in ("blend", "crossfit", "encoder", "features", "kernel", "pool", "smooth")
    },
    "_stages.head": "_hinge.head",
    "_training": "_hinge",
    "_training.policy": "_hinge.problem",
}

for _old, _new in _MOVED.items():
    sys.modules[f"{__package__}.{_old}"] = import_module(f".{_new}", __package__)
