"""A quick learner that can be tried on many sets of groups: an additive ridge, and a few trees."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.stats import rankdata
from sklearn import config_context
from sklearn.tree import ExtraTreeRegressor
from sklearn.utils.extmath import randomized_svd

from .._data.folds import Folds
from .._typing import Floats, Matrix

#: A wider block is cut down to this many of its leading directions.
_MAX_BLOCK_COLUMNS = 60
#: All groups together bring this many columns to the test of pairs, which takes their square.
_MAX_PAIRED_COLUMNS = 400
#: Outputs that the test of pairs reads, for tasks with many.
_MAX_OUTPUTS = 4
#: Ridge penalties, in rows, and the trees of each fold.
_PENALTIES, _N_TREES = (3.0, 50.0, 1000.0), 8
#: A pair counts if chance would bring one as strong in fewer than about 1 in this many searches.
_PAIR_ODDS = 20
#: The ridge also gets the products of this many pairs of columns, if they count.
_N_PRODUCTS = 12
#: Two columns that share all but this much of their variance differ only by rounding.
_LEAST_CONTRAST = 1e-5


class Scout:
    """Estimates ``target`` out of fold, from the cheap block and any groups' blocks.

    It only has to rank sets of groups as a real stage would. The ridge is steady on weak signals,
    and the trees see thresholds and interactions.
    """

    def __init__(self, blocks: list[Matrix], target: Floats, folds: Folds, seed: int) -> None:
        self.blocks = [_narrow(block, seed) for block in blocks]
        self.bases = list(map(_additive_basis, self.blocks))
        # Trees cut at random between a column's ends, so they need ranks to find a skewed one's.
        self.ranks = [rankdata(block, axis=0) if block.size else block for block in self.blocks]
        self.target, self.folds, self.seed = target, folds, seed

    def estimate(self, groups: Sequence[int], weight: Floats) -> tuple[Floats, Floats]:
        """Return the out-of-fold estimates, and the columns that they were made from."""
        seen = [0, *(group + 1 for group in groups)]
        columns = np.hstack([self.blocks[block] for block in seen])
        folds = [(train[weight[train] > 0], test) for train, test in self.folds]
        folds = [fold for fold in folds if len(fold[0])]
        basis = np.hstack([self.bases[block] for block in seen])
        smooth = self._ridge(basis, weight, folds)
        if not columns.shape[1]:
            return smooth, columns
        signs = np.tanh(2 * columns)  # products of these act like switches
        strength = np.triu(_pair_strength(signs, (self.target - smooth) * weight[:, None]))
        strongest = np.argsort(-strength, axis=None)[: min(np.count_nonzero(strength), _N_PRODUCTS)]
        if len(strongest):
            a, b = np.unravel_index(strongest, strength.shape)
            products = [
                signs[:, a] * columns[:, b],
                columns[:, a] * signs[:, b],
                signs[:, a] * signs[:, b],
            ]
            basis = np.hstack([basis, *(part - part.mean(axis=0) for part in products)])
            smooth = self._ridge(basis, weight, folds)
        table = np.hstack([self.ranks[block] for block in seen], dtype=np.float32)
        change = self._trees(table, weight, folds) - smooth
        agreement = weight @ (change * (self.target - smooth)).sum(axis=1)
        share = agreement / np.maximum(weight @ (change**2).sum(axis=1), 1e-12)
        return smooth + np.clip(share, 0, 1) * change, columns

    def _ridge(self, basis: Floats, weight: Floats, folds: Folds) -> Floats:
        mean = np.average(self.target, axis=0, weights=weight)
        if np.ptp(weight):  # there is no intercept, so the rows that count must be the centred ones
            basis = basis - np.average(basis, axis=0, weights=weight)
        estimates = np.tile(mean, (len(_PENALTIES), len(basis), 1))
        root = np.sqrt(weight / weight[weight > 0].mean())[:, None]
        design, target = (basis * root).astype(np.float32), (self.target - mean) * root
        for train, test in folds:
            part = design[train]
            gram, moment = (part.T @ part).astype(float), part.T @ target[train]
            for estimate, penalty in zip(estimates, _PENALTIES, strict=True):
                coef = np.linalg.solve(gram + penalty * np.eye(len(gram)), moment)
                estimate[test] = mean + basis[test] @ coef
        return estimates[(((estimates - self.target) ** 2).sum(axis=2) @ weight).argmin()]

    def _trees(self, table: Floats, weight: Floats, folds: Folds) -> Floats:
        estimate, random = np.zeros(self.target.shape), np.random.RandomState(self.seed)
        width = table.shape[1]
        tree = ExtraTreeRegressor(
            # Grown in full, as in a real stage, they can tell which groups make rows recognisable.
            # Classes stop a tree where its rows agree. Numbers never do.
            min_samples_leaf=1 if np.isin(self.target, (0, 1)).all() else 2,
            max_features=min(width, 4 + width // 3),
            random_state=random,
        )
        with config_context(skip_parameter_validation=True):
            for train, test in folds:
                # Checking the weights takes as long as growing a small tree.
                own = weight[train] if np.ptp(weight[train]) else None
                rows = np.asfortranarray(table[train]), self.target[train], own
                fits = (tree.fit(*rows, check_input=False).tree_ for _ in range(_N_TREES))
                total = sum(fit.predict(table[test]) for fit in fits)
                estimate[test] = np.reshape(total, (len(test), -1)) / _N_TREES
        return estimate

    def promise(self, groups: Sequence[int], residual: Floats) -> tuple[Floats, Floats]:
        """Say how much of a weighted residual each other group explains, alone and in pairs.

        These are score tests, which need no fit. A group's own figure includes its products and
        contrasts with the columns seen. A pair's figure is zero unless it stands out from chance.
        """
        alone = np.array([_explained(basis, residual) for basis in self.bases[1:]])
        columns, owner = self._paired
        strength = np.zeros((len(self.blocks),) * 2)
        pairs = np.maximum(_pair_strength(columns, residual), _contrasts(columns, residual))
        np.maximum.at(strength, (owner[:, None], owner), pairs)
        np.fill_diagonal(strength, 0)
        return alone + strength[1:, [0, *(g + 1 for g in groups)]].max(axis=1), strength[1:, 1:]

    @cached_property
    def _paired(self) -> tuple[Floats, np.ndarray]:
        parts = [
            block[:, : max(_MAX_PAIRED_COLUMNS // len(self.blocks), 1)] for block in self.blocks
        ]
        owner = np.repeat(np.arange(len(parts)), [part.shape[1] for part in parts])
        return np.hstack(parts, dtype=np.float32), owner


def _narrow(block: Matrix, seed: int) -> Floats:
    """Return a few dense, centred columns without heavy tails."""
    if block.shape[1] > _MAX_BLOCK_COLUMNS:
        left, values, _ = randomized_svd(block, _MAX_BLOCK_COLUMNS, n_iter=2, random_state=seed)
        block = left * values / np.sqrt(max(values[:10] @ values[:10], 1e-12) / 10 / len(left))
    block = np.arcsinh(block.toarray() if sparse.issparse(block) else block)
    return block - block.mean(axis=0)


def _additive_basis(block: Floats) -> Floats:
    """Return the columns, and for each graded one a kink at both its terciles."""
    if not block.shape[1]:
        return block
    knots = np.quantile(block, [1 / 3, 2 / 3], axis=0)
    inside = (block.min(axis=0) < knots) & (knots < block.max(axis=0))
    kinks = np.abs(block[:, inside.nonzero()[1]] - knots[inside])
    return np.hstack([block, kinks - kinks.mean(axis=0)])


def _pair_strength(columns: Floats, residual: Floats) -> Floats:
    """Return the squared z-score of each product of two columns, or zero if chance explains it."""
    columns, strength = columns.astype(np.float32), np.zeros((columns.shape[1],) * 2)
    squares, size = columns**2, np.linalg.norm(residual, axis=0)
    outputs = [k for k in np.argsort(-size)[:_MAX_OUTPUTS] if size[k] > 0]
    for own in (residual[:, outputs] / size[outputs]).T.astype(np.float32):
        moment = (columns.T * own) @ columns
        strength = np.maximum(strength, moment**2 / ((squares.T * own**2) @ squares + 1e-12))
    np.fill_diagonal(strength, 0)
    return strength * (strength > 2 * np.log(_PAIR_ODDS * max(len(outputs) * strength.size, 1) / 2))


def _contrasts(columns: Floats, residual: Floats) -> Floats:
    """Return how much more two columns explain together than apart, or zero if chance does.

    Two measurements that nearly agree, such as one before and one after, can each say nothing while
    their difference says all.
    """
    columns = columns / np.maximum(np.linalg.norm(columns, axis=0), 1e-12)
    alike = (columns.T @ columns).astype(float)
    scores = columns.T @ residual / np.sqrt(max(float((residual**2).mean(axis=0).sum()), 1e-12))
    products = scores @ scores.T
    apart = np.add.outer(np.diag(products), np.diag(products))
    surplus = (apart - 2 * alike * products) / np.maximum(1 - alike**2, _LEAST_CONTRAST) - apart
    return surplus * (surplus > 2 * np.log(_PAIR_ODDS * max(surplus.size, 1) / 2))


def _explained(basis: Floats, residual: Floats) -> float:
    """Return the chi-square statistic of a regression on ``basis``, less its mean under chance."""
    moment = basis.T @ residual
    inverse = np.linalg.inv(basis.T @ basis + np.eye(basis.shape[1]))
    noise = max(float((residual**2).mean(axis=0).sum()), 1e-12)
    return float((moment * (inverse @ moment)).sum() / noise - basis.shape[1])
