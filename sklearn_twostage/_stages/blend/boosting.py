"""Gradient-boosted trees, grown for all folds at once.

scikit-learn's boosting grows one tree for each class and fold, node by node. Here a whole level
of every fold's tree takes one sparse product, and a leaf holds a score for every class.
"""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from ..._typing import Bools, Floats, Ints
from ..crossfit import Models, Targets
from ..forest import Forest, mean_of, narrowest
from .change_points import ChangePoints
from .objective import Linked, Objective

# These sizes were chosen by the held-out log loss of the whole blend on fifteen tables. Halving or
# doubling one of them seldom moved it by more than 1%.
#: Learning rates, each with its most trees. Shorter steps fit less noise, above all for numbers.
_QUICK, _SLOW, _SLOWEST = (0.3, 100), (0.1, 200), (0.07, 300)
#: The quick rate is for this many rows, where noise matters less than time, and for more than so
#: many classes, for each of which a tree does little anyway.
_NOISY_ROWS, _FEW_CLASSES = 20_000, 3
#: The penalty on a leaf, in units of the loss's curvature, shared out among the outputs.
_L2 = 1.5
#: Newton's step for a rare class overshoots by far, so it is cut off here, in log-odds.
_MAX_STEP = 1.0
#: Each side of a split needs this much curvature, which is about one doubtful row.
_LEAST_CURVATURE = 0.2
#: A tree chooses its splits on this share of the rows and of the columns, and on about this many
#: cuts of each column.
_ROW_SHARE, _COLUMN_SHARE, _CUTS_TRIED = 0.7, 0.4, 48
#: Past this many columns, half of that share will do.
_ENOUGH_COLUMNS = 20
#: Each tree also sees the columns that have gained the most in its model's earlier trees, whose
#: gains fade by this factor a round.
_FAVOURITES, _DECAY = 3, 0.8
#: More rows than this hardly improve the splits. The leaves' values always use all rows.
_MAX_TREE_ROWS = 7000
#: Splits are chosen on at most this many random mixtures of the classes' gradients.
_SKETCH = 6
#: Stop once this share of the most trees has lowered the held-out loss by less than this share.
_PATIENCE, _PROGRESS = 0.08, 3e-3
#: The final model has seen more rows than a fold's, and so supports more trees.
_SURPLUS = 1.3
#: A cell's code is one byte, and the highest stands for no split.
_NEVER = 255
#: Cuts are placed on about this many rows.
_BINNING_ROWS = 20_000


