"""Turn ``cv`` into train and test positions among the training rows."""

from typing import Any, TypeAlias

import numpy as np
from sklearn.model_selection import GroupKFold, PredefinedSplit

from .._typing import Bools, Ints
from .checks import check_number
from .duplicates import keep_together
from .header import listing
from .input_warnings import MIN_ROWS
from .training_data import TrainingData
from .warn import warn_caller

Folds: TypeAlias = list[tuple[Ints, Ints]]

#: So many neighbouring values of a numeric y count as one class when folds are dealt.
_BAND_ROWS = 30
#: A group is new in a fold if the training rows have it less than this many times for each test row
#: that has it, and at under half the rate.
_NEW_GROUP = 0.25


def make_folds(cv: Any, data: TrainingData, seed: int) -> Folds:
    """Split the rows. Test sets need not partition them, but never meet their training set.

    Copies of a row stay together, unless ``cv`` spells out where each row goes.
    """
    if isinstance(cv, PredefinedSplit):
        cv = _predefined_pairs(cv, len(data.kept))
    if hasattr(cv, "split") and not isinstance(cv, str):
        groups = {} if data.cv_groups is None else {"groups": data.cv_groups}
        y = data.y if data.classes is None else data.classes[data.y]
        pairs = cv.split(data.cheap, y, **groups)
        folds = [_among_kept_rows(pair, np.ones(len(data.y), dtype=bool)) for pair in pairs]
        folds = keep_together(_split_where_groups_begin(folds, data.bought), data.duplicates)
    elif np.iterable(cv) and not isinstance(cv, str):
        folds = [_among_kept_rows(pair, data.kept) for pair in cv]
        if data.repeats is not None:
            source = np.repeat(np.arange(len(data.repeats)), data.repeats)
            folds = [
                (np.flatnonzero(np.isin(source, train)), np.flatnonzero(np.isin(source, test)))
                for train, test in folds
            ]
        folds = _split_where_groups_begin(folds, data.bought)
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
    _warn_if_never_judged(folds, data)
    return folds


def _split_where_groups_begin(folds: Folds, bought: Bools) -> Folds:
    """Cut a fold that runs forward in time into shorter ones, if a group is new in its test rows.

    Its stage would have nothing to learn from, and the group would seem worthless.
    """
    if not all(len(train) and len(test) and train.max() < test.min() for train, test in folds):
        return folds
    for has in bought.T[1:]:
        folds = [part for fold in folds for part in _split_if_new(*fold, has)]
    return folds


def _split_if_new(train: Ints, test: Ints, has: Bools) -> Folds:
    own, before = np.sort(test[has[test]]), has[train]
    is_new = before.sum() < _NEW_GROUP * len(own) and 2 * before.mean() < has[test].mean()
    if len(own) < MIN_ROWS or not is_new:
        return [(train, test)]
    gap, earlier = test.min() - train.max() - 1, test[test < own[0]]
    starts = [own[len(own) * k // 4] for k in (1, 2, 3)]
    return [(train, earlier)] * bool(len(earlier)) + [
        (np.r_[train, train.max() + 1 : start - gap], test[(test >= start) & (test < end)])
        for start, end in zip(starts, [*starts[1:], np.inf], strict=True)
    ]


def _warn_if_never_judged(folds: Folds, data: TrainingData) -> None:
    lost = [
        name
        for name, has in zip(data.schema.groups, data.bought.T[1:], strict=True)
        if has.sum() >= MIN_ROWS and not any(has[a].any() and has[b].any() for a, b in folds)
    ]
    if lost:
        warn_caller(
            f"No split of cv has {listing(lost)} in both its training and its test rows, so fit "
            "can't tell what that is worth. Pass a cv or groups that divide its rows."
        )


def _default_folds(n_splits: int, data: TrainingData, seed: int) -> Folds:
    if data.cv_groups is not None:
        n_groups = len(np.unique(data.cv_groups))
        if n_groups < 2:
            raise ValueError("groups holds one group, but cross-fitting needs at least two.")
        splitter = GroupKFold(min(n_splits, n_groups), shuffle=True, random_state=seed)
        return list(splitter.split(data.y, groups=data.cv_groups))
    # Dealing shuffled draws class by class stratifies like StratifiedKFold, but also takes
    # classes with fewer rows than folds, and spreads the bought rows evenly.
    _, firsts, draw = np.unique(data.duplicates, return_index=True, return_inverse=True)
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
