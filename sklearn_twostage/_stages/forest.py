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
_PAIRS = 2**15
#: The level at which pairs that have reached a leaf first drop out, and the levels until the next.
_FIRST_CHECK, _STRIDE = 12, 5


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
            return self.values.take(leaves, axis=0).sum(axis=0, dtype=float)
        ends = np.arange(0, leaves.size + 1, len(leaves))
        parts = (np.ones(leaves.size, dtype=np.float32), leaves.T.ravel(), ends)
        reached = sparse.csr_matrix(parts, shape=(leaves.shape[1], len(self.step)))
        return (reached @ self.values).toarray()

    @cached_property
    def _packed(self) -> tuple[Ints, int]:
        """Each node as one integer, and how many of its lowest bits hold the column.

        Looking things up is what takes the time, so a node is looked up once. Its highest bits hold
        the left child, and the next 32 the complement of the cut. Adding a cell there carries into
        the child just if the cell exceeds the cut. A column that finds no room gets no bits.
        """
        n_nodes, n_bits = len(self.step), int(self.column.max()).bit_length()
        cuts = _ordered(self.cut + 0)  # the sum has no negative zero, which zero would exceed
        words = ((np.arange(1, n_nodes + 1, dtype=np.int64) + self.step) << 32) - 1 - cuts
        if (n_nodes + 1).bit_length() + 32 + n_bits > 63:
            return words, 0
        return (words << n_bits) + self.column, n_bits

    def _leaves(self, columns: Floats) -> Ints:
        """Return the leaf of each tree and row."""
        (words, n_bits), (n_rows, width) = self._packed, columns.shape
        cells = _ordered(columns) << n_bits
        # Python's integers would be converted anew in every operation.
        mask, shift = np.array((1 << n_bits) - 1), np.array(32 + n_bits)
        first = words.take(self.roots)[:, None] + cells.T[self.column.take(self.roots)]
        leaves = node = (first >> shift).ravel()
        pair: Any = slice(None)
        row_start = np.arange(0, cells.size, width)[None].repeat(len(first), axis=0).ravel()
        for level in range(2, self.depth + 1):
            word = words.take(node)
            place = word & mask if n_bits else self.column.take(node).astype(np.intp)
            place += row_start
            word += cells.take(place)
            node = np.right_shift(word, shift, word)
            if level >= _FIRST_CHECK and (level - _FIRST_CHECK) % _STRIDE == 0:
                leaves[pair] = node
                (going,) = (self.step.take(node) > 0).nonzero()
                if not len(going):
                    return leaves.reshape(-1, n_rows)
                pair = going if level == _FIRST_CHECK else pair.take(going)
                node, row_start = node.take(going), row_start.take(going)
        leaves[pair] = node
        return leaves.reshape(-1, n_rows)


def _ordered(values: Floats) -> Ints:
    """Return integers in the order of some single-precision numbers. NaN counts as the lowest."""
    bits = np.fmax(values, -np.inf, order="C").view(np.int32)
    return (bits ^ ((bits >> 31) & 0x7FFFFFFF)).astype(np.int64)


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
