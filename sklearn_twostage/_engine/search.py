"""Choose the few sets of groups that deserve a stage, without trying all of them.

A scout, which is a quick learner, first finds a chain by adding the best buy at each step. Where
some rows would rather buy something else, it follows them for a few steps. All the sets tried make
a larger graph, and a path of that graph joins the chain if it clearly lowers the held-out risk.
Where one branch pays, the scout looks for more. It is a weaker learner than the real stages, so it
drops only the steps that would not pay even at a discount, and leaves the rest to their routers.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import islice, pairwise
from typing import Protocol, TypeAlias

import numpy as np

from .._learners.view import View
from .._typing import Bools, Floats, Ints
from .graph import Graph, Node
from .held_out import Gains, HeldOut, z_score
from .induction import Outlook, induct, paths_taken
from .prices import Prices

#: Groups to buy one after another, because only the last one shows a gain or may be bought.
Move: TypeAlias = tuple[int, ...]
#: Some rows, their regressors and weights, and the inverse Gram matrix of the other rows.
_Third: TypeAlias = tuple[Ints, Floats, Floats, Floats]

#: Groups that the scout really tries at a node, at a time.
_N_CANDIDATES = 4
#: The sets of this many groups are hardly more than a chain's search tries anyway.
_FEW_GROUPS = 4
#: Side chains, their length, and the standard errors by which their rows must prefer them.
_N_FORKS, _MAX_SIDE_CHAIN, _FORK_EVIDENCE = 2, 3, 2.0
_MAX_FORK_SHARE = 0.9
#: The chain grows while the surprise falls by this many standard errors, up to this many groups.
_CHAIN_EVIDENCE, _MAX_CHAIN = 0.3, 25
#: A group that has lowered it by this many at any step is no noise, and the scout may only be too
#: weak to use it beside others. It joins the chain unless it does harm by the second number.
_KNOWN_TO_TELL, _HARM = 2.0, 1.0
#: A branch must lower the risk by this many standard errors, and by this share for each stage.
_BRANCH_EVIDENCE, _BRANCH_SHARE = 2.0, 0.01
#: Paths that are tried as branches at a time, and the stages beyond which no more are sought.
_N_PATHS, _ENOUGH_STAGES = 8, 40
#: A stage is dropped if, even at this share of the prices, it lowers the risk by under this share.
_DISCOUNT, _IDLE_SHARE = 0.5, 0.001
#: The quick router's columns, and its ridge penalty on them and on the basis of the doubt.
_ROUTER_COLUMNS, _COLUMN_PENALTY, _BASIS_PENALTY = 20, 100.0, 0.3


class Scouting(Protocol):
    def view(self, node: Node) -> tuple[View, Floats]:
        """Return a quick stage's held-out view, and each row's weight at the node."""

    def promise(self, node: Node) -> tuple[Floats, Floats]:
        """Guess, in any unit, what each group and each pair of groups would add to a node."""


class Search:
    """``table`` starts empty and collects the scout's views, which serve any prices.

    ``requires`` lists for each group all that must be bought before it, in a valid order.
    """

    def __init__(
        self,
        table: HeldOut,
        scout: Scouting,
        requires: Sequence[Sequence[int]],
        log: Callable[[str], None],
    ) -> None:
        self.table, self.scout, self.requires, self.log = table, scout, requires, log
        self._ridges: dict[tuple[Node, bytes], list[_Third]] = {}

    def graph(self, prices: Prices) -> Graph:
        """Return the graph to fit at these prices."""
        self.prices, self.tried = prices, set[Node]()
        self._try(())
        chain = self._chain((), self.table.weights[()] > 0, _MAX_CHAIN, _KNOWN_TO_TELL)
        for node, rows in self._forks(chain):
            self._chain(node, rows, _MAX_SIDE_CHAIN)
        # A greedy order is at its worst under a cap, where an early buy can bar a better one.
        if len(self.requires) <= _FEW_GROUPS or prices.cap < np.inf:
            self._widen()
        nodes = set(chain)
        while len(nodes) < _ENOUGH_STAGES and (added := self._with_branches(nodes) - nodes):
            nodes |= added
            self._look_around(nodes, added)
        # Some branches only save money, and so look idle at a discount.
        needed = self._without_idle(nodes)
        self.prices = prices.times(_DISCOUNT)
        graph = self._graph(needed | self._without_idle(nodes))
        self.log(f"tried {len(self.tried)} sets of groups, and kept {len(graph.nodes)}")
        return graph

    def _try(self, node: Node) -> None:
        self.tried.add(node)
        if node not in self.table.views:
            self.table.views[node], self.table.weights[node] = self.scout.view(node)

    def _price(self, node: Node, move: Move) -> float:
        """Return the mean price of a move, or infinity if no row can afford it."""
        before, after = (np.isin(range(len(self.requires)), seen) for seen in (node, node + move))
        if not self.prices.affordable(after).any():
            return np.inf
        added = self.table.task.in_units(self.prices.spend(after) - self.prices.spend(before))
        # Among free groups the best comes first.
        return (
            float(added.mean()) + 1e-9
            if (added[:, None] < self.table.task.ceiling).any()
            else np.inf
        )

    def _expand(self, node: Node, *, untried: bool = False) -> list[Move]:
        """Try the most promising moves from a node, or of those still untried, and return them."""

        def move(*groups: int) -> Move:
            needed = (g for group in groups for g in (*self.requires[group], group))
            return tuple(g for g in dict.fromkeys(needed) if g not in node)

        def best(promise: dict[Move, float], count: int) -> list[Move]:
            prices = {move: self._price(node, move) for move in promise}
            possible = [
                move
                for move in promise
                if prices[move] < np.inf and not (untried and _steps(node, move)[-1] in self.tried)
            ]
            return sorted(possible, key=lambda move: -promise[move] / prices[move])[:count]

        rest = [group for group in range(len(self.requires)) if group not in node]
        if not rest or not self.table.weights[node].any():
            return []
        alone, together = self.scout.promise(node)
        pairs = {move(a, b): together[a, b] for a in rest for b in rest if a < b and together[a, b]}
        moves = best({move(group): alone[group] for group in rest}, _N_CANDIDATES) + best(pairs, 2)
        for own in moves:
            for step in _steps(node, own):
                self._try(step)
        return moves

    def _chain(self, start: Node, rows: Bools, length: int, telling: float = np.inf) -> list[Node]:
        """Keep adding the move that lowers these rows' surprise most for its price."""
        chain, known = [start], set[int]()
        while len(chain) <= length:
            node, worth = chain[-1], {}
            for move in self._expand(node):
                gains = self.table.gains(node, _steps(node, move)[-1])
                weight = gains.weight * rows
                evidence = z_score(gains.learned, weight, self.table.draws)
                known.update(move if evidence >= telling and len(move) == 1 else ())
                if evidence >= (-_HARM if known.issuperset(move) else _CHAIN_EVIDENCE):
                    fall = weight @ gains.learned / (weight.sum() or 1)
                    worth[move] = fall / self._price(node, move) if fall > 0 else evidence
            if not worth:
                break
            chain += _steps(node, max(worth, key=worth.__getitem__))
        return chain

    def _widen(self) -> None:
        """Look on from the smallest sets that were tried. With few groups, that tries them all."""
        done: set[Node] = set()
        while (waiting := self.tried - done) and len(done) < 2**_FEW_GROUPS:
            node = min(waiting, key=lambda node: (len(node), node))
            done.add(node)
            self._expand(node)

    def _forks(self, chain: list[Node]) -> list[tuple[Node, Bools]]:
        """Return the nodes beside the chain that some rows clearly prefer, with those rows."""
        graph, forks = self._graph(self.tried), []
        for node, main in pairwise(chain):
            edges = graph.edges[graph.nodes.index(node)]
            sides = [graph.nodes[k] for k in edges.values()]
            # A price beyond the cap is infinite. Twice the unit of loss is as good as that.
            prices = np.minimum(self.table.task.in_units(self.prices.ahead(node, list(edges))), 2)
            for side, cheaper in zip(sides, prices[:, sides.index(main)] - prices.T, strict=True):
                lead = self.table.gains(main, side)
                lead = lead._replace(observed=lead.observed + cheaper, target=lead.target + cheaper)
                rows = self._predict(node, [lead])[:, 0] > 0
                # If nearly all rows prefer it, it is merely cheaper, which the chain has weighed.
                if (
                    rows.mean() < _MAX_FORK_SHARE
                    and z_score(lead.observed, lead.weight * rows, self.table.draws)
                    >= _FORK_EVIDENCE
                ):
                    forks.append((lead.weight * rows @ lead.target, side, rows))
        return [fork[1:] for fork in sorted(forks, key=lambda fork: -fork[0])[:_N_FORKS]]

    def _look_around(self, nodes: set[Node], added: set[Node]) -> None:
        """Try more groups beside new branches, and follow the rows that take them."""
        graph, outlooks = self._outlooks(nodes)
        steps = paths_taken(outlooks, np.arange(len(self.table.y)))
        for k, (node, edges) in enumerate(zip(graph.nodes, graph.edges, strict=True)):
            if len(edges) > 1 and any(graph.nodes[child] in added for child in edges.values()):
                self._expand(node, untried=True)
            if node in added and not edges:
                self._chain(node, np.asarray((steps == k).any(axis=0)), _MAX_SIDE_CHAIN)

    def _graph(self, nodes: Iterable[Node]) -> Graph:
        """Return the graph of those nodes that a row can reach."""
        graph, reached = Graph(nodes, len(self.requires)), {0}
        for k, edges in enumerate(graph.edges):
            reached.update(edges.values() if k in reached else ())
        return Graph([graph.nodes[k] for k in reached], graph.n_groups)

    def _outlooks(self, nodes: Iterable[Node]) -> tuple[Graph, list[Outlook]]:
        graph = self._graph(nodes)
        return graph, induct(graph, self.table, self.prices, self._predict)

    def _saving(self, nodes: Iterable[Node]) -> Floats:
        return self._outlooks(nodes)[1][0].target

    def _paths(self, nodes: Iterable[Node]) -> Counter[tuple[Node, ...]]:
        """Count the rows that take each path."""
        graph, outlooks = self._outlooks(nodes)
        steps = paths_taken(outlooks, np.flatnonzero(self.table.weights[()]))
        paths, counts = np.unique(steps, axis=1, return_counts=True)
        named = (tuple(graph.nodes[k] for k in path if k >= 0) for path in paths.T)
        return Counter(dict(zip(named, counts.tolist(), strict=True)))

    def _share(self, saving: Floats, base: Floats) -> float:
        """Return by what share the risk falls from ``base`` to ``saving``."""
        weight = self.table.weights[()]
        risk = float(weight @ (self.table.loss(()) - base))
        return float(weight @ (saving - base)) / max(risk, 1e-12)

    def _with_branches(self, nodes: set[Node]) -> set[Node]:
        """Add those of the commonest paths through all sets tried that clearly pay."""
        common = (path for path, _ in self._paths(self.tried).most_common() if set(path) - nodes)
        paths = list(islice(common, _N_PATHS))
        while True:
            base, worth = self._saving(nodes), {}
            for path in paths:
                if added := set(path) - nodes:
                    saving = self._saving(nodes | added)
                    evidence = z_score(saving - base, self.table.weights[()], self.table.draws)
                    if evidence >= _BRANCH_EVIDENCE:
                        worth[path] = self._share(saving, base) - _BRANCH_SHARE * len(added)
            if max(worth.values(), default=0) <= 0:
                return nodes
            nodes = nodes | set(max(worth, key=worth.__getitem__))

    def _without_idle(self, nodes: set[Node]) -> set[Node]:
        base = self._saving(nodes)
        for node in self._graph(nodes).nodes[:0:-1]:
            saving = self._saving(nodes - {node})
            if -self._share(saving, base) < _IDLE_SHARE:
                base = saving
                nodes = nodes - {node}
        return nodes

    def _predict(self, node: Node, edges: list[Gains]) -> Floats:
        """Regress the gains by a ridge, and predict each third of the rows from the others.

        Leaving out one row at a time would be cheaper. But where gain and price tie, exactly the
        rows that gain most would then stop.
        """
        predicted = np.zeros((len(self.table.y), len(edges)))
        for k, edge in enumerate(edges):
            if edge.weight.any():
                thirds = self._thirds(node, edge.weight)
                moments = [
                    design.T @ (weight * edge.target[rows]) for rows, design, weight, _ in thirds
                ]
                for (rows, design, _, inverse), own in zip(thirds, moments, strict=True):
                    predicted[rows, k] = design @ (inverse @ (sum(moments) - own))
        return predicted

    def _thirds(self, node: Node, weight: Floats) -> list[_Third]:
        if (key := (node, weight.tobytes())) not in self._ridges:
            view, weight = self.table.views[node], weight / weight[weight > 0].mean()
            doubt = self.table.task.doubt(view.output)
            scale = np.sqrt(doubt.loss / np.maximum(doubt.loss.mean(), 1e-12))[:, None]
            local = scale * np.hstack([view.columns[:, -_ROUTER_COLUMNS:], doubt.belief])
            design = np.hstack([doubt.basis, local])
            sizes = doubt.basis.shape[1], local.shape[1]
            penalty = np.diag(np.repeat([_BASIS_PENALTY, _COLUMN_PENALTY], sizes))
            parts = [np.flatnonzero(self.table.draws % 3 == k) for k in range(3)]
            grams = [(design[rows].T * weight[rows]) @ design[rows] for rows in parts]
            self._ridges[key] = [
                (rows, design[rows], weight[rows], np.linalg.inv(sum(grams) - own + penalty))
                for rows, own in zip(parts, grams, strict=True)
            ]
        return self._ridges[key]


def _steps(node: Node, move: Move) -> list[Node]:
    return [tuple(sorted(node + move[: k + 1])) for k in range(len(move))]
