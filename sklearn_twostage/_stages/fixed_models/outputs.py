"""Read what fixed models put out: an answer that can be compared, and numbers on any scale."""

import re
import unicodedata
from collections.abc import Sequence
from hashlib import blake2b
from itertools import combinations, product
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri

from ..._data.cells import as_category, measure
from ..._data.columns import ColumnReader
from ..._data.input_warnings import MIN_ROWS
from ..._data.kinds import distinct_cells
from ..._data.tables import Origin, column_labels, column_values, dense, take_columns
from ..._data.warn import warn_caller
from ..._storage.codec import stored
from ..._typing import Bools, Floats, Ints, Table

#: Columns of a model that are tried as its answer: text, and then those with the fewest values.
_N_CANDIDATES = 6
#: Two columns hold answers if they agree on this share of the rows, and if the two models' losses
#: are closer on those rows by this many standard errors.
_LEAST_AGREEMENT, _ANSWER_EVIDENCE = 0.05, 3.0
#: Agreeing models lose the same if their losses differ by less than this share of the usual.
SAME_LOSS = 0.05
#: The most frequent answers, or categories, get an indicator if they have this many rows.
_MAX_LEVELS, _LEVEL_ROWS = 30, 10
#: Answers come from a fixed list if the frequent ones hold this share of the rows.
_LISTED_SHARE = 0.98
#: A number is replaced by its normal score among the training rows, read off these quantiles.
_QUANTILES = (np.arange(64) + 0.5) / 64
#: Infinities are cut to this, which leaves their rank and keeps their differences finite.
_LARGEST = 1e300
#: Other numbers, such as a token count, may stand before and after class scores: so many in all.
_N_BESIDE = 4
#: What language models put in and around an answer, and an amount such as "-$1,200.50" or "3/4 kg".
_MARKUP = re.compile(r"\\(boxed|text|mathrm)|\\(?=[$%()\[\]])|[{}]")
_WRAPPING = re.compile(r"^[\s*_`\"'“‘(\[$]+|[\s*_`\"'”’)\].!:$]+$")  # noqa: RUF001
_AMOUNT = re.compile(
    r"(?P<minus>-)?(?:[A-Z]{0,2}\$|[€£¥₹]|[A-Z]{3} )? ?(?P<late_minus>-)?"
    r"(?P<number>(?:\d{1,3}(?:,\d{3})+|\d+)(?:\.\d+)?|\.\d+)(?: ?/ ?(?P<divisor>[1-9]\d*))?"
    r"(?: ?[%°$€£¥₹]|(?: [^\W\d]+){1,2})?"
)


def fingerprints(values: np.ndarray, *, bare: bool = False) -> Floats:
    """Return numbers that are equal where cells say the same, and NaN where they say nothing.

    With ``bare``, quotes, markup, currencies and units do not count.
    """
    if values.dtype.kind in "biuf":
        return values.astype(np.float64)
    cells, rows = distinct_cells(values, "A model's output")
    return np.array([*map(_fingerprint, map(_bare, cells) if bare else cells), np.nan])[rows]


def _bare(cell: Any) -> Any:
    if not isinstance(cell, str) or measure(cell) is not None:
        return cell
    text = unicodedata.normalize("NFKC", cell).replace("\u2212", "-").replace("\u2044", "/")
    text = _WRAPPING.sub("", _MARKUP.sub("", text)) or text
    if not (amount := _AMOUNT.fullmatch(text)):
        return text
    number = float(amount["number"].replace(",", "")) / float(amount["divisor"] or 1)
    return -number if amount["minus"] or amount["late_minus"] else number


def _fingerprint(cell: Any) -> float:
    if (found := measure(cell)) is not None:
        return found[1]
    text = " ".join(unicodedata.normalize("NFKC", as_category(cell)).split()).rstrip(".")
    if (found := measure(text)) is not None:
        return found[1]
    text = text.casefold()
    digest = blake2b(text.encode(errors="backslashreplace"), digest_size=6).digest()
    return int.from_bytes(digest, "big") + 0.5


