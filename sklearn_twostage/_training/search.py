"""Choose the few sets of groups that deserve a stage, without trying all of them.

A scout, which is a quick learner, first finds a chain by adding the best buy at each step. Where
some rows would rather buy something else, it follows them for a few steps. All the sets tried make
a larger graph, and a path of that graph joins the chain if it clearly lowers the held-out risk.
Where one branch pays, the scout looks for more. It is a weaker learner than the real stages, so it
drops only the steps that would not pay even at a discount, and leaves the rest to their routers.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cache, partial
from itertools import islice, pairwise
from typing import Protocol, TypeAlias

import numpy as np

from .._policy.graph import Graph, Node
from .._policy.prices import Prices
from .._stages.view import View
from .._typing import Bools, Floats, Ints
from .induction import Memory, Outlook, induct, paths_taken
from .node_table import NodeTable, z_score
from .quick_router import ROUTER_COLUMNS, QuickRouter

#: Groups to buy one after another, because only the last one shows a gain or may be bought.
Move: TypeAlias = tuple[int, ...]

#: Groups that the scout really tries at a node, at a time.
_N_CANDIDATES = 4
#: The sets of this many groups are hardly more than a chain's search tries anyway.
_FEW_GROUPS = 4
#: Side chains, their length, and the standard errors by which their rows must prefer them.
_N_FORKS, _MAX_SIDE_CHAIN, _FORK_EVIDENCE = 2, 3, 2.0
_MAX_FORK_SHARE = 0.9
#: The chain grows while the log loss falls by this many standard errors, up to this many groups.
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
#: The outlooks that are remembered hold at most about this many rows times outputs.
_MEMORY_CELLS = 3 * 10**6


class Scouting(Protocol):
    def view(self, node: Node) -> tuple[View, Floats]:
        """Return a quick stage's held-out view, and each row's weight at the node."""

    def promise(self, node: Node) -> tuple[Floats, Floats]:
        """Guess, in any unit, what each group and each pair of groups would add to a node."""


class Search:
    """``table`` starts empty and collects the scout's views, which serve any prices.

    ``requires`` lists for each group all that must be bought before it, in a valid order.
    """

    #: What the rows have bought already.
    root: Node = ()
    n_candidates = _N_CANDIDATES

    def __init__(
        self,
        table: NodeTable,
        scout: Scouting,
        requires: Sequence[Sequence[int]],
        progress: Callable[[str], None],
    ) -> None:
        self.table, self.scout, self.requires, self.progress = table, scout, requires, progress
        self._predict = QuickRouter(table)
        self._promise = cache(lambda node: self.scout.promise(node))
        self._memory: tuple[Prices | None, Memory] = None, {}

    def graph(self, prices: Prices) -> Graph:
        """Return the graph to fit at these prices."""
        self._begin(prices, ())
        graph = Graph(self._nodes(), len(self.requires))
        self.progress(f"tried {len(self.tried)} sets of groups, and kept {len(graph.nodes)}")
        return graph

    def _begin(self, prices: Prices, root: Node) -> None:
        self.prices, self.root, self.tried = prices, root, set[Node]()
        self._try(())
        self._try(root)

    def _main_chain(self, length: int = _MAX_CHAIN) -> list[Node]:
        return self._chain(self.root, self.table.weights[self.root] > 0, length, _KNOWN_TO_TELL)

    def _nodes(self) -> set[Node]:
        """Return the chain from the root, and the branches that pay."""
        chain = self._main_chain()
        for node, rows in self._forks(chain):
            self._chain(node, rows, _MAX_SIDE_CHAIN)
        # A greedy order is at its worst under a cap, where an early buy can bar a better one.
        if len(self.requires) <= _FEW_GROUPS or self.prices.cap < np.inf:
            self._widen()
        nodes = set(chain)
        while len(nodes) < _ENOUGH_STAGES and (added := self._with_branches(nodes) - nodes):
            nodes |= added
            self._look_around(nodes, added)
        # Some branches only save money, and so look idle at a discount.
        needed, prices = self._without_idle(nodes), self.prices
        self.prices = prices.times(_DISCOUNT)
        needed |= self._without_idle(nodes)
        self.prices = prices
        needed = self._reached(needed)
        if self.table.decides_in_a_tail:  # the scout is seldom sure enough there to show a saving
            telling = self._while_telling(chain)
            if not any(set(telling[-1]) <= set(node) for node in needed):
                return self._reached(needed.union(telling))
        return needed

    def _while_telling(self, chain: list[Node]) -> list[Node]:
        """Return a chain up to its last step that clearly lowers the log loss."""
        for length in range(len(chain), 1, -1):
            gains = self.table.gains(*chain[length - 2 : length])
            if z_score(gains.learned, gains.weight, self.table.duplicates) >= _KNOWN_TO_TELL:
                return chain[:length]
        return chain[:1]

    def saving(self, nodes: Collection[Node]) -> Floats:
        """Return what the graph of these nodes saves each row, at the last search's prices."""
        for node in nodes:
            self._try(node)
        return self._saving(nodes)

    def _try(self, node: Node) -> None:
        self.tried.add(node)
        if node not in self.table.views:
            view, self.table.weights[node] = self.scout.view(node)
            self.table.views[node] = View(view.output, view.columns[:, -ROUTER_COLUMNS:].copy())

    def _move(self, node: Node, *groups: int) -> Move:
        needed = (g for group in groups for g in (*self.requires[group], group))
        return tuple(g for g in dict.fromkeys(needed) if g not in node)

    def _mask(self, groups: Sequence[int]) -> Bools:
        mask = np.zeros(len(self.requires), dtype=bool)
        mask[list(groups)] = True
        return mask

    def _added_prices(self, node: Node, move: Move) -> Floats:
        before, after = (self.prices.spend(self._mask(seen)) for seen in (node, node + move))
        return self.table.task.in_units(after - before)

    def _price(self, node: Node, move: Move) -> float:
        """Return the mean price of a move, or infinity if no row can afford it."""
        if self.prices.cap < np.inf and not self.prices.affordable(self._mask(node + move)).any():
            return np.inf
        added = self._added_prices(node, move)
        # Among free groups the best comes first.
        return (
            float(added.mean()) + 1e-12
            if (added[:, None] < self.table.task.ceiling).any()
            else np.inf
        )

    def _expand(self, node: Node, *, untried: bool = False) -> list[Move]:
        """Try the most promising moves from a node, or of those still untried, and return them."""

        move = partial(self._move, node)

        def best(promise: dict[Move, float], count: int) -> list[Move]:
            prices = {move: self._price(node, move) for move in promise}
            possible = [
                move
                for move in promise
                if prices[move] < np.inf
                and not (untried and steps_of(node, move)[-1] in self.tried)
            ]
            return sorted(possible, key=lambda move: -promise[move] / prices[move])[:count]

        rest = [group for group in range(len(self.requires)) if group not in node]
        if not rest or not self.table.weights[node].any():
            return []
        alone, together = self._promise(node)
        pairs = {move(a, b): together[a, b] for a in rest for b in rest if a < b and together[a, b]}
        moves = best({move(group): alone[group] for group in rest}, self.n_candidates)
        moves += best(pairs, self.n_candidates // 2)
        for own in moves:
            for step in steps_of(node, own):
                self._try(step)
        return moves

    def _chain(self, start: Node, rows: Bools, length: int, telling: float = np.inf) -> list[Node]:
        """Keep adding the move that lowers these rows' log loss most for its price."""
        chain, known = [start], set[int]()
        while len(chain) <= length:
            node, worth = chain[-1], {}
            for move in self._expand(node):
                gains = self.table.gains(node, steps_of(node, move)[-1])
                weight = gains.weight * rows
                evidence = z_score(gains.learned, weight, self.table.duplicates)
                known.update(move if evidence >= telling and len(move) == 1 else ())
                if evidence >= (-_HARM if known.issuperset(move) else _CHAIN_EVIDENCE):
                    fall = weight @ gains.learned / (weight.sum() or 1)
                    worth[move] = fall / self._price(node, move) if fall > 0 else evidence
            if not worth:
                break
            chain += steps_of(node, max(worth, key=worth.__getitem__))
        return chain

    def _widen(self) -> None:
        """Look on from the smallest sets that were tried. With few groups, that tries them all."""
        done = set[Node]([()]) - {self.root}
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
                    and z_score(lead.observed, lead.weight * rows, self.table.duplicates)
                    >= _FORK_EVIDENCE
                ):
                    forks.append((lead.weight * rows @ lead.target, side, rows))
        return [fork[1:] for fork in sorted(forks, key=lambda fork: -fork[0])[:_N_FORKS]]

    def _look_around(self, nodes: set[Node], added: set[Node]) -> None:
        """Try more groups beside new branches, and follow the rows that take them."""
        graph, steps = self._walk(nodes)
        for k, (node, edges) in enumerate(zip(graph.nodes, graph.edges, strict=True)):
            if len(edges) > 1 and any(graph.nodes[child] in added for child in edges.values()):
                self._expand(node, untried=True)
            if node in added and not edges:
                self._chain(node, np.asarray((steps == k).any(axis=0)), _MAX_SIDE_CHAIN)

    def _reached(self, nodes: Iterable[Node]) -> set[Node]:
        """Return those nodes that a row can reach."""
        graph, reached = Graph(nodes, len(self.requires)), {self.root}
        for node, edges in zip(graph.nodes, graph.edges, strict=True):
            reached.update(graph.nodes[k] for k in (edges.values() if node in reached else ()))
        return reached

    def _graph(self, nodes: Iterable[Node]) -> Graph:
        return Graph(self._reached(nodes), len(self.requires))

    def _outlooks(self, nodes: Iterable[Node]) -> tuple[Graph, list[Outlook]]:
        graph, (prices, memory) = self._graph(nodes), self._memory
        if (
            prices is not self.prices
            or len(memory) * self.table.views[()].output.size > _MEMORY_CELLS
        ):
            self._memory = self.prices, {}
        return graph, induct(graph, self.table, self.prices, self._predict, self._memory[1])

    def _saving(self, nodes: Iterable[Node]) -> Floats:
        graph, outlooks = self._outlooks(nodes)
        return outlooks[graph.nodes.index(self.root)].target

    def _walk(self, nodes: Iterable[Node]) -> tuple[Graph, Ints]:
        """Return the graph, and the node that each row is at after each step."""
        graph, outlooks = self._outlooks(nodes)
        rows = np.arange(len(self.table.y))
        return graph, paths_taken(outlooks, rows, graph.nodes.index(self.root))

    def _paths(self, nodes: Iterable[Node]) -> Counter[tuple[Node, ...]]:
        """Count the rows that take each path."""
        graph, steps = self._walk(nodes)
        steps = steps[:, self.table.weights[self.root] > 0]
        paths, counts = np.unique(steps, axis=1, return_counts=True)
        named = (tuple(graph.nodes[k] for k in path if k >= 0) for path in paths.T)
        return Counter(dict(zip(named, counts.tolist(), strict=True)))

    def _share(self, saving: Floats, base: Floats) -> float:
        """Return by what share the risk falls from ``base`` to ``saving``."""
        weight = self.table.weights[self.root]
        risk = float(weight @ (self.table.loss(self.root) - base))
        return float(weight @ (saving - base)) / max(risk, 1e-12)

    def _evidence(self, saving: Floats, base: Floats) -> float:
        return z_score(saving - base, self.table.weights[self.root], self.table.duplicates)

    def _with_branches(self, nodes: set[Node]) -> set[Node]:
        """Add those of the commonest paths through all sets tried that clearly pay."""
        common = (path for path, _ in self._paths(self.tried).most_common() if set(path) - nodes)
        paths = list(islice(common, _N_PATHS))
        while True:
            base, worth = self._saving(nodes), {}
            for path in paths:
                if added := set(path) - nodes:
                    saving = self._saving(nodes | added)
                    if self._evidence(saving, base) >= _BRANCH_EVIDENCE:
                        worth[path] = self._share(saving, base) - _BRANCH_SHARE * len(added)
            if max(worth.values(), default=0) <= 0:
                return nodes
            nodes = nodes | set(max(worth, key=worth.__getitem__))

    def _without_idle(self, nodes: set[Node], least_share: float = _IDLE_SHARE) -> set[Node]:
        base = self._saving(nodes)
        for node in sorted(self._reached(nodes) - {self.root}, key=lambda n: (len(n), n))[::-1]:
            saving = self._saving(nodes - {node})
            if -self._share(saving, base) < least_share:
                base = saving
                nodes = nodes - {node}
        return nodes


def steps_of(node: Node, move: Move) -> list[Node]:
    return [tuple(sorted(node + move[: k + 1])) for k in range(len(move))]
