"""What a stage tells its router about some rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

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

    @property
    def routed_on(self) -> Floats:
        return self.output if self.initial_output is None else self.initial_output


class Neighbourhoods:
    """A small Gaussian kernel on the columns, damped so that outliers stay within reach."""

    def __init__(self, columns: Matrix, weight: Floats, seed: int) -> None:
        kernel = Kernel(n_components=_N_NEIGHBOURHOODS)
        self.kernel_map = KernelMap(kernel, seed).fit(_damp(columns), weight)

    def __call__(self, columns: Matrix) -> Floats:
        return self.kernel_map.transform(_damp(columns))


def _damp(columns: Matrix) -> Matrix:
    return columns.arcsinh() if sparse.issparse(columns) else np.arcsinh(columns)
