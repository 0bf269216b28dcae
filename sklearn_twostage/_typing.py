"""Type aliases shared by all layers."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.floating[Any]]
Ints: TypeAlias = NDArray[np.integer[Any]]
Bools: TypeAlias = NDArray[np.bool_]

#: A dense array or a SciPy sparse matrix of numbers.
Matrix: TypeAlias = Any
#: Rows and columns as users bring them: a frame, an array, a sparse matrix or nested lists.
Table: TypeAlias = Any
#: A number, a function of the cheap columns, or one of those for each named option.
Cost: TypeAlias = float | Callable[[Any], Any] | Mapping[str, Any]
Seed: TypeAlias = int | np.random.RandomState | None
#: Prints a line of progress, or ignores it.
Progress: TypeAlias = Callable[[str], None]
Method = TypeVar("Method", bound=Callable[..., Any])
