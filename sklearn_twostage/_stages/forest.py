"""Trees as a few flat arrays, which are small to store and quick to ask about a single row."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import config_context
from sklearn.tree import ExtraTreeClassifier, ExtraTreeRegressor

from .._storage.codec import stored
from .._typing import Floats, Ints, Matrix

#: Pairs of a row and a tree that descend together. This many stay in the processor's cache.
_PAIRS = 2**16
#: The level at which pairs that have reached a leaf first drop out, and the levels until the next.
_FIRST_CHECK, _STRIDE = 10, 4


@stored("forest")
@dataclass(frozen=True)
class Forest:
    """A weighted sum of trees. Like scikit-learn's, they read columns in single precision.

    From a node, a row moves on by ``step``, and by one more if its cell in ``column`` exceeds
    ``cut``. So siblings are neighbours, and a leaf has a step of 0 and an infinite cut.
    """

    roots: Ints
    step: Ints
    column: Ints
    cut: Floats
    values: Matrix  # a row for each node and a column for each output; only leaves are read
    depth: int

    def __call__(self, columns: Floats) -> Floats:
        """Return an array of shape (n_rows, n_outputs)."""
        total = np.empty((len(columns), self.values.shape[1]))
        size = max(_PAIRS // len(self.roots), 1)
        for start in range(0, len(columns), size):
            leaves = self._leaves(np.asarray(columns[start : start + size], dtype=np.float32))
            total[start : start + size] = self._sum(leaves)
        return total

    def _sum(self, leaves: Ints) -> Floats:
        if not sparse.issparse(self.values):
            return self.values.take(leaves, axis=0, mode="clip").sum(axis=0, dtype=float)
        ends = np.arange(0, leaves.size + 1, len(leaves))
        parts = (np.ones(leaves.size, dtype=np.float32), leaves.T.ravel(), ends)
        reached = sparse.csr_matrix(parts, shape=(leaves.shape[1], len(self.step)))
        return (reached @ self.values).toarray()

    @cached_property
    def _wide(self) -> tuple[Ints, Ints]:
        """Each node's left child and column, as native integers, which index without a cast."""
        return np.arange(len(self.step)) + self.step, self.column.astype(np.intp)

    def _leaves(self, columns: Floats) -> Ints:
        """Return the leaf of each tree and row. ``mode="clip"`` only spares a check of bounds."""
        (left, column), roots = self._wide, self.roots
        cells, (n_rows, width) = columns.ravel(), columns.shape
        right = columns.T[column[roots]] > self.cut[roots, None]
        leaves = node = (left[roots, None] + right).ravel()
        pair: Any = slice(None)
        row_start = np.tile(np.arange(n_rows) * width, len(roots))
        for level in range(2, self.depth + 1):
            cell = column.take(node, mode="clip")
            cell += row_start
            right = cells.take(cell, mode="clip") > self.cut.take(node, mode="clip")
            node = left.take(node, mode="clip")
            node += right
            if level >= _FIRST_CHECK and (level - _FIRST_CHECK) % _STRIDE == 0:
                leaves[pair] = node
                going = np.flatnonzero(self.step.take(node, mode="clip") > 0)
                pair = going if level == _FIRST_CHECK else pair.take(going)
                node, row_start = node.take(going), row_start.take(going)
                if not len(going):
                    break
        leaves[pair] = node
        return leaves.reshape(-1, n_rows)


def narrowest(integers: Ints) -> Ints:
    """Return non-negative integers in the smallest type that holds them."""
    return integers.astype(np.min_scalar_type(integers.max()))


def mean_of(forests: Sequence[Forest]) -> Forest:
    """Return one forest that predicts the mean of several."""
    starts = np.cumsum([0, *(len(forest.step) for forest in forests[:-1])])
    stack = sparse.vstack if sparse.issparse(forests[0].values) else np.vstack
    return Forest(
        np.concatenate([f.roots + start for f, start in zip(forests, starts, strict=True)]),
        np.concatenate([forest.step for forest in forests]),
        np.concatenate([forest.column for forest in forests]),
        np.concatenate([forest.cut for forest in forests]),
        stack([forest.values for forest in forests]) * np.float32(1 / len(forests)),
        max(forest.depth for forest in forests),
    )


def extra_trees(
    columns: Floats,
    y: np.ndarray,
    weight: Floats | None,
    n_trees: int,
    seed: int,
    *,
    n_classes: int | None = None,
    **settings: Any,
) -> Forest:
    """Fit extremely randomised trees, with ``settings`` as in scikit-learn, and average them.

    With ``n_classes``, y holds codes and the outputs are the shares of the classes, or of only
    the second class if there are two. Otherwise the one output is the mean of y.
    """
    columns = np.asfortranarray(columns, dtype=np.float32)
    # For two classes the squared error is the Gini impurity, and the regressor is quicker.
    is_mean = n_classes is None or n_classes == 2
    kind = ExtraTreeRegressor if is_mean else ExtraTreeClassifier
    random = np.random.RandomState(seed)
    with config_context(skip_parameter_validation=True):
        trees = [
            kind(random_state=random, **settings).fit(columns, y, weight, check_input=False)
            for _ in range(n_trees)
        ]
    forest = mean_of([_flatten(tree.tree_) for tree in trees])
    if n_classes is None or is_mean:
        return forest
    # Most leaves hold few of the classes, and the rows may lack some altogether.
    shares = sparse.csr_matrix(forest.values)
    parts = (shares.data, trees[0].classes_[shares.indices], shares.indptr)
    return replace(forest, values=sparse.csr_matrix(parts, shape=(shares.shape[0], n_classes)))


def _flatten(tree: Any) -> Forest:
    left, right = tree.children_left, tree.children_right
    # List the root, and then the two children of each split in turn.
    order = np.concatenate([[0], np.column_stack([left, right])[left >= 0].ravel()])
    place = np.argsort(order)
    is_leaf = left[order] < 0
    exact = np.where(is_leaf, np.inf, tree.threshold[order])
    cut = exact.astype(np.float32)
    cut[cut > exact] = np.nextafter(cut[cut > exact], np.float32(-np.inf))
    return Forest(
        np.zeros(1, dtype=np.intp),
        narrowest(np.where(is_leaf, 0, place[left[order]] - np.arange(len(order)))),
        narrowest(np.where(is_leaf, 0, tree.feature[order])),
        cut,
        (tree.value[order, 0] * is_leaf[:, None]).astype(np.float32),
        tree.max_depth,
    )
