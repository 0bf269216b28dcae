"""Turn ``cv`` into train and test positions among the training rows."""

from numbers import Integral
from typing import Any, TypeAlias

import numpy as np
from sklearn.model_selection import GroupKFold

from .._typing import Ints
from .checks import check_number
from .training_data import TrainingData

Folds: TypeAlias = list[tuple[Ints, Ints]]


def make_folds(cv: Any, data: TrainingData, seed: int) -> Folds:
    """Split the rows. Test sets need not partition them, but never meet their training set."""
    if hasattr(cv, "split") and not isinstance(cv, str):
        groups = {} if data.groups is None else {"groups": data.groups}
        folds = list(cv.split(data.cheap, data.classes[data.y], **groups))
    elif np.iterable(cv) and not isinstance(cv, str):
        folds = [_among_kept_rows(pair, data) for pair in cv]
    else:
        check_number(cv, "cv", integer=True, at_least=2)
        assert isinstance(cv, Integral)
        folds = _default_folds(int(cv), data, seed)
    folds = [(train, test) for train, test in folds if len(train) and len(test)]
    if not folds:
        raise ValueError(
            "cv gave no split with both training and test rows. If it is a generator that was "
            "already used, pass a list."
        )
    if any(np.isin(test, train, kind="table").any() for train, test in folds):
        raise ValueError("cv has a split whose test rows are also training rows. Keep them apart.")
    return folds


def _default_folds(n_splits: int, data: TrainingData, seed: int) -> Folds:
    if data.groups is not None:
        n_groups = len(np.unique(data.groups))
        if n_groups < 2:
            raise ValueError("groups holds one group, but cross-fitting needs at least two.")
        splitter = GroupKFold(min(n_splits, n_groups), shuffle=True, random_state=seed)
        return list(splitter.split(data.y, groups=data.groups))
    # Dealing shuffled rows class by class stratifies like StratifiedKFold, but also takes
    # classes with fewer rows than folds, and spreads the bought rows evenly.
    shuffle = np.random.default_rng(seed).permutation(len(data.y))
    order = np.lexsort((shuffle, *data.bought.T[1:], data.y))
    fold = np.empty(len(order), dtype=np.intp)
    fold[order] = np.arange(len(order)) % n_splits
    return [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in range(n_splits)]


def _among_kept_rows(pair: Any, data: TrainingData) -> tuple[Ints, Ints]:
    """Translate positions among the caller's rows, some of which had weight zero."""
    try:
        train, test = (np.arange(len(data.kept))[np.asarray(rows)] for rows in pair)
    except (IndexError, TypeError, ValueError) as error:
        raise ValueError(
            f"cv must hold (train, test) pairs of positions among the {len(data.kept)} rows of "
            f"X: {error}"
        ) from error
    position = np.cumsum(data.kept) - 1
    return position[train[data.kept[train]]], position[test[data.kept[test]]]


def restrict_folds(folds: Folds, mask: np.ndarray) -> Folds:
    """Return the folds among the rows in ``mask``, numbered within those rows."""
    if mask.all():
        return folds
    position = np.cumsum(mask) - 1
    return [(position[train[mask[train]]], position[test[mask[test]]]) for train, test in folds]
