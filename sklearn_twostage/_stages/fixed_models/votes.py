"""Combine columns that hold class labels, such as the answers of fixed models.

A learner that is free to treat every class apart needs many rows to find out that an answer
"cat" speaks for the class "cat", and more so when the confidence beside it is high. Here that is
built in: each such column gives a probability to every class, and a few weights pool them.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import expit

from ..._data.folds import Folds
from ..._data.tables import Origin, StageInputs, column_values, take_rows
from ..._storage.codec import stored
from ..._typing import Bools, Floats, Ints, Table
from ..calibration import Pool, class_shares, fit_pool
from ..stage import Stage
from ..view import View
from .agreement import fit_logistic, own_regressors
from .outputs import Answer, OutputReader, Outputs, fingerprints

#: Votes are looked for in so many rows, and in blocks of up to so many columns.
_PROBE_ROWS, _MAX_COLUMNS = 2000, 200
#: A column votes if this share of its values are labels, and if it is right by this share of the
#: way from chance to always (Cohen's kappa).
_LABEL_SHARE, _LEAST_KAPPA = 0.9, 0.2
#: Where a voter's errors go is smoothed towards the classes' shares by this many rows.
_PRIOR_ERRORS = 20
#: The precision of the prior on the pool's weights.
_PULL = 2.0


def find_vote(table: Table, y: Ints, labels: Floats) -> int | None:
    """Return the position of the column that best predicts y by naming its class, if any does."""
    if sparse.issparse(table) or table.shape[1] > _MAX_COLUMNS:
        return None
    rows = slice(None, None, 1 + len(y) // _PROBE_ROWS)
    table, y, kappas = take_rows(table, rows), y[rows], {}
    for j in range(table.shape[1]):
        values = column_values(table, j)[0]
        if values.dtype.kind not in "biufOU":
            continue
        answers = fingerprints(values)
        votes, given = answers[:, None] == labels, ~np.isnan(answers)
        if votes.sum() >= _LABEL_SHARE * given.sum() > 0:
            right = (answers == labels[y])[given].mean()
            chance = votes[given].mean(axis=0)[y[given]].mean()
            kappas[j] = (right - chance) / max(1 - chance, 1e-12)
    best = max(kappas, key=kappas.__getitem__, default=None)
    return best if best is not None and kappas[best] >= _LEAST_KAPPA else None


@stored("voter")
@dataclass(frozen=True)
class Voter:
    """From a block with a vote to tables of class scores."""

    reader: OutputReader
    labels: Floats
    coef: Floats  # of the log-odds that the vote is wrong
    errors: Floats  # by vote, the shares of the true classes where it is wrong
    shares: Floats  # of the classes, for a row without a vote

    @classmethod
    def fit(
        cls, origin: Origin, column: int, y: Ints, labels: Floats, weight: Floats, folds: Folds
    ) -> tuple["Voter", list[Floats]]:
        """Return the voter, and its scores out of fold."""
        has: Bools = weight > 0
        reader = OutputReader(origin, Answer((column,)), has)
        outputs = reader(origin.table)
        votes, truth = outputs.answer[:, None] == labels, np.eye(len(labels))
        wrong = 1.0 * (outputs.answer != labels[y])
        coef, log_odds = fit_logistic(own_regressors(outputs), wrong, weight, folds)
        shares = class_shares(y, weight, len(labels))
        errors = (votes.T * weight) @ truth[y] + _PRIOR_ERRORS * shares
        errors *= 1 - truth
        voter = cls(reader, labels, coef, errors / errors.sum(axis=1, keepdims=True), shares)
        return voter, voter._scores(outputs, log_odds)

    def __call__(self, table: Table) -> list[Floats]:
        outputs = self.reader(table)
        return self._scores(outputs, own_regressors(outputs).log_odds(self.coef))

    def _scores(self, outputs: Outputs, log_odds: Floats) -> list[Floats]:
        votes, wrong = outputs.answer[:, None] == self.labels, expit(log_odds)[:, None]
        proba = (1 - wrong) * votes + wrong * (votes @ self.errors)
        proba[~votes.any(axis=1)] = self.shares
        scores = [np.log(proba / self.shares + 1e-3)]
        if len(outputs.classes):  # the model also scores the classes that it did not choose
            columns = outputs.classes[:, None] == self.labels
            scores.append(outputs.scores[:, outputs.class_columns] @ columns)
        return scores


def pool_votes(
    logits: Floats, scores: Sequence[Floats], y: Ints, weight: Floats
) -> tuple[Pool, Floats]:
    """Pool a learner's out-of-fold logits with votes. Return the pool and the new logits."""
    terms = [logits, *scores]
    start = [0.3] + [0.5] * len(scores)  # models' errors go together, so each counts for half
    pool = fit_pool(terms, y, weight, start=start, penalty=_PULL)
    return pool, pool(terms)


@stored("voting_stage")
@dataclass(frozen=True)
class VotingStage(Stage):
    """A stage that is pooled with the votes in some of its blocks."""

    voters: dict[int, Voter]  # by position among the blocks
    pool: Pool

    def __call__(self, inputs: StageInputs) -> View:
        view = super().__call__(inputs)
        scores = [own for k, voter in self.voters.items() for own in voter(inputs.blocks[k])]
        return View(self.pool([view.output, *scores]), view.columns)
