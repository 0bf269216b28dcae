"""Find a switch: a result that says which other groups matter, as a symptom names the organ.

A chain that serves all rows buys such a group late, since it tells little alone, and buys the
groups of every branch. But then some of its steps help only the rows on one side of the switch, and
others only the rest. So the rows are split there, each part gets a search of its own that starts
from the switch, and all parts together are judged against the chain.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from .._policy.graph import Node
from .._policy.prices import Prices
from .._typing import Bools, Floats, Ints
from .node_table import NodeTable
from .search import Move, Scouting, Search, steps_of

#: A switch is sought after this many steps of the chain.
_PROBE = 8
#: A step is idle on one side of a cut if it gains under this share of what it does on the other,
#: and less by this many standard errors. The bar is high because many cuts are tried.
_IDLE_SHARE, _IDLE_EVIDENCE = 0.2, 4.0
#: The fewest rows that a part's own search can learn from, and the most parts of one switch.
_LEAST_ROWS, _MAX_PARTS = 80, 12
#: Switches that may follow one another, and the strength of cut for which a later one is bought.
_MAX_DEPTH, _LATER_STRENGTH = 3, 100.0
#: All groups together bring about this many columns to be cut, and each column this many cuts.
_MAX_COLUMNS, _N_CUTS = 600, 200
#: Groups that the scout tries at each step of a branch. There are several branches to pay for.
_BRANCH_CANDIDATES = 3
#: Branches must lower the risk by this many standard errors, and by this share for each stage.
_EVIDENCE, _SHARE_A_STAGE = 2.0, 0.0075
#: If they beat the chain's first steps by this share of the risk, the chain is not grown further.
_DECISIVE = 0.25


class _Cut(NamedTuple):
    strength: float  # the sum of the idle steps' squared z-scores
    below: Ints
    above: Ints


def _best_cut(columns: Floats, gains: Floats, weights: Floats, rows: Ints) -> _Cut:
    """Return the cut of some rows with the clearest idle steps on both of its sides.

    ``gains`` and ``weights`` have a column for each step. Idle steps on one side alone are common:
    those rows are sure already, and simply stop.
    """
    best = _Cut(0.0, rows, rows)
    weight, gain = weights[rows], gains[rows]
    terms = np.stack([weight, weight * gain, (weight * gain) ** 2], axis=1)
    for column in columns[rows].T:
        order = np.argsort(column)
        at = _LEAST_ROWS + np.flatnonzero(np.diff(column[order][_LEAST_ROWS - 1 : 1 - _LEAST_ROWS]))
        if not len(at):
            continue
        at = at[:: 1 + len(at) // _N_CUTS]
        sums = np.add.reduceat(terms[order], np.r_[0, at]).cumsum(axis=0)
        mass, total, squares = np.stack([sums[:-1], sums[-1] - sums[:-1]]).transpose(2, 0, 1, 3)
        mass = np.maximum(mass, 1e-100)
        mean, error = total / mass, np.sqrt((squares / mass**2).sum(axis=0) + 1e-300)
        # Harm on one side is no evidence of use on the other.
        lead = np.minimum(mean[::-1] - mean, 2 * mean[::-1]) / error
        idle = (mean < _IDLE_SHARE * mean[::-1]) & (lead >= _IDLE_EVIDENCE)
        strength = (idle * lead**2).sum(axis=(0, 2)) * idle.any(axis=2).all(axis=0)
        if strength[k := strength.argmax()] > best.strength:
            best = _Cut(strength[k], rows[order[: at[k]]], rows[order[at[k] :]])
    return best


class SwitchSearch(Search):
    """``blocks`` holds the cheap columns and then each group's, as numbers.

    ``within`` returns a search of the same kind on some of the rows.
    """

    #: The switches that led to this search, and the share of all rows that they send here.
    depth, reach = 0, 1.0

    def __init__(
        self,
        table: NodeTable,
        scout: Scouting,
        requires: Sequence[Sequence[int]],
        progress: Callable[[str], None],
        blocks: list[Floats],
        within: Callable[[Bools], "SwitchSearch"],
    ) -> None:
        super().__init__(table, scout, requires, progress)
        widths = np.array([block.shape[1] for block in blocks])
        fitting = (w for w in range(widths.max()) if np.minimum(widths, w).sum() < _MAX_COLUMNS)
        width = max(fitting, default=0) + 1
        self.blocks, self.within = [block[:, :width] for block in blocks], within

    def after(
        self, switch: Node, prices: Prices, depth: int, reach: float
    ) -> tuple[set[Node], Floats]:
        """Return the nodes for rows that a switch has sent here, and what they save each row."""
        self.depth, self.reach, self.n_candidates = depth, reach, _BRANCH_CANDIDATES
        self._begin(prices, switch)
        return self._best()

    def _nodes(self) -> set[Node]:
        return self._best()[0]

    def _best(self) -> tuple[set[Node], Floats]:
        """Return the better of the chain and a switch's branches, and what it saves each row."""
        probe = self._main_chain(_PROBE)
        switch = self._switch(probe) if self.depth < _MAX_DEPTH and len(probe) > 2 else None
        if switch:
            branches, saving = self._branches(*switch)
            if len(probe) > _PROBE and self._pays(saving, self._saving(probe), _DECISIVE):
                return branches, saving
        nodes = self._branch(probe) if self.depth else super()._nodes()
        base = self._saving(nodes)
        if switch and self._pays(saving, base, self._least_share * (len(branches) - len(nodes))):
            return branches, saving
        return nodes, base

    @property
    def _least_share(self) -> float:
        """The share of these rows' risk that one more stage must save."""
        return _SHARE_A_STAGE / self.reach

    def _pays(self, saving: Floats, base: Floats, share: float) -> bool:
        return self._evidence(saving, base) >= _EVIDENCE and self._share(saving, base) >= share

    def _branch(self, probe: list[Node]) -> set[Node]:
        """Return those steps of a part's chain that are worth a stage."""
        nodes = self._without_idle(set(probe), self._least_share)
        if len(nodes) > _PROBE:
            nodes = self._without_idle(set(self._main_chain()), self._least_share)
        return self._reached(nodes)

    def _switch(self, chain: list[Node]) -> tuple[Move, list[Ints]] | None:
        """Return the move that shows a switch, which may be empty, and the parts of the rows."""
        edges = [self.table.gains(*pair) for pair in pairwise(chain)]
        gains, weights = np.transpose([[e.learned, e.weight] for e in edges], (1, 2, 0))
        bought = np.array([(set(later) - set(node)).pop() for node, later in pairwise(chain)])
        rows = np.flatnonzero(self.table.weights[self.root])

        def cut(move: Move, rows: Ints) -> _Cut:
            blocks = [move[-1] + 1] if move else [0, *(group + 1 for group in self.root)]
            columns, others = np.hstack([self.blocks[k] for k in blocks]), ~np.isin(bought, move)
            return _best_cut(columns, gains[:, others], weights[:, others], rows)

        moves = dict.fromkeys([(), *(self._move(self.root, g) for g in range(len(self.requires)))])
        cuts = {move: cut(move, rows) for move in moves if self._price(self.root, move) < np.inf}
        move = max(cuts, key=lambda move: cuts[move].strength, default=None)
        if move is None or cuts[move].strength <= (_LATER_STRENGTH if move and self.depth else 0):
            return None
        parts: list[Ints] = []
        waiting = [cuts[move].below, cuts[move].above]
        while waiting:
            own = cut(move, part := waiting.pop())
            if own.strength and len(parts) + len(waiting) + 2 <= _MAX_PARTS:
                waiting += [own.below, own.above]
            else:
                parts.append(part)
        return move, parts

    def _branches(self, move: Move, parts: list[Ints]) -> tuple[set[Node], Floats]:
        """Search each part from the switch on. Return all nodes, and what they save each row."""
        steps, weight = [self.root, *steps_of(self.root, move)], self.table.weights[self.root]
        nodes, saving = set(steps), np.zeros(len(weight))
        for part in parts:
            rows = np.isin(np.arange(len(weight)), part)
            search = self.within(rows)
            reach = self.reach * weight[rows].sum() / weight.sum()
            own, later = search.after(steps[-1], self.prices.take(rows), self.depth + 1, reach)
            nodes |= own
            saved = self.table.loss(self.root)[rows] - search.table.loss(steps[-1]) + later
            # On a selective log, the rows that have the switch speak for those that lack it.
            saving[rows] = saved * search.table.weights[steps[-1]] / weight[rows]
        return nodes, saving - self._added_prices(self.root, move)
