"""Answer for any set of groups, starting from the *anchors*: the sets that have a real stage."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from ..._storage.codec import stored
from ..._tasks.classes import softmax
from ..._typing import Bools, Floats, Ints
from .columns import Known, masked, within
from .network import Networks
from .subspaces import SubspaceForests


def by_anchor(anchors: Bools, has: Bools) -> Iterator[tuple[int, Ints]]:
    """Yield each anchor with the rows for which it is the first that they have."""
    first = within(anchors, has).argmax(axis=1)
    for anchor in np.unique(first).tolist():
        yield anchor, np.flatnonzero(first == anchor)


@stored("student")
@dataclass(frozen=True)
class Student:
    """Networks that were taught the fullest stage's answers, with groups hidden at random.

    They give logits, or a location. Alone they are weaker than a stage, above all at sharp
    thresholds.
    """

    networks: Networks
    owner: Ints

    def __call__(self, columns: Floats, has: Bools, fold: Ints | None) -> Floats:
        return self.networks(masked(columns, self.owner, has), fold)


@stored("corrected_anchors")
@dataclass(frozen=True)
class CorrectedAnchors:
    """The best anchor that a row has, corrected by what quick learners make of its other groups.

    Attributes
    ----------
    anchors : ndarray of shape (n_anchors, n_groups)
        The best comes first.
    coef : ndarray of shape (n_anchors, 4)
        For each anchor, the weights of ``terms``.
    """

    anchors: Bools
    student: Student
    forests: SubspaceForests
    coef: Floats

    def __call__(self, known: Known) -> Floats:
        outputs, order = [], []
        for anchor, rows in by_anchor(self.anchors, known.has):
            output = np.array(known.consult(anchor, rows))
            if (more := (known.has[rows] != self.anchors[anchor]).any(axis=1)).any():
                terms = self.terms(anchor, output[more], known, rows[more])
                # The further outputs of a regression, such as its expected loss, stay the anchor's.
                output[more, : terms.shape[2]] = np.tensordot(self.coef[anchor], terms, 1)
            outputs.append(output)
            order.append(rows)
        return np.vstack(outputs)[np.concatenate(order).argsort()]

    def terms(self, anchor: int, output: Floats, known: Known, rows: Ints) -> Floats:
        """Return the anchor's output, and three corrections.

        They are what the other groups change for the student, its own output, and the forests'.
        """
        columns, has = known.columns[rows], known.has[rows]
        fold = None if known.fold is None else known.fold[rows]
        informed = self.student(columns, has, fold)
        plain = self.student(columns, has & self.anchors[anchor], fold)
        if informed.shape[1] == 1:
            local = self.forests(known, rows, informed)
        else:
            local = np.log(self.forests(known, rows, softmax(informed)) + 1e-300)
        return np.array([output[:, : plain.shape[1]], informed - plain, informed, local])


@stored("committee")
@dataclass(frozen=True)
class Committee:
    """Among fixed models: each one's expected loss, by the largest anchors that have heard it."""

    anchors: Bools

    def __call__(self, known: Known) -> Floats:
        total, count, size = np.zeros((3, *known.has.shape))
        for anchor, available in enumerate(within(self.anchors, known.has).T):  # largest first
            heard = self.anchors[anchor]
            counts = available[:, None] & heard & (size <= heard.sum())
            if len(rows := np.flatnonzero(counts.any(axis=1))):
                log_odds = logit(np.clip(known.consult(anchor, rows), 1e-12, 1 - 1e-12))
                total[rows] += counts[rows] * log_odds
                count[counts] += 1
                size[counts] = heard.sum()
        return np.where(count > 0, expit(total / np.maximum(count, 1)), np.inf)
