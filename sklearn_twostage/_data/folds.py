"""Turn ``cv`` into train and test positions among the training rows."""

from typing import Any, TypeAlias

import numpy as np
from sklearn.model_selection import GroupKFold, PredefinedSplit

from .._typing import Bools, Ints
from .checks import check_number
from .draws import keep_together
from .training_data import TrainingData

Folds: TypeAlias = list[tuple[Ints, Ints]]

#: So many neighbouring values of a numeric y count as one class when folds are dealt.
_BAND_ROWS = 30


def make_folds(cv: Any, data: TrainingData, seed: int) -> Folds:
    """Split the rows. Test sets need not partition them, but never meet their training set.

    Copies of a row stay together, unless ``cv`` spells out where each row goes.
    """
    if isinstance(cv, PredefinedSplit):
        cv = _predefined_pairs(cv, len(data.kept))
    if hasattr(cv, "split") and not isinstance(cv, str):
        groups = {} if data.groups is None else {"groups": data.groups}
        y = data.y if data.classes is None else data.classes[data.y]
        pairs = cv.split(data.cheap, y, **groups)
        folds = [_among_kept_rows(pair, np.ones(len(data.y), dtype=bool)) for pair in pairs]
        folds = keep_together(folds, data.draws)
    elif np.iterable(cv) and not isinstance(cv, str):
        folds = [_among_kept_rows(pair, data.kept) for pair in cv]
    else:
        check_number(cv, "cv", integer=True, at_least=2, also=[None])
        folds = _default_folds(5 if cv is None else int(cv), data, seed)
    if any(np.isin(test, train, kind="table").any() for train, test in folds):
        raise ValueError("cv has a split whose test rows are also training rows. Keep them apart.")
    folds = [fold for fold in folds if all(map(len, fold))]
    if not folds:
        raise ValueError(
            "cv gave no split with both training and test rows. If it is a generator that was "
            "already used, pass a list."
        )
    return folds


def _default_folds(n_splits: int, data: TrainingData, seed: int) -> Folds:
    if data.groups is not None:
        n_groups = len(np.unique(data.groups))
        if n_groups < 2:
            raise ValueError("groups holds one group, but cross-fitting needs at least two.")
        splitter = GroupKFold(min(n_splits, n_groups), shuffle=True, random_state=seed)
        return list(splitter.split(data.y, groups=data.groups))
    # Dealing shuffled draws class by class stratifies like StratifiedKFold, but also takes
    # classes with fewer rows than folds, and spreads the bought rows evenly.
    _, firsts, draw = np.unique(data.draws, return_index=True, return_inverse=True)
    shuffle = np.random.default_rng(seed).permutation(len(firsts))
    n_splits = min(n_splits, len(firsts))
    strata = data.y[firsts]
    if strata.ndim == 2:  # the losses of fixed models
        strata = np.nansum(strata, axis=1)
    if data.classes is None:
        strata = np.searchsorted(np.sort(strata), strata) // _BAND_ROWS
    order = np.lexsort((shuffle, *data.bought[firsts].T[1:], strata))
    fold = np.argsort(order)[draw] % n_splits
    return [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in range(n_splits)]


def _predefined_pairs(cv: PredefinedSplit, n_rows: int) -> Folds:
    if len(cv.test_fold) != n_rows:
        raise ValueError(
            f"cv assigns {len(cv.test_fold)} rows to folds, but X has {n_rows}. Pass a fold for "
            "each row or, if these rows are part of a larger table, a splitter such as GroupKFold."
        )
    return list(cv.split())


def _among_kept_rows(pair: Any, kept: Bools) -> tuple[Ints, Ints]:
    """Translate positions among the caller's rows, some of which had weight zero."""
    everyone = np.arange(len(kept))
    try:
        train, test = (everyone[np.asarray(rows) if len(rows) else slice(0)] for rows in pair)
    except (IndexError, TypeError, ValueError) as error:
        raise ValueError(
            f"cv must give (train, test) pairs of positions among the {len(kept)} rows of X: "
            f"{error}"
        ) from error
    return restrict_folds([(train, test)], kept)[0]


def without_unseen_classes(folds: Folds, y: Ints) -> Folds:
    """Don't test a fold on a class that it lacks: calibration would learn to suppress it."""
    fair = [(train, test[np.isin(y[test], y[train], kind="table")]) for train, test in folds]
    return [fold for fold in fair if len(fold[1])] or folds


def restrict_folds(folds: Folds, mask: Any) -> Folds:
    """Return the folds among the rows in ``mask``, numbered within those rows."""
    if mask.all():
        return folds
    position = np.cumsum(mask) - 1
    return [(position[train[mask[train]]], position[test[mask[test]]]) for train, test in folds]