@stored("answer")
class Answer(NamedTuple):
    """How to read a model's answer: from a cell, or from the scores that it gives the classes."""

    columns: tuple[int, ...]  # of several, the highest stands for the answer
    cut: float | None = None  # a single score means class 1 above this
    bare: bool = False  # whether a cell's quotes, markup, currency and unit are left out
    classes: tuple[float, ...] = ()  # the fingerprints of the scores' names, if those count
    top_only: bool = False  # whether a gap among scores means that it was too low to be listed

    @property
    def implied(self) -> bool:
        return len(self.columns) > 1 or self.cut is not None

    def scores(self, numbers: Floats) -> Floats:
        """Return a column for each class, given the numbers in ``columns``."""
        scores = np.clip(numbers, -_LARGEST, _LARGEST)
        if self.top_only:
            gaps = np.isnan(scores)
            scores[gaps & ~gaps.all(axis=1, keepdims=True)] = -_LARGEST
        return scores if self.cut is None else np.hstack([np.full_like(scores, self.cut), scores])

    def highest(self, scores: Floats) -> Floats:
        answers = np.array(self.classes or range(scores.shape[1]))[scores.argmax(axis=1)]
        return np.where(np.isnan(scores).any(axis=1), np.nan, answers)


def _named_classes(labels: Sequence[Any]) -> tuple[float, ...]:
    """Return the fingerprints of what tells names apart, as "cat" does in "small_cat_score"."""
    words = [re.split(r"([\W_]+)", str(label)) for label in labels]
    for end in (0, -1):
        while min(map(len, words)) > 1 and len({own[end] for own in words}) == 1:
            words = [own[:-1] if end else own[1:] for own in words]
    return tuple(_fingerprint("".join(own)) for own in words)


def _candidates(table: Table) -> dict[Answer, Floats]:
    """Return the ways to read an answer from a model's outputs, and what each reads."""
    columns = [column_values(table, j) for j in range(table.shape[1])]
    prints = [fingerprints(values) for values, _ in columns]
    is_text = [values.dtype == object for values, _ in columns]
    rank = [(not text, len(np.unique(own))) for text, own in zip(is_text, prints, strict=True)]
    varied = sorted((j for j in range(len(rank)) if rank[j][1] > 1), key=rank.__getitem__)
    found = {}
    for j in varied[:_N_CANDIDATES]:
        found[Answer((j,), bare=True)] = bare = fingerprints(columns[j][0], bare=True)
        if not np.array_equal(bare, prints[j], equal_nan=True):
            found[Answer((j,))] = prints[j]  # a unit may be what tells two answers apart
    numeric = [j for j, column in enumerate(columns) if _holds_numbers(*column)]
    fractional = [j for j in numeric if (np.modf(prints[j])[0] ** 2 > 0).any()]
    for run in dict.fromkeys([*_runs(fractional), *_runs(numeric)]):
        # A probability, a logit, or one of these for each class.
        values = np.column_stack([prints[j] for j in run])
        is_probability = not ((values < 0) | (values > 1)).any()
        gaps = np.isnan(values)
        top_only = bool((gaps.any(axis=1) & ~gaps.all(axis=1)).any())
        answer = Answer(run, None if len(run) > 1 else 0.5 * is_probability, top_only=top_only)
        highest = answer.highest(scores := answer.scores(values))
        if np.isin([0, len(run) - 1], highest).all() or run == tuple(fractional):
            found[answer] = highest
            # Another model may list the classes in another order, or answer with their names.
            if len(run) > 1 and (labels := column_labels(table)):
                named = answer._replace(classes=_named_classes([labels[j] for j in run]))
                if named.classes != tuple(range(len(run))):
                    found[named] = named.highest(scores)
    return found


