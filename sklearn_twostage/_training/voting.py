"""The training of a classifier whose groups may be the outputs of other classifiers."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from .._policy.graph import Node
from .._stages.fixed_models.outputs import fingerprints
from .._stages.fixed_models.votes import Voter, VotingStage, find_vote, pool_votes
from .._stages.view import View
from .._typing import Bools, Floats
from .borrowing import BorrowingLearner
from .search import Scouting


class VotingLearner(BorrowingLearner):
    """Pools each default stage with the votes that it has seen. Most tables hold none."""

    @cached_property
    def voters(self) -> dict[int, tuple[Voter, list[Floats]]]:
        """By block, the voter and its out-of-fold scores."""
        data = self.data
        labels = fingerprints(data.classes.astype(object))
        if self.templates[1] is not None or len(set(labels)) < len(labels):
            return {}
        origins = [(inputs.origins or [])[-1] for inputs in data.inputs]
        columns = {k: find_vote(origin.table, data.y, labels) for k, origin in enumerate(origins)}
        found = {k: column for k, column in columns.items() if column is not None}
        if len(found) < 2:  # one is likelier a yes-or-no column of an ordinary table
            return {}
        weights = {k: self.weight((k - 1,) if k else ()) for k in found}
        return {
            k: Voter.fit(origins[k], column, data.y, labels, weights[k], self.folds)
            for k, column in found.items()
        }

    def is_unbounded(self, block: int) -> bool:
        return block in self.voters  # a model's log-probability may be minus infinity

    def votes(self, node: Node, rows: Bools) -> tuple[dict[int, Voter], list[Floats]]:
        """Return a node's voters by their place among its blocks, and their scores."""
        blocks = enumerate([0, *(group + 1 for group in node)])
        seen = {place: self.voters[k] for place, k in blocks if k in self.voters}
        scores = [own[rows] for _, held_out in seen.values() for own in held_out]
        return {place: voter for place, (voter, _) in seen.items()}, scores

    def fit_stages(self, nodes: Sequence[Node]) -> None:
        known, table = set(self.stages), self.table
        super().fit_stages(nodes)
        for node in set(self.stages) - known:
            voters, scores = self.votes(node, self.sample)
            if voters:
                view = table.views[node]
                pool, logits = pool_votes(view.output, scores, table.y, table.weights[node])
                table.views[node] = replace(view, output=logits)
                self.stages[node] = VotingStage(**vars(self.stages[node]), voters=voters, pool=pool)


class VotingScout:
    """Pools a scout's views with the votes, as the real stages will be."""

    def __init__(self, scout: Scouting, learner: VotingLearner, rows: Bools) -> None:
        self.scout, self.learner, self.rows = scout, learner, rows
        self.promise = scout.promise

    def view(self, node: Node) -> tuple[View, Floats]:
        view, weight = self.scout.view(node)
        if scores := self.learner.votes(node, self.rows)[1]:
            y = self.learner.data.y[self.rows]
            view = replace(view, output=pool_votes(view.output, scores, y, weight)[1])
        return view, weight
