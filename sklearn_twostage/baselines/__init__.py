"""The methods against which Regol et al. compare the hinge_c surrogate."""

from .._state import publish as _publish
from ._cascade import ConfidenceCascade
from ._cross_entropy import CrossEntropyTwoStage
from ._learning_to_defer import LearningToDefer

__all__ = ["ConfidenceCascade", "CrossEntropyTwoStage", "LearningToDefer"]

_publish(__name__, map(globals().get, __all__))
