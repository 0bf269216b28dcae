"""A task given by its joint probability table."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._typing import Floats, Ints
from ._integration import Points
from ._task import TwoStageTask


class FiniteTask(TwoStageTask):
    """A task with finitely many values of X and Z, on which every figure is an exact sum.

    X and each option's Z are one column of integer codes: positions along the table's axes.

    Parameters
    ----------
    joint : array-like of shape (n_x, n_z, n_classes) or (n_x, n_z1, ..., n_zL, n_classes)
        Probabilities ``joint[x, z, y]``, which are non-negative and sum to 1. Several costly
        options have an axis each.
    options : sequence of str, default=None
        Names of the costly options in the order of their axes; required if there are
        several. With names, Z and `c` are dicts by name.

    Examples
    --------
    >>> from sklearn_twostage.oracles import FiniteTask
    >>> task = FiniteTask([[[0.25, 0.0], [0.15, 0.1]], [[0.15, 0.1], [0.1, 0.15]]])
    >>> task.expected_gain([[0], [1]]).round(3)
    array([0. , 0.1])
    >>> round(task.bayes_risk(c=0.05), 3)
    0.325
    """

    def __init__(self, joint: Any, *, options: Sequence[str] | None = None) -> None:
        self.joint = _check_joint(joint)
        self.options = _check_options(options, self.joint.ndim - 2)
        self.n_classes = self.joint.shape[-1]
        self._widths = (1,) * (self.joint.ndim - 1)
        costly_axes = set(range(1, self.joint.ndim - 1))
        self._marginals = [
            self.joint.sum(axis=tuple(costly_axes - {axis})) for axis in sorted(costly_axes)
        ]

    def __repr__(self) -> str:
        options = "" if self.options is None else f", options={self.options}"
        return f"FiniteTask(<table of shape {self.joint.shape}>{options})"

    def support(self) -> tuple[Floats, Any, Ints, Floats]:
        """Return one row for each cell of positive probability.

        A fit on these rows with these weights sees the population itself, provided that it holds
        no row out: use ``router="surrogate"`` with a fixed kernel and a number for ``alpha``. The
        gain router cross-fits, so it takes the cells for a sample of that many rows.

        Returns
        -------
        X : ndarray of shape (n_cells, 1)
            Codes of the cheap feature.
        Z : ndarray of shape (n_cells, 1), or dict of them
            Codes of the costly feature; by option name if the task has named options.
        y : ndarray of shape (n_cells,)
            Classes.
        sample_weight : ndarray of shape (n_cells,)
            The cells' probabilities.
        """
        cells = np.nonzero(self.joint)
        X, *Z = _as_columns(cells[:-1])
        return X, self._as_given(Z), cells[-1], self.joint[cells]

    def _draw(self, n: int, rng: np.random.RandomState) -> tuple[Floats, list[Floats], Ints]:
        drawn = rng.choice(self.joint.size, size=n, p=self.joint.ravel())
        cells = np.unravel_index(drawn, self.joint.shape)
        X, *Z = _as_columns(cells[:-1])
        return X, Z, cells[-1]

    def _points(self, n_points: int) -> Points:
        mass = self.joint.sum(axis=-1)
        cells = np.nonzero(mass)
        X, *Z = _as_columns(cells)
        return Points(X, Z, mass[cells][np.newaxis])

    def _check_support(self, values: Floats, block: int, name: str) -> None:
        n_codes = self.joint.shape[block]
        if not np.isin(values, np.arange(n_codes)).all():
            raise ValueError(f"{name} must hold integer codes from 0 to {n_codes - 1}.")

    def _first_posterior(self, X: Floats) -> Floats:
        masses = self._marginals[0].sum(axis=1)[_codes(X)]
        return masses / _total(masses, "X")

    def _second_posterior(self, X: Floats, Z: Floats, option: int) -> Floats:
        masses = self._marginals[option][_codes(X), _codes(Z)]
        return masses / _total(masses, "X and Z")

    def _least_errors(self, X: Floats, costs: Floats) -> Floats:
        without_z = self._marginals[0].sum(axis=1, keepdims=True)
        errors = [
            (table @ costs).min(axis=2).sum(axis=1) for table in (without_z, *self._marginals)
        ]
        return np.column_stack(errors)[_codes(X)] / _total(without_z[_codes(X), 0], "X")


def _as_columns(codes: Sequence[Any]) -> list[Any]:
    return [np.array(column)[:, np.newaxis] for column in codes]


def _codes(column: Floats) -> Ints:
    return column[:, 0].astype(int)


def _total(masses: Floats, name: str) -> Floats:
    total = masses.sum(axis=1, keepdims=True)
    if not total.all():
        raise ValueError(
            f"Row {total.argmin()} of {name} has probability 0 in this task, so it has no "
            "posterior. Pass only values that can occur."
        )
    return total


def _check_joint(joint: Any) -> Floats:
    try:
        table = np.array(joint, dtype=float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"joint must be a rectangular table of numbers: {error}") from error
    if table.ndim < 3 or table.shape[-1] < 2:
        raise ValueError(
            "joint must be indexed as [x, z, y] and have at least two classes; got shape "
            f"{table.shape}."
        )
    if not (np.isfinite(table) & (table >= 0)).all():
        raise ValueError("joint must hold probabilities, but has negative or non-finite entries.")
    if abs(table.sum() - 1) > 1e-6:  # Wide enough for a table that was normalised in float32.
        raise ValueError(
            f"joint must sum to 1, but sums to {table.sum():.9g}. Divide counts by their total."
        )
    table /= table.sum()
    table.flags.writeable = False
    return table


def _check_options(options: Sequence[str] | None, n_options: int) -> tuple[str, ...] | None:
    if options is None and n_options == 1:
        return None
    names = () if options is None or isinstance(options, str) else tuple(options)
    if not len(names) == len(set(names)) == n_options:
        raise ValueError(
            f"options must list {n_options} different names, one for each axis of joint between "
            f"x and y; got {options!r}."
        )
    return names
