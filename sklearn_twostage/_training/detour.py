"""Prepare a policy for the rows that leave its usual path."""

from collections import Counter
from collections.abc import Iterable
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np

from .._policy.detour import Detour, Scopes
from .._policy.graph import Graph, Node
from .._stages.any_subset.answers import Committee, CorrectedAnchors, Student
from .._stages.any_subset.columns import BlockReader, Known, ViewReader, owners
from .._stages.any_subset.network import N_FOLDS
from .._stages.any_subset.planner import PlannerInputs
from .._stages.any_subset.subspaces import SubspaceForests
from .._stages.stage import FEW_ROWS
from .._tasks.classes import softmax
from .._typing import Bools, Floats, Ints
from .planning import N_TRIED, fit_planner
from .stage_learner import StageLearner
from .student import Examples, Lessons, correct_anchors, fit_student
from .subspaces import fit_subspaces

#: The most columns of one block, and of all blocks unless there are too many for two each.
_BLOCK_WIDTH, _WIDTH = 48, 400
#: Examples for each training row, and the fewest and most: for the student, and for the planner.
_TAUGHT, _PLANNED = (20, 2000, 60_000), (4, 1500, 12_000)
#: The most cells in the planner's examples.
_MAX_CELLS = 10**7
#: A detour chooses among this many groups, or among those of the graph if they are more.
_MAX_OFFERED = 24
#: The forests and the stages off the path read this many groups. More would thin out the trees.
_FOREST_GROUPS = 6
#: From this many rows on, two sets off the path get a stage. Small fits stay quick without them.
_OFF_PATH_ROWS = 1000
#: Up to this many fixed models, every set of them gets a stage.
_FEW_MODELS = 4
#: A selective log adds this many of its commonest sets of groups to those of the graph.
_N_PATTERNS = 3
#: A set that is unknown for over this share of the rows can't speak for its subsets.
_NO_OVERLAP = 0.05
#: The teacher's share in the student's targets. The rest is y.
_TEACHER_WEIGHT = 0.7
_COLUMN_DAMPING, _SOFTNESS = 0.3, 0.02