class _Bins:
    """The cuts of all columns in one list, and how many of its column's cuts each cell exceeds."""

    def __init__(self, columns: Floats, change_points: ChangePoints) -> None:
        self.codes = np.empty(columns.shape[::-1], dtype=np.uint8)
        cuts, sharp = [], []
        for j, column in enumerate(columns.T):
            column = column.astype(np.float32)
            values = np.sort(column[:: max(len(column) // _BINNING_ROWS, 1)])
            at = np.flatnonzero(values[1:] > values[:-1])
            exact = change_points.cut[change_points.column == j].astype(np.float32)
            room = _NEVER - 1 - len(exact)
            if len(at) > room:
                at = at[np.searchsorted(at, np.linspace(at[0], at[-1], room))]
            # A constant column gets a cut that no row exceeds, so that there is always some cut.
            between = (values[at] + values[at + 1]) / 2 if len(at) else values[:1]
            cuts.append(np.union1d(between, exact))
            sharp.append((cuts[-1][:, None] == exact).any(axis=1))
            self.codes[j] = np.searchsorted(cuts[-1], column)
        self.cut, self.sharp = np.concatenate(cuts), np.concatenate(sharp)
        self.sizes = np.array([len(own) for own in cuts])
        self.first = np.cumsum(self.sizes) - self.sizes
        self.column = np.repeat(np.arange(len(cuts)), self.sizes)
        self.rank = np.arange(len(self.cut)) - self.first[self.column]

    def draw(self, favour: Floats, rng: np.random.Generator) -> tuple[Ints, Bools]:
        """Return the candidates for the next trees, and which of them each model may use.

        They are every few cuts of some random columns, and of those that a model has favoured,
        without which it would seldom see two columns that matter only together. No model may use
        another's favourites: they were chosen on its test rows.
        """
        width = len(self.sizes)
        size = max(min(_COLUMN_SHARE * width, _ENOUGH_COLUMNS), _COLUMN_SHARE * width / 2, 4)
        chosen = np.tile(rng.permutation(width) < size, (len(favour), 1))
        np.put_along_axis(chosen, np.argsort(-favour)[:, :_FAVOURITES], True, axis=1)
        stride = 1 + self.sizes // _CUTS_TRIED
        on_grid = self.rank % stride[self.column] == rng.integers(stride)[self.column]
        candidates = np.flatnonzero(
            np.take(chosen.any(axis=0), self.column) & (on_grid | self.sharp)
        )
        return candidates, chosen[:, self.column[candidates]]

    def highest_exceeded(self, candidates: Ints, rows: Ints) -> tuple[Ints, Ints]:
        """List the highest candidate that a row exceeds in each column, as a CSR matrix would.

        Candidates count from 1. Every row also lists 0, which so collects the totals. A cell that
        exceeds no cut is left out, which makes one-hot columns cheap.
        """
        used, which = np.unique(self.column[candidates], return_inverse=True)
        slot = np.zeros((len(used), _NEVER + 1), dtype=np.int32)
        slot[which, self.rank[candidates] + 1] = 1 + np.arange(len(candidates))
        slot = np.maximum.accumulate(slot, axis=1)
        codes = self.codes[used].take(rows, axis=1)
        slots = np.full((len(rows), len(used) + 1), -1, dtype=np.int32)
        slots[:, 1:] = slot.ravel().take(codes + slot.shape[1] * np.arange(len(used))[:, None]).T
        listed = slots.ravel().compress(slots.ravel() != 0)
        starts = np.append(np.flatnonzero(listed < 0), len(listed))
        return np.maximum(listed, 0), starts.astype(np.int32)


def _best_splits(histogram: Floats, ends: Ints, allowed: Bools) -> tuple[Ints, Floats]:
    """Return each node's best candidate, or -1 if none lowers the loss, and its gain.

    ``histogram`` has shape (1 + gradients, nodes, 1 + candidates), and the curvature first.
    ``ends`` gives the last candidate of each candidate's column.
    """
    total = histogram[:, :, :1]
    running = np.empty(histogram.shape)
    np.cumsum(histogram, axis=2, out=running)
    right = running.take(ends, axis=2)
    right -= running[:, :, :-1]
    left = total - right
    gain = np.einsum("knb,knb->nb", left[1:], left[1:]) / (left[0] + _L2)
    gain += np.einsum("knb,knb->nb", right[1:], right[1:]) / (right[0] + _L2)
    gain *= (np.minimum(left[0], right[0]) >= _LEAST_CURVATURE) & allowed
    unsplit = (total[1:, :, 0] ** 2).sum(axis=0) / (total[0, :, 0] + _L2)
    most = np.maximum(gain.max(axis=1) - unsplit, 0)
    return np.where(most > 0, gain.argmax(axis=1), -1), most


def _grow(
    bins: _Bins, favour: Floats, stats: Floats, picked: Ints, depth: int, rng: np.random.Generator
) -> tuple[Ints, Ints]:
    """Grow a tree for each model on the ``picked`` pairs of a model and a row.

    Return each tree's cuts level by level, with -1 for no split, and the leaf of every pair.
    Add the gain of each split to its model's ``favour`` for its column.
    """
    n_models, n_rows = len(favour), len(bins.codes.T)
    candidates, allowed = bins.draw(favour, rng)
    slots, starts = bins.highest_exceeded(candidates, picked % n_rows)
    counts, width = np.diff(starts), len(candidates) + 1
    member = sparse.csc_matrix((np.ones(len(slots)), slots, starts), shape=(width, len(picked)))
    ends = np.searchsorted(bins.column[candidates], bins.column[candidates], side="right")
    node = np.repeat(np.arange(n_models), n_rows)
    row, cells = np.tile(np.arange(n_rows), n_models), bins.codes.ravel()
    levels = []
    for level in range(depth):
        n_nodes = n_models << level
        member.resize(n_nodes * width, len(picked))  # a new matrix would be checked all over again
        member.indices = np.repeat((node.take(picked) * width).astype(np.int32), counts)
        member.indices += slots
        histogram = (member @ stats).reshape(n_nodes, width, -1).transpose(2, 0, 1)
        model = np.arange(n_nodes) >> level
        best, gain = _best_splits(histogram, ends, allowed[model])
        cut = np.where(best < 0, -1, candidates[best])
        np.add.at(favour, (model, bins.column[cut]), gain)
        rank = np.where(best < 0, _NEVER, bins.rank[cut]).astype(np.uint8)
        right = cells.take((bins.column[cut] * n_rows).take(node) + row) > rank.take(node)
        node += node
        node += right
        levels.append(cut.reshape(n_models, -1))
    return np.hstack(levels), node


def _as_forest(bins: _Bins, cuts: Ints, leaves: Floats) -> Forest:
    """Flatten complete trees, given as arrays with a row for each tree."""
    n_trees, n_splits = cuts.shape
    size = 2 * n_splits + 1
    step, column = np.zeros((2, n_trees, size), dtype=np.intp)
    cut = np.full((n_trees, size), np.inf, dtype=np.float32)
    values = np.zeros((n_trees, size, leaves.shape[2]), dtype=np.float32)
    step[:, :n_splits] = 1 + np.arange(n_splits)
    column[:, :n_splits] = bins.column[cuts]
    cut[:, :n_splits] = np.where(cuts < 0, np.inf, bins.cut[cuts])
    values[:, n_splits:] = leaves
    arrays = (narrowest(step.ravel()), narrowest(column.ravel()), cut.ravel())
    roots = size * np.arange(n_trees)
    return Forest(roots, *arrays, values.reshape(n_trees * size, -1), n_splits.bit_length())


def _rounds(
    bins: _Bins, objective: Objective, rate: float, rng: np.random.Generator
) -> Iterator[tuple[float, Ints, Floats]]:
    """Yield the held-out loss so far, and the cuts and leaves of each model's next tree."""
    weight, constant = objective.train, objective.constant()
    n_outputs, (n_models, n_rows) = len(constant), weight.shape
    depth = int(np.clip(np.log2(n_rows) / 2 - 0.6, 2, 7))  # 3 on 150 rows, 5 on 2,500
    n_leaves = n_models << depth
    limit = np.inf if objective.is_number else _MAX_STEP * max(1, np.log(n_outputs))
    scores = np.repeat(constant[:, :, None], n_rows, axis=2)
    pairs = np.flatnonzero(weight)
    share = min(_ROW_SHARE, _MAX_TREE_ROWS * n_models / len(pairs))
    favour = np.zeros((n_models, len(bins.sizes)))
    while True:
        loss, mean = objective(scores)
        gradient = ((objective.truth - mean) * weight).reshape(n_outputs, -1)
        curvature = (objective.curvature(mean) * weight).reshape(n_outputs, -1)
        picked = pairs.compress(rng.random(len(pairs)) < share)
        sketch = gradient.take(picked, axis=1).T
        if n_outputs > _SKETCH:
            sketch = sketch @ np.linalg.qr(rng.standard_normal((n_outputs, _SKETCH)))[0]
        stats = np.column_stack([curvature.take(picked, axis=1).sum(axis=0), sketch])
        cuts, leaf = _grow(bins, favour, stats, picked, depth, rng)
        favour *= _DECAY
        pull, mass = (
            np.array([np.bincount(leaf, of_output, n_leaves) for of_output in terms])
            for terms in (gradient, curvature)
        )
        values = rate * np.clip(pull / (mass + _L2 / n_outputs), -limit, limit)
        scores += values.take(leaf, axis=1).reshape(scores.shape)
        yield float(np.vdot(loss, objective.test)), cuts, values.T.reshape(n_models, -1, n_outputs)


def fit_boosted(
    columns: Floats, targets: Targets, change_points: ChangePoints, seed: int
) -> Models:
    """Add trees for as long as the held-out loss of all folds falls."""
    objective, bins = Objective(targets), _Bins(columns, change_points)
    is_quick = targets.n_outputs > _FEW_CLASSES or len(columns) >= _NOISY_ROWS
    rate, most = _QUICK if is_quick else _SLOWEST if objective.is_number else _SLOW
    patience = round(_PATIENCE * most)
    losses, cuts, leaves = [], [], []
    for loss, own_cuts, own_leaves in _rounds(bins, objective, rate, np.random.default_rng(seed)):
        losses.append(loss)
        cuts.append(own_cuts)
        leaves.append(own_leaves)
        earlier = min(losses[:-patience], default=np.inf)
        if len(losses) == most or min(losses[-patience:]) >= (1 - _PROGRESS) * earlier:
            break
    trees = list(zip(np.stack(cuts, axis=1), np.stack(leaves, axis=1), strict=True))

    def model(models: slice, size: float) -> Linked:
        kept = slice(max(int(size), 1))
        forest = mean_of([_as_forest(bins, c[kept], v[kept]) for c, v in trees[models]])
        return Linked(forest, objective.constant()[:, models].mean(axis=1), objective.is_number)

    best = int(np.argmin(losses))
    folds = [model(slice(k, k + 1), best) for k in range(len(targets.folds))]
    return folds, model(objective.final, _SURPLUS * best)
