"""Read what fixed models put out: an answer that can be compared, and numbers on any scale."""

from collections.abc import Sequence
from hashlib import blake2b
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri

from .._data.cells import as_category, measure
from .._data.columns import ColumnReader
from .._data.kinds import distinct_cells
from .._data.tables import Origin, column_values, dense, take_columns
from .._typing import Bools, Floats, Table

#: Columns of a model that are tried as its answer: text, and then those with the fewest values.
_N_CANDIDATES = 6
#: Two columns hold answers if they agree on this share of the rows, and if the two models' losses
#: are closer on those rows by this many standard errors.
_LEAST_AGREEMENT, _ANSWER_EVIDENCE = 0.05, 3.0
#: The most frequent answers, or categories, get an indicator if they have this many rows.
_MAX_LEVELS, _LEVEL_ROWS = 30, 10
#: A number is replaced by its normal score among the training rows, read off these quantiles.
_QUANTILES = (np.arange(64) + 0.5) / 64
#: Infinities are cut to this, which leaves their rank and keeps their differences finite.
_LARGEST = 1e300


def fingerprints(values: np.ndarray) -> Floats:
    """Return numbers that are equal where cells say the same, and NaN where they say nothing."""
    if values.dtype.kind in "biuf":
        return values.astype(np.float64)
    cells, rows = distinct_cells(values, "A model's output")
    return np.array([*map(_fingerprint, cells), np.nan])[rows]


def _fingerprint(cell: Any) -> float:
    if (found := measure(cell)) is not None:
        return found[1]
    text = " ".join(as_category(cell).casefold().split())
    digest = blake2b(text.encode(errors="backslashreplace"), digest_size=6).digest()
    return int.from_bytes(digest, "big") + 0.5


def _candidates(table: Table) -> dict[int, Floats]:
    columns = [column_values(table, j)[0] for j in range(table.shape[1])]
    prints = list(map(fingerprints, columns))
    rank = [(v.dtype != object, len(np.unique(p))) for v, p in zip(columns, prints, strict=True)]
    varied = sorted((j for j in range(len(rank)) if rank[j][1] > 1), key=rank.__getitem__)
    return {j: prints[j] for j in varied[:_N_CANDIDATES]}


def find_answers(tables: Sequence[Table], losses: Floats) -> list[int | None]:
    """Return the position of each model's answer: the column where agreeing means losing alike."""
    candidates = [_candidates(dense(table)) for table in tables]
    evidence = [np.zeros(table.shape[1]) for table in tables]
    for a, b in combinations(range(len(tables)), 2):
        gap = np.abs(losses[:, a] - losses[:, b])
        known = ~np.isnan(gap)
        if not known.any() or not gap[known].std():
            continue
        gap = (gap[known] - gap[known].mean()) / gap[known].std()
        for i, mine in candidates[a].items():
            for j, theirs in candidates[b].items():
                agree = (mine == theirs)[known]
                if _LEAST_AGREEMENT <= agree.mean() < 1:
                    z = -(gap @ agree) / agree.std() / np.sqrt(len(gap))
                    evidence[a][i] += z * (z >= _ANSWER_EVIDENCE)
                    evidence[b][j] += z * (z >= _ANSWER_EVIDENCE)
    return [int(own.argmax()) if own.any() else None for own in evidence]


def _levels(values: Floats) -> Floats:
    levels, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    frequent = np.argsort(-counts, kind="stable")[:_MAX_LEVELS]
    return levels[frequent[counts[frequent] >= _LEVEL_ROWS]]


def _normal_scores(values: Floats) -> tuple[Floats, Floats]:
    """Return some of a column's values, and their scores. Tied values share their mean score."""
    present = values[~np.isnan(values)]
    knots, tie = np.unique(np.quantile(present, _QUANTILES, method="nearest"), return_inverse=True)
    return knots, np.bincount(tie, ndtri(_QUANTILES)) / np.bincount(tie)


class _UnboundedReader(ColumnReader):
    def transform(self, table: Table) -> Floats:
        return np.clip(self._read_all(table), -_LARGEST, _LARGEST)


class Outputs(NamedTuple):
    """One model's outputs for some rows."""

    answer: Floats  # a fingerprint, or NaN
    scores: Floats  # each number's normal score
    flags: Floats  # indicators of the frequent answers, of categories and of gaps

    def take(self, rows: Any) -> "Outputs":
        return Outputs(*(part[rows] for part in self))


class OutputReader:
    """Learns one model's columns from the rows that it answered.

    Only the ranks of numbers are used. A log-probability may be minus infinity, and says as much
    between -1e-6 and -1e-3 as between -1 and -5.
    """

    def __init__(self, origin: Origin, answer: int | None, rows: Bools) -> None:
        table, self.answer = dense(origin.table), answer
        self.others = np.arange(table.shape[1])
        self.answers = np.empty(0)
        if answer is not None:
            values = column_values(table, answer)[0]
            self.answers = _levels(fingerprints(values)[rows])
            if values.dtype == object or len(np.unique(values[rows])) <= _MAX_LEVELS:
                self.others = np.delete(self.others, answer)
        rest = take_columns(table, self.others)
        places = self.others if origin.positions is None else origin.positions[self.others]
        self.reader = _UnboundedReader().fit(rest, None, Origin(origin.name, rest, places))
        cells = self._cells(table)[rows].T
        present, named = ~np.isnan(cells), self.reader.categorical
        seen = [(j, cells[j]) for j in np.flatnonzero(present.any(axis=1)).tolist()]
        self.scales = {j: _normal_scores(values) for j, values in seen if not named[j]}
        self.levels = {j: _levels(values) for j, values in seen if named[j]}
        self.gaps = np.flatnonzero(present.any(axis=1) & ~present.all(axis=1))

    def _cells(self, table: Table) -> Floats:
        if not len(self.others):
            return np.empty((table.shape[0], 0))
        rest = table if len(self.others) == table.shape[1] else take_columns(table, self.others)
        return self.reader.transform(rest)

    def __call__(self, table: Table) -> Outputs:
        cells = self._cells(dense(table))
        answer = np.full(len(cells), np.nan)
        if self.answer is not None:
            answer = fingerprints(column_values(table, self.answer)[0])
        scores = np.zeros((len(cells), len(self.scales)))
        for k, (j, scale) in enumerate(self.scales.items()):
            scores[:, k] = np.interp(cells[:, j], *scale)
        scores[np.isnan(scores)] = 0
        flags = [answer[:, None] == self.answers, np.isnan(cells[:, self.gaps])]
        flags += [cells[:, [j]] == levels for j, levels in self.levels.items()]
        return Outputs(answer, scores, np.hstack(flags, dtype=np.float64))