class DetourTrainer:
    """Fits the detour of each graph. No price enters, and graphs share all that they can."""

    def __init__(self, learner: StageLearner) -> None:
        self.learner, self.table, self.data = learner, learner.table, learner.data
        self.n_groups = len(self.data.trained)
        self.requires = self._members(map(tuple, self.data.terms.requires))
        self._students: dict[Any, Student] = {}
        self._forests: dict[Any, tuple[SubspaceForests, list[Floats]]] = {}

    def __call__(self, graph: Graph, tried: Iterable[Node], traffic: Ints) -> Detour | None:
        """``tried`` holds the sets of groups that the search found worth a look.

        ``traffic`` tells for each group how many of the training rows' steps read it.
        """
        table, is_routing = self.table, self.data.task.must_buy
        if self.data.trained.sum() < 2 or not table.weights[()].any():
            return None
        tried, tops = sorted(tried), self._tops(graph)
        (readers, columns, owner), ranked = self.columns, self._offered(graph, tried)
        if is_routing:
            nodes = self._panels(graph, tried)
        else:
            nodes = self._anchors(graph, [*tops, *self._off_path(ranked, traffic)])
        anchors, scopes = self._members(nodes), self._scopes(tops, nodes)
        weights = np.array([self._weight(top) for top in tops])
        votes: list[Floats] = []

        def known(rows: Ints, has: Bools) -> Known:
            return Known(
                has,
                columns[rows],
                lambda anchor, places: table.views[nodes[anchor]].output[rows[places]],
                lambda forest, places: votes[forest][rows[places]],
                self.fold[rows],
            )

        size = min(self._size(*_PLANNED), _MAX_CELLS // N_TRIED // (len(owner) + 50))
        rng = np.random.default_rng(self.learner.seed)
        examples = _draw(size, scopes, weights, anchors, rng)
        answer: Committee | CorrectedAnchors = Committee(anchors)
        if not is_routing:
            n_classes = None if table.task.classes is None else table.task.n_outputs
            y = table.y if n_classes else table.task.as_numbers(table.y)[:, 0]
            lessons = Lessons(columns, owner, y, n_classes, self.fold, scopes, weights)
            student = self._student(lessons, [_first_within(nodes, top) for top in tops])
            forests, votes = self._subspaces(lessons, ranked)
            evidence = min(weights.max(axis=0).sum() / size, 1.0)
            seen = known(examples.row, examples.has)
            answer = correct_anchors(anchors, student, forests, seen, y[examples.row], evidence)
        inputs = self._planner_inputs(sorted(ranked))
        return Detour(
            anchors,
            [self.learner.stages[node] for node in nodes],
            readers,
            owner,
            answer,
            fit_planner(examples, inputs, answer, known, table, scopes, rng),
            scopes,
            self.requires,
            self._guards(graph, inputs.groups),
            _SOFTNESS,
        )

    def _planner_inputs(self, groups: list[int]) -> PlannerInputs:
        table, (_, _, owner) = self.table, self.columns
        loss = table.task.uncertainty(table.views[()].output).loss
        typical_loss = max(float(np.average(loss, weights=table.weights[()])), 1e-6)
        read = np.flatnonzero(np.isin(owner, [-1, *groups]))
        places = np.where(owner[read] < 0, -1, np.searchsorted(groups, owner[read]))
        return PlannerInputs(groups, read, places, typical_loss, _COLUMN_DAMPING)

    def _members(self, nodes: Iterable[Node]) -> Bools:
        return np.array([np.isin(np.arange(self.n_groups), node) for node in nodes])

    def _size(self, per_row: int, least: int, most: int) -> int:
        return int(np.clip(per_row * len(self.table.y), least, most))

    def _weight(self, node: Node) -> Floats:
        learner = self.learner
        return learner.weight(node)[learner.sample] * learner.factors * (self.table.weights[()] > 0)

    def _is_fitted(self, node: Node) -> bool:
        return node in self.learner.stages and bool(self.table.weights[node].any())

    def _tops(self, graph: Graph) -> list[Node]:
        """Return the sets whose rows are learned from: all groups, or what a log has often."""
        everything = tuple(np.flatnonzero(self.data.trained).tolist())
        if not self.data.log:
            return [everything]
        patterns = Counter(tuple(row.nonzero()[0].tolist()) for row in self.data.bought[:, 1:])
        common = [node for node, count in patterns.most_common() if count >= FEW_ROWS]
        common = [node for node in common if node not in graph.nodes][:_N_PATTERNS]
        common += [everything] * (patterns[everything] >= FEW_ROWS)
        return [node for node in sorted({*graph.nodes, *common}) if self._weight(node).any()]

    def _off_path(self, ranked: list[int], traffic: Ints) -> list[Node]:
        """Return two sets that lack the busiest group, so that few nodes lie within them.

        At one, hard rows end if that group is down. The other is the half that is read least.
        """
        if self.data.log or len(self.table.y) < _OFF_PATH_ROWS or not traffic.any():
            return []
        read = sorted(ranked, key=lambda group: -traffic[group])[:_FOREST_GROUPS]
        *others, busiest = sorted(read, key=lambda group: (traffic[group], group))
        bypass = [group for group in others if not self.requires[group, busiest]]
        return [tuple(sorted(groups)) for groups in (bypass, others[: (len(others) + 1) // 2])]

    def _anchors(self, graph: Graph, tops: list[Node]) -> list[Node]:
        """Return the graph's nodes, and the larger sets whose stages do better, the best first."""
        self.learner.fit_stages(tops)
        nodes = self._ranked(graph.nodes)
        for top in sorted(set(tops) - set(nodes), key=lambda node: (len(node), node)):
            if self._is_fitted(top):
                gains = self.table.gains(_first_within(nodes, top), top)
                nodes = self._ranked([*nodes, top]) if gains.weight @ gains.learned > 0 else nodes
        return nodes

    def _panels(self, graph: Graph, tried: list[Node]) -> list[Node]:
        """Stages of fixed models are quick to fit, and the search has fitted many."""
        models = np.flatnonzero(self.data.trained).tolist()
        sizes = range(1, len(models) + 1) if len(models) <= _FEW_MODELS else [1]
        sets = {*tried, *(node for size in sizes for node in combinations(models, size))}
        # Few rows with several models' answers would give a worse stage than many with one's.
        nodes = sorted(n for n in sets if len(n) == 1 or self._weight(n).sum() >= FEW_ROWS)
        self.learner.fit_stages(nodes)
        return self._ranked({*graph.nodes, *nodes})

    def _ranked(self, nodes: Iterable[Node]) -> list[Node]:
        """Sort by held-out loss. Size goes first where losses are of other rows or models."""
        by_size = bool(self.data.log) or self.data.task.must_buy

        def rank(node: Node) -> tuple[int, float, Node]:
            table = self.table
            loss = table.task.log_loss(table.y, table.views[node].output)
            return -len(node) * by_size, float(np.average(loss, weights=table.weights[node])), node

        return sorted(filter(self._is_fitted, nodes), key=rank)

    def _scopes(self, tops: list[Node], nodes: list[Node]) -> Scopes:
        """If a log has a set only after some results, its rows can't show what to do without."""
        no_overlap, weight = self.table.no_overlap, self.table.weights[()]
        least = [
            _first_within([node for node in nodes if node != top], top)
            if top and no_overlap and np.average(no_overlap(top), weights=weight) > _NO_OVERLAP
            else ()
            for top in tops
        ]
        return Scopes(self._members(least), self._members(tops))

    def _offered(self, graph: Graph, tried: list[Node]) -> list[int]:
        """Return the graph's groups, then those that the search tried most, and prerequisites."""
        used, trained = np.asarray(graph.members.any(axis=0)), self.data.trained
        count = np.bincount([group for node in tried for group in node], minlength=self.n_groups)
        offered, order = used.copy(), np.lexsort([-count, ~used, ~trained])
        offered[order[:_MAX_OFFERED]] = True
        return order[((offered | (offered @ self.requires)) & trained)[order]].tolist()

    def _guards(self, graph: Graph, groups: list[int]) -> dict[int, list[tuple[Node, Any]]]:
        guards = {}
        for group in groups if (log := self.data.log) else ():
            pairs = zip(graph.nodes, graph.edges, strict=True)
            sources = [node for node, edges in pairs if group in edges or not node][::-1]
            own = [(node, log.guard(node, tuple(sorted((*node, group))))) for node in sources]
            if any(guard for _, guard in own):
                guards[group] = own
        return guards

    @cached_property
    def fold(self) -> Ints:
        """Follow the stages' folds, which keep copies and groups of rows together."""
        fold = np.zeros(len(self.table.y), dtype=np.intp)
        for k, (_, test) in enumerate(self.table.folds):
            fold[test] = k
        return (fold if len(self.table.folds) >= N_FOLDS else self.table.duplicates) % N_FOLDS

    @cached_property
    def columns(self) -> tuple[dict[int, Any], Floats, Ints]:
        """Return the readers, all their columns for the table's rows, and each column's group."""
        learner, table = self.learner, self.table
        readers: dict[int, Any] = {}
        blocks: list[Floats] = [np.empty((len(table.y), 0))]
        if table.task.must_buy:
            readers[-1] = ViewReader(learner.stages[()])
            blocks.append(table.views[()].columns)
        else:
            width = int(np.clip(_WIDTH // (self.n_groups + 1), 2, _BLOCK_WIDTH))
            target = table.task.as_numbers(table.y)
            for block, (encoder, encoded) in enumerate(learner.blocks):
                has, encoded = self.data.bought[learner.sample, block], encoded[learner.sample]
                if encoder and has.any():
                    reader = BlockReader.fit(
                        encoder, encoded[has], target[has], width, learner.seed
                    )
                    readers[block - 1] = reader
                    blocks.append(reader.of_encoded(encoded))
        return readers, np.hstack(blocks, dtype=np.float32), owners(list(readers), blocks[1:])

    def _student(self, lessons: Lessons, teachers: list[Node]) -> Student:
        scopes = lessons.scopes
        if (
            key := (*teachers, scopes.least.tobytes(), scopes.most.tobytes())
        ) not in self._students:
            outputs = [self.table.views[teacher].output for teacher in teachers]
            if lessons.n_classes is None:
                truth, taught = lessons.y[:, None], np.array(outputs)[:, :, :1]
            else:
                truth = np.eye(lessons.n_classes)[lessons.y]
                taught = np.array(list(map(softmax, outputs)))
            targets = (truth + _TEACHER_WEIGHT * (taught - truth)).astype(np.float32)
            rng = np.random.default_rng(self.learner.seed)
            examples = _draw(self._size(*_TAUGHT), scopes, lessons.weights, scopes.least, rng)
            self._students[key] = fit_student(lessons, examples, targets, rng)
        return self._students[key]

    def _subspaces(
        self, lessons: Lessons, ranked: list[int]
    ) -> tuple[SubspaceForests, list[Floats]]:
        scopes, groups = lessons.scopes, sorted(ranked[:_FOREST_GROUPS])
        if (key := (*groups, scopes.least.tobytes(), scopes.most.tobytes())) not in self._forests:
            rng = np.random.default_rng(self.learner.seed)
            self._forests[key] = fit_subspaces(lessons, groups, rng)
        return self._forests[key]


def _first_within(nodes: list[Node], top: Node) -> Node:
    return next(node for node in nodes if set(node) <= set(top))


def _draw(
    size: int, scopes: Scopes, weights: Floats, bases: Bools, rng: np.random.Generator
) -> Examples:
    """Draw rows by their weight in each scope, and hide any share of the scope's groups.

    Half of them keep one of the sets ``bases``, since rows leave the path from there.
    """
    mass = weights * (1e-9 + (scopes.most & ~scopes.least).sum(axis=1, keepdims=True))
    scope, row = np.divmod(rng.choice(mass.size, size, p=mass.ravel() / mass.sum()), mass.shape[1])
    has = rng.random((size, bases.shape[1]), np.float32) < rng.random((size, 1))
    has |= bases[rng.integers(len(bases), size=size)] & (rng.random((size, 1)) < 0.5)
    return Examples(row, scope, has & scopes.most[scope] | scopes.least[scope])
