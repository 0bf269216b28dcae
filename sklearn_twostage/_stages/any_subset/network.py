"""Small neural networks, one for each fold, that are trained side by side."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TypeAlias

import numpy as np

from ..._storage.codec import stored
from ..._typing import Floats, Ints

N_FOLDS = 3
#: Examples in a step, for each fold.
BATCH = 128
#: The decay of Adam's two moments, and of the running mean of the weights, which is the result.
_MOMENTUM, _SQUARES, _AVERAGING = 0.9, 0.99, 0.97

#: From outputs and the numbers of their examples to the gradient of the loss.
Gradient: TypeAlias = Callable[[Floats, Ints], Floats]


def _activations(weights: Sequence[Floats], biases: Sequence[Floats], x: Floats) -> list[Floats]:
    """Return the input, each hidden layer, and the output. The last weights skip all layers."""
    layers = [x]
    for weight, bias in zip(weights[:-2], biases[:-1], strict=True):
        hidden = layers[-1] @ weight
        hidden += bias
        layers.append(np.maximum(hidden, 0, out=hidden))
    return [*layers, layers[-1] @ weights[-2] + x @ weights[-1] + biases[-1]]


@stored("networks")
@dataclass(frozen=True)
class Networks:
    """Rectified layers beside a linear map. Each array has the fold as its first axis."""

    weights: list[Floats]
    biases: list[Floats]

    def __call__(self, x: Floats, fold: Ints | None = None) -> Floats:
        """Return the networks' mean or, given each row's fold, the one that has not seen it."""
        if fold is None:
            # In single precision a row's answer would depend on the size of its batch.
            return _activations(self.weights, self.biases, x.astype(float))[-1].mean(axis=0)
        output = np.empty((len(x), self.biases[-1].shape[-1]))
        for k in range(N_FOLDS):
            own = ([part[k] for part in parts] for parts in (self.weights, self.biases))
            output[fold == k] = _activations(next(own), next(own), x[fold == k])[-1]
        return output

    def given(self, x: Floats) -> Callable[[Ints, Floats], Floats]:
        """Fix the first inputs of some rows. Return the mean as a function of rows and the rest.

        The networks must have one hidden layer.
        """
        (first, last, skip), width = self.weights, x.shape[1]
        x, skip = x.astype(float), skip.mean(axis=0)
        hidden = x @ first[:, :width] + self.biases[0]
        direct = x @ skip[:width] + self.biases[1].mean(axis=0)

        def mean(rows: Ints, rest: Floats) -> Floats:
            rest = rest.astype(float)
            layer = np.maximum(hidden[:, rows] + rest @ first[:, width:], 0)
            return (layer @ last).mean(axis=0) + direct[rows] + rest @ skip[width:]

        return mean


class Descent:
    """Adam with weight decay. The network of a fold learns from the other folds' examples."""

    def __init__(
        self,
        sizes: Sequence[int],
        start: Floats,
        fold: Ints,
        rng: np.random.Generator,
        *,
        rate: float,
        decay: float,
    ) -> None:
        """``sizes`` are those of the input and the hidden layers. ``start`` is the first output."""
        self.rng, self.rate, self.decay, self.n_steps = rng, rate, decay, 0
        others = (np.flatnonzero(fold != k) for k in range(N_FOLDS))
        self.examples = [own if len(own) else np.arange(len(fold)) for own in others]
        self.shapes = [*pairwise([*sizes, len(start)]), (sizes[0], len(start))]
        self.shapes += [(1, size) for size in (*sizes[1:], len(start))]
        # All parameters lie in one array, so that a step takes few calls.
        size = N_FOLDS * sum(rows * columns for rows, columns in self.shapes)
        self.values, self.slope, self.moment, self.squares, self.mean = np.zeros((5, size), "f4")
        self.now, self.slopes = self._shaped(self.values), self._shaped(self.slope)
        for weight in self.now.weights[:-2]:
            weight[:] = rng.normal(0, weight.shape[1] ** -0.5, weight.shape)
        self.now.biases[-1][:] = start
        self.n_weights = sum(weight.size for weight in self.now.weights)

    def _shaped(self, values: Floats) -> Networks:
        ends = np.cumsum([N_FOLDS * rows * columns for rows, columns in self.shapes])
        parts = zip(np.split(values, ends[:-1]), self.shapes, strict=True)
        arrays = [part.reshape(N_FOLDS, *shape) for part, shape in parts]
        return Networks(arrays[: len(arrays) // 2 + 1], arrays[len(arrays) // 2 + 1 :])

    def run(self, n_steps: int, inputs: Callable[[Ints], Floats], gradient: Gradient) -> Networks:
        """Take some more steps, and return the networks so far."""
        draws = [self.rng.choice(own, (n_steps, BATCH)) for own in self.examples]
        for batch in np.hstack(draws):
            x = inputs(batch).reshape(N_FOLDS, BATCH, -1)
            *layers, output = _activations(self.now.weights, self.now.biases, x)
            error = gradient(output.reshape(len(batch), -1), batch)
            self._propagate(layers, error.astype("f4").reshape(output.shape))
            self._step()
        return self._shaped(self.mean / np.float32(1 - _AVERAGING**self.n_steps))

    def _propagate(self, layers: list[Floats], error: Floats) -> None:
        np.matmul(layers[0].swapaxes(1, 2), error, out=self.slopes.weights[-1])
        for k in reversed(range(len(layers))):
            np.matmul(layers[k].swapaxes(1, 2), error, out=self.slopes.weights[k])
            error.sum(axis=1, keepdims=True, out=self.slopes.biases[k])
            if k:
                error = error @ self.now.weights[k].swapaxes(1, 2)
                error *= layers[k] > 0

    def _step(self) -> None:
        self.n_steps += 1
        self.slope += 1e-12  # the moments of an idle unit would become subnormal, and slow
        self.moment += (1 - _MOMENTUM) * (self.slope - self.moment)
        self.squares += (1 - _SQUARES) * (self.slope * self.slope - self.squares)
        rate = self.rate * (1 - _SQUARES**self.n_steps) ** 0.5 / (1 - _MOMENTUM**self.n_steps)
        self.values[: self.n_weights] *= 1 - self.rate * self.decay
        self.values -= rate * self.moment / (np.sqrt(self.squares) + 1e-5)
        self.mean += (1 - _AVERAGING) * (self.values - self.mean)