def _holds_numbers(values: np.ndarray, is_categorical: bool) -> bool:
    if values.dtype != object:
        return values.dtype.kind in "iuf" and not is_categorical
    cells = distinct_cells(values, "A model's output")[0]
    return not is_categorical and all((measure(cell) or "?")[0] == "number" for cell in cells)


def _runs(columns: list[int]) -> list[tuple[int, ...]]:
    """Return the columns, and what is left of them without a few at either end."""
    cuts = [(a, total - a) for total in range(_N_BESIDE + 1) for a in range(total + 1)]
    return [tuple(columns[a : len(columns) - b]) for a, b in cuts if a + b < len(columns)]


def find_answers(tables: Sequence[Table], losses: Floats) -> list[Answer | None]:
    """Find each model's answer among its outputs: that on which agreeing means losing alike."""
    candidates = [_candidates(dense(table)) for table in tables]
    evidence = [dict.fromkeys([None, *own], 0.0) for own in candidates]
    for a, b in combinations(range(len(tables)), 2):
        gap = np.abs(losses[:, a] - losses[:, b])
        if is_one_sided := np.isnan(gap).all():  # agreeing must then go with a low loss
            gap = np.fmin(losses[:, a], losses[:, b])
        for (i, mine), (j, theirs) in product(candidates[a].items(), candidates[b].items()):
            if i.implied and j.implied and max(len(i.columns), 2) != max(len(j.columns), 2):
                continue
            if i.classes and j.classes and set(i.classes) != set(j.classes):
                continue
            known = ~np.isnan(gap + (mine + theirs if is_one_sided else 0))
            agree, own = (mine == theirs)[known], gap[known]
            if not known.any() or not _LEAST_AGREEMENT <= agree.mean() < 1 or not own.std():
                continue
            z = -np.corrcoef(own, agree)[0, 1] * np.sqrt(len(own))
            # Two high confidences go with equal losses too, but not without exception.
            is_exact = not is_one_sided and own[agree].mean() < SAME_LOSS * own.mean()
            if z >= _ANSWER_EVIDENCE and (is_exact or not (i.implied or j.implied)):
                evidence[a][i] += z
                evidence[b][j] += z
    return [max(own, key=own.__getitem__) for own in evidence]


def _levels(values: Floats) -> Floats:
    levels, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    frequent = np.argsort(-counts, kind="stable")[:_MAX_LEVELS]
    return levels[frequent[counts[frequent] >= _LEVEL_ROWS]]


def _normal_scores(values: Floats) -> tuple[Floats, Floats]:
    """Return some of a column's values, and their scores. Tied values share their mean score."""
    present = values[~np.isnan(values)]
    knots, tie = np.unique(np.quantile(present, _QUANTILES, method="nearest"), return_inverse=True)
    return knots, np.bincount(tie, ndtri(_QUANTILES)) / np.bincount(tie)


@stored("unbounded_reader")
class _UnboundedReader(ColumnReader):
    def transform(self, table: Table) -> Floats:
        return self._matrix(table).clip(-_LARGEST, _LARGEST)


class Outputs(NamedTuple):
    """One model's outputs for some rows."""

    answer: Floats  # a fingerprint, or NaN
    scores: Floats  # each number's normal score
    flags: Floats  # indicators of the frequent answers, of categories and of gaps
    classes: Floats  # the answers for which the model puts out a number each, if it does
    class_columns: Ints  # the places of those numbers in scores

    def support_for(self, answer: Floats) -> Floats:
        """Return the score that the model gave to any answer in each row."""
        return (self.scores[:, self.class_columns] * (answer[:, None] == self.classes)).sum(axis=1)


