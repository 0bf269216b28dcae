"""What a stage tells its router about some rows."""

from copy import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from .._storage.codec import stored
from .._typing import Floats, Matrix
from .kernel import Kernel, KernelMap

#: Enough landmarks for the few broad regions that noisy gains can resolve.
_N_NEIGHBOURHOODS = 120


@dataclass(frozen=True)
class View:
    """A stage's output, and its columns made numeric.

    A stage that was trained together with its router also shows its ``features``, and the output
    that it gave at first. The router keeps reading that one, so each stage's problem is convex.
    """

    output: Floats
    columns: Matrix
    features: Matrix = None
    initial_output: Any = None
    inputs: Any = None  # the raw columns, for a router that reads them in its own way

    @property
    def routed_on(self) -> Floats:
        return self.output if self.initial_output is None else self.initial_output


@stored("neighbourhoods")
class Neighbourhoods:
    """A small Gaussian kernel on the columns, damped so that outliers stay within reach."""

    #: Of the kernel, once it is projected. All its features together would magnify the rounding.
    precision = "float64"

    def __init__(self, columns: Matrix, weight: Floats, seed: int) -> None:
        kernel = Kernel(n_components=_N_NEIGHBOURHOODS)
        self.kernel_map = KernelMap(kernel, seed).fit(_damp(columns), weight)
        self.precision = "float32"

    def __call__(self, columns: Matrix) -> Floats:
        return self.kernel_map.transform(_damp(columns))

    @property
    def n_features(self) -> int:
        return self.kernel_map.basis.shape[1]

    def projected(self, directions: Floats) -> "Neighbourhoods":
        other = copy(self)
        other.kernel_map = self.kernel_map.projected(directions, self.precision)
        return other


def _damp(columns: Matrix) -> Matrix:
    return columns.arcsinh() if sparse.issparse(columns) else np.arcsinh(columns)
