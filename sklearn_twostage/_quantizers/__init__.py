"""Estimators that measure, and design, quantizers of the features."""

from .classifier import QuantizedClassifier
from .optimal import OptimalQuantizer
from .surrogate import SurrogateDivergence

__all__ = ["OptimalQuantizer", "QuantizedClassifier", "SurrogateDivergence"]