@stored("output_reader")
class OutputReader:
    """Learns one model's columns from the rows that it answered.

    Only the ranks of numbers are used. A log-probability may be minus infinity, and says as much
    between -1e-6 and -1e-3 as between -1 and -5.
    """

    def __init__(self, origin: Origin, answer: Answer | None, rows: Bools) -> None:
        table, self.answer = dense(origin.table), answer
        self.others = np.arange(table.shape[1])
        if answer is not None and not answer.implied:
            values = column_values(table, answer.columns[0])[0]
            if values.dtype == object or len(np.unique(values[rows])) <= _MAX_LEVELS:
                self.others = np.delete(self.others, answer.columns[0])
        rest = take_columns(table, self.others)
        places = self.others if origin.positions is None else origin.positions[self.others]
        self.reader = _UnboundedReader().fit(rest, None, Origin(origin.name, rest, places))
        answers, cells = (part[rows] for part in self._cells(table))
        present = ~np.isnan(cells)
        named = np.flatnonzero(self.reader.categorical)
        seen = {j: cells[:, j] for j in np.flatnonzero(present.any(axis=0)).tolist()}
        self.scales = {j: _normal_scores(values) for j, values in seen.items() if j not in named}
        self.levels = {j: _levels(values) for j, values in seen.items() if j in named}
        self.gaps = np.flatnonzero(present.any(axis=0) & ~present.all(axis=0))
        self.answers = _levels(answers)
        #: If the answers come from a short list, the column's title and that list.
        self.choices = None
        given = answers[~np.isnan(answers)]
        if answer and np.isin(given, self.answers).sum() > _LISTED_SHARE * len(given):
            self.choices = origin.title(answer.columns[0]), np.unique(given)
        self.classes = _class_columns(self.answers, answers, self._scores(cells))

    def _cells(self, table: Table) -> tuple[Floats, Floats]:
        """Return the answers, and the other columns as numbers."""
        answer, cells = np.full(table.shape[0], np.nan), np.empty((table.shape[0], 0))
        if len(self.others):
            rest = table if len(self.others) == table.shape[1] else take_columns(table, self.others)
            cells = self.reader.transform(rest)
        if self.answer is not None and self.answer.implied:
            scores = self.answer.scores(cells[:, self.answer.columns])
            lead = np.diff(np.sort(scores, axis=1)[:, -2:])  # which serves as the confidence
            return self.answer.highest(scores), np.hstack([cells, lead])
        if self.answer is not None:
            values = column_values(table, self.answer.columns[0])[0]
            answer = fingerprints(values, bare=self.answer.bare)
        return answer, cells

    def _scores(self, cells: Floats) -> Floats:
        scores = np.zeros((len(cells), len(self.scales)))
        for k, (j, scale) in enumerate(self.scales.items()):
            scores[:, k] = np.interp(cells[:, j], *scale)
        scores[np.isnan(scores)] = 0
        return scores

    def __call__(self, table: Table) -> Outputs:
        answer, cells = self._cells(dense(table))
        if self.choices and len(answer) >= MIN_ROWS:
            _warn_if_new(answer[~np.isnan(answer)], *self.choices)
        flags = [answer[:, None] == self.answers, np.isnan(cells[:, self.gaps])]
        flags += [cells[:, [j]] == levels for j, levels in self.levels.items()]
        indicators = np.concatenate(flags, axis=1, dtype=np.float64)
        return Outputs(answer, self._scores(cells), indicators, *self.classes)


def _warn_if_new(answers: Floats, title: str, choices: Floats) -> None:
    if (n_new := int((~np.isin(answers, choices)).sum())) >= max(MIN_ROWS, len(answers) / 2):
        warn_caller(
            f"{title} holds answers that fit never saw, in {n_new} of {len(answers)} rows. They "
            "can't be compared with the other models'. Write them as in fit, or fit again.",
            topic=f"categories of {title}",
        )


def _class_columns(levels: Floats, answers: Floats, scores: Floats) -> tuple[Floats, Ints]:
    """Pair each answer with the score that is highest when it is given, if each has its own."""
    if 2 < len(levels) <= scores.shape[1]:  # of two classes, one's score tells the other's
        columns = np.array([scores[answers == level].mean(axis=0).argmax() for level in levels])
        if len(set(columns)) == len(columns):
            return levels, columns
    return np.empty(0), np.empty(0, dtype=np.intp)
