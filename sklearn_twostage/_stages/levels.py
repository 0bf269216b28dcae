"""An effect for each value of a column: many categories, or numbers that are really codes."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from .._data.folds import Folds
from .._data.tables import StageInputs
from .._storage.codec import stored
from .._typing import Floats, Ints, Matrix, Table
from .blend.smooth import AdditiveBasis, Warp
from .crossfit import Targets
from .encoder import MAX_CATEGORIES, CategoryEffects, Encoder

#: Trees can tell fewer values apart by themselves, and a value needs this many rows on average.
_LEAST_LEVELS, _LEAST_ROWS_A_LEVEL = 10, 5
#: The effects are estimated on so many rows, and not at all on wider tables.
_MAX_ROWS, _MAX_COLUMNS = 30_000, 300
#: Out of fold, the effects must remove this share of what a smooth fit leaves, at this z-score.
_LEAST_SHARE, _EVIDENCE = 0.02, 3.0
#: The effects of categories need only agree with held-out rows at this z-score, since nothing else
#: tells of them. A column gets at most so many features, one for each class or model.
_CATEGORY_EVIDENCE, _MAX_EFFECTS = 2.0, 30


@stored("level_effects")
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


@stored("encoder_with_levels")
@dataclass(frozen=True)
class EncoderWithLevels:
    encoder: Encoder
    levels: list[LevelEffects]

    def transform(self, inputs: StageInputs) -> Floats:
        columns = self.encoder.transform(inputs)
        return np.column_stack([columns, *(effects(columns) for effects in self.levels)])

    def __call__(self, block: Table) -> Floats:
        return self.transform(StageInputs([block]))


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
        held_out = _held_out_means(level, residual, weight, len(values), known.folds)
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


def crowded_columns(encoder: Encoder) -> list[tuple[int, int]]:
    """Return the block and position of each column with too many categories for indicators."""
    return [
        (block, j)
        for block, own in enumerate(encoder.blocks)
        for j, column in enumerate(own.reader.columns)
        if len(column.codes) > MAX_CATEGORIES
    ]


def learn_category_effects(
    encoder: Encoder, inputs: StageInputs, truth: Floats, weight: Floats, folds: Folds
) -> Floats | None:
    """Give the encoder each category's effect on each column of ``truth``, which may have gaps.

    Return the training rows' effects from the other folds, if there are any.
    """
    weights = weight[:, None] * ~np.isnan(truth)
    mean = (weights * np.nan_to_num(truth)).sum(axis=0) / np.maximum(weights.sum(axis=0), 1e-300)
    residuals, learned, added = np.nan_to_num(truth - mean), [], []
    for block, j in crowded_columns(encoder):
        n_levels = len(encoder.blocks[block].reader.columns[j].codes) + 1
        level, found = encoder.codes(inputs, block, j) % n_levels, []
        for residual, own in zip(residuals.T, weights.T * (level < n_levels - 1), strict=True):
            held_out = _held_out_means(level, residual, own, n_levels, folds)
            agreement = own * held_out * residual
            if agreement.sum() > _CATEGORY_EVIDENCE * np.linalg.norm(agreement):
                effects, scale = _shrunk_means(level, residual, own, n_levels), held_out.std() or 1
                origin = 0 if encoder.centre else min(effects.min(), held_out.min())
                found.append(
                    (agreement.sum(), *((x - origin) / scale for x in (effects, held_out)))
                )
        if found := sorted(found, key=lambda entry: -entry[0])[:_MAX_EFFECTS]:
            learned.append(CategoryEffects(block, j, np.column_stack([own[1] for own in found])))
            added += [own[2] for own in found]
    encoder.effects = learned
    return np.column_stack(added) if added else None


def _held_out_means(
    level: Ints, residual: Floats, weight: Floats, n_levels: int, folds: Folds
) -> Floats:
    """Rows that no fold tests, such as the oldest in a time series, are cross-fitted in thirds."""
    held_out, rest = np.zeros(len(level)), np.arange(len(level))
    for _, test in folds:
        rest = np.setdiff1d(rest, test)
    thirds = [(np.setdiff1d(rest, part), part) for part in np.array_split(rest, 3) if len(part)]
    for train, test in [*folds, *thirds]:
        effects = _shrunk_means(level[train], residual[train], weight[train], n_levels)
        held_out[test] = effects[level[test]]
    return held_out


def _unexplained(columns: Floats, y: Floats, weight: Floats) -> Floats:
    design = np.column_stack([AdditiveBasis(Warp(columns), columns)(columns), np.ones(len(y))])
    gram = (design.T * weight) @ design + np.eye(design.shape[1])
    return y - design @ np.linalg.solve(gram, design.T @ (weight * y))


def _shrunk_means(level: Ints, residual: Floats, weight: Floats, n_levels: int) -> Floats:
    """Return each level's mean, shrunk by the share of it that is noise (a random effect)."""
    mass, total = (np.bincount(level, x, n_levels) for x in (weight, weight * residual))
    explained, n_seen = float((total**2 / np.maximum(mass, 1e-300)).sum()), int((mass > 0).sum())
    noise = max(float(weight @ residual**2) - explained, 0) / max(mass.sum() - n_seen, 1)
    signal = max(explained - n_seen * noise, 0) / max(float(mass.sum()), 1e-300)
    return signal * total / np.maximum(signal * mass + noise, 1e-300)
