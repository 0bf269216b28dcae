"""Grow the small forests for sets of groups that have no stage."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from .._policy.detour import Scopes
from .._stages.any_subset.columns import shown
from .._stages.any_subset.network import N_FOLDS
from .._stages.any_subset.subspaces import SubspaceForests
from .._stages.forest import extra_trees, mean_of
from .._typing import Bools, Floats, Ints
from .student import Lessons

#: For each fold: the rows that earn a tree, the most trees, and the most for one set.
_ROWS_A_TREE, _MAX_TREES, _MAX_IN_SET = 25, 80, 8
#: The most rows of a tree, and the most classes.
_MAX_ROWS, _MAX_CLASSES = 4000, 30
#: A split tries this share of the columns, up to this many.
_SPLIT_SHARE, _MAX_SPLIT_COLUMNS = 0.6, 10
_DISCOUNT, _PRIOR_TREES = 0.25, 3.0


def fit_subspaces(
    lessons: Lessons, groups: Sequence[int], rng: np.random.Generator
) -> tuple[SubspaceForests, list[Floats]]:
    """Return forests for some sets of these groups, and their held-out votes."""
    columns, owner, y, n_classes, fold, scopes, weights = lessons
    n_trees = min(len(y) // _ROWS_A_TREE, _MAX_TREES) * ((n_classes or 0) <= _MAX_CLASSES)
    sets, counts = _deal(n_trees, groups, scopes, rng)
    forests, votes = [], []
    for members, count, covers in zip(sets, counts, scopes.covering(sets), strict=True):
        weight = weights[(weights.sum(axis=1) * covers).argmax()]
        weight = _without_light_rows(weight, rng)
        own = columns[:, shown(members[None], owner)[0]]
        own = own if own.shape[1] else np.zeros((len(y), 1))
        width = n_classes if n_classes and n_classes > 2 else 1
        parts, held_out = [], np.empty((len(y), width), "f4")
        for k in range(N_FOLDS):
            train = (weight > 0) & (fold != k)
            rows = rng.permutation(np.flatnonzero(train if train.any() else weight))[:_MAX_ROWS]
            parts.append(
                extra_trees(
                    own[rows],
                    y[rows],
                    weight[rows],
                    count,
                    int(rng.integers(2**31)),
                    n_classes=n_classes,
                    max_features=int(np.clip(_SPLIT_SHARE * own.shape[1], 1, _MAX_SPLIT_COLUMNS)),
                    min_samples_leaf=1 if n_classes else 3,
                )
            )
            held_out[fold == k] = parts[-1](own[fold == k])
        forests.append(mean_of(parts))
        votes.append(held_out)
    return SubspaceForests(sets, forests, owner, _DISCOUNT, _PRIOR_TREES), votes


def _without_light_rows(weight: Floats, rng: np.random.Generator) -> Floats:
    """Keep a light row only by chance, since alone in a leaf it would have the whole vote."""
    least = weight[weight > 0].mean() / 2
    if (weight[weight > 0] >= least).all():
        return weight
    return np.where(rng.random(len(weight)) * least < weight, np.maximum(weight, least), 0)


def _deal(
    n_trees: int, groups: Sequence[int], scopes: Scopes, rng: np.random.Generator
) -> tuple[Bools, Ints]:
    """Return sets of groups and their numbers of trees. Each size gets the same share."""
    numbers, sizes = np.arange(scopes.most.shape[1]), range(1, max(len(groups), 2))
    dealt = [np.empty((0, len(numbers)), dtype=bool)]
    for size in sizes:
        sets = np.array([np.isin(numbers, own) for own in combinations(groups, size)])
        sets = rng.permutation(sets[scopes.covering(sets).any(axis=1)])
        count = min(n_trees // len(sizes), _MAX_IN_SET * len(sets))
        dealt.append(np.resize(sets, (count, len(numbers))))
    return np.unique(np.vstack(dealt), axis=0, return_counts=True)
