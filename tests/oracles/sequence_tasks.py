"""Small tasks with several groups, each with a structure that a search must find."""

import numpy as np

from sklearn_twostage.oracles import MultiStageTask


def reading(truth, result, accuracy):
    return np.where(truth == result, accuracy, 1 - accuracy)


def chain():
    """Three readings of the class, ever better and dearer, after a weak one that is free."""
    x, a, b, c, y = np.indices((2,) * 5)
    joint = reading(y, x, 0.65) * reading(y, a, 0.8) * reading(y, b, 0.85) * reading(y, c, 0.98)
    return MultiStageTask(joint / 2, ["a", "b", "c"]), {"a": 0.01, "b": 0.02, "c": 0.12}


def signpost():
    """The sign says nothing of the class, but tells which of two dear tests reads it."""
    _, sign, left, right, y = np.indices((1, 2, 2, 2, 2))
    joint = reading(y, np.where(sign, right, left), 0.95) / 8
    prices = {"sign": 0.01, "left": 0.12, "right": 0.12}
    return MultiStageTask(joint, list(prices)), prices


def pair():
    """The class is mostly whether a and b differ, and a third test is noise."""
    _, a, b, _, y = np.indices((1, 2, 2, 2, 2))
    return MultiStageTask(reading(y, a ^ b, 0.9) / 8, ["a", "b", "noise"]), 0.05
