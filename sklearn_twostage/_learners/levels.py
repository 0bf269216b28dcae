"""Numbers that are really codes, such as a postcode: let each of their values have an effect."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from .._data.tables import StageInputs
from .._typing import Floats, Ints, Matrix
from .crossfit import Targets
from .encoder import Encoder
from .smooth import AdditiveBasis, Warp

#: Trees can tell fewer values apart by themselves, and a value needs this many rows on average.
_LEAST_LEVELS, _LEAST_ROWS_A_LEVEL = 10, 5
#: The effects are estimated on so many rows, and not at all on wider tables.
_MAX_ROWS, _MAX_COLUMNS = 30_000, 300
#: Out of fold, the effects must remove this share of what a smooth fit leaves, at this z-score.
_LEAST_SHARE, _EVIDENCE = 0.02, 3.0


@dataclass(frozen=True)
class LevelEffects:
    """A number for each value of one column, and 0 for any other value."""

    column: int
    values: Floats
    effects: Floats

    def __call__(self, columns: Floats) -> Floats:
        cells = columns[:, self.column]
        place = np.searchsorted(self.values[:-1], cells)
        return np.where(self.values[place] == cells, self.effects[place], 0)


@dataclass(frozen=True)
class EncoderWithLevels:
    encoder: Encoder
    levels: list[LevelEffects]

    def transform(self, inputs: StageInputs) -> Floats:
        columns = self.encoder.transform(inputs)
        return np.column_stack([columns, *(effects(columns) for effects in self.levels)])


def with_levels(
    encoder: Encoder, columns: Matrix, targets: Targets, seed: int
) -> tuple[Encoder | EncoderWithLevels, Matrix]:
    """Add a column of effects for each column whose values matter beyond their order.

    A training row gets the effect from the other folds, so that it can't read its own y there.
    """
    if sparse.issparse(columns) or columns.shape[1] > _MAX_COLUMNS:
        return encoder, columns
    used = np.random.default_rng(seed).permutation(len(columns)) < _MAX_ROWS
    sample, known = columns[used], targets.where(used)
    sizes = np.array([len(np.unique(column)) for column in sample.T])
    coded = (sizes >= _LEAST_LEVELS) & (sizes * _LEAST_ROWS_A_LEVEL <= len(sample))
    if not coded.any():
        return encoder, columns
    weight = known.weight / known.weight.mean()
    residual, levels, added = _unexplained(sample, known.y, weight), [], []
    for j in np.flatnonzero(coded).tolist():
        values, level = np.unique(sample[:, j], return_inverse=True)
        held_out = np.zeros(len(sample))
        for train, test in known.folds:
            effects = _shrunk_means(level[train], residual[train], weight[train], len(values))
            held_out[test] = effects[level[test]]
        removed = weight * held_out * (2 * residual - held_out)
        enough = _LEAST_SHARE * weight @ residual**2, _EVIDENCE * np.linalg.norm(removed)
        if removed.sum() > np.max(enough):
            scale = held_out.std()
            effects = _shrunk_means(level, residual, weight, len(values))
            levels.append(LevelEffects(j, values, effects / scale))
            added.append(levels[-1](columns))
            added[-1][used] = held_out / scale
            residual = residual - held_out
    if not levels:
        return encoder, columns
    return EncoderWithLevels(encoder, levels), np.column_stack([columns, *added])


def _unexplained(columns: Floats, y: Floats, weight: Floats) -> Floats:
    design = np.column_stack([AdditiveBasis(Warp(columns), columns)(columns), np.ones(len(y))])
    gram = (design.T * weight) @ design + np.eye(design.shape[1])
    return y - design @ np.linalg.solve(gram, design.T @ (weight * y))


def _shrunk_means(level: Ints, residual: Floats, weight: Floats, n_levels: int) -> Floats:
    """Return each level's mean, shrunk by the share of it that is noise (a random effect)."""
    mass, total = (np.bincount(level, x, n_levels) for x in (weight, weight * residual))
    explained, n_seen = float((total**2 / np.maximum(mass, 1e-300)).sum()), int((mass > 0).sum())
    noise = max(float(weight @ residual**2) - explained, 0) / max(len(level) - n_seen, 1)
    signal = max(explained - n_seen * noise, 0) / max(float(mass.sum()), 1e-300)
    return signal * total / np.maximum(signal * mass + noise, 1e-300)
