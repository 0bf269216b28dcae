"""Which rows of a log have which groups of costly columns, and with what propensity."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from .._data.duplicates import as_evidence, find_duplicates
from .._data.purchased_cells import PurchasedCells
from .._data.tables import StageInputs, take_rows
from .._stages.blocks import encode_last, spread
from .._stages.encoder import Encoder
from .._stages.stage import side_by_side
from .._typing import Bools, Floats, Ints, Matrix, Table
from .propensity_model import Choice, Records

#: A group may be missing from this share of the rows that it led on, since results get lost.
_EMPTY = 0.1


class PurchaseLog:
    """Explains a log, one set of groups at a time and only when asked.

    The propensity of a set of groups is a product of *steps*: the propensity of the commonest
    group, times that of the next among the rows that have the first, and so on. Each step may read
    the results before it, as a doctor does.

    Parameters
    ----------
    inputs : list of StageInputs
        Their last blocks are the cheap columns, and then each group's.
    has : ndarray of shape (n_rows, n_groups)
        The groups that each row has.
    outcome : ndarray of shape (n_rows, n_outputs)
        y, as numbers.
    known : ndarray of shape (n_rows, n_groups) or None
        The user's propensities.
    hint : ndarray of shape (n_rows, n_hints) or None
        Functions of the cheap columns that the old rule may have followed.
    """

    def __init__(
        self,
        inputs: Sequence[StageInputs],
        has: Bools,
        outcome: Floats,
        weight: Floats,
        duplicates: Ints,
        known: Floats | None,
        hint: Floats | None = None,
    ) -> None:
        self.inputs, self.has, self.outcome = inputs, has, outcome
        self.base, self.duplicates, self.known, self.hint = weight, duplicates, known, hint
        self.counts = has.sum(axis=0)
        self._blocks: dict[int, tuple[Encoder | None, Matrix]] = {}
        self._companions: dict[int, list[int]] = {}
        self._records: dict[tuple[int, ...], Records] = {}
        self._choices: dict[tuple[tuple[int, ...], bytes, bytes], Choice] = {}

    @staticmethod
    def of(
        purchased: PurchasedCells,
        cells: Mapping[int, Table],
        has: Bools,
        outcome: Floats,
        weight: Floats,
        known: Floats | None,
        hint: Floats | None = None,
    ) -> "PurchaseLog":
        """Return the log of new rows, without those of weight zero. ``cells`` are by group."""
        rows = np.flatnonzero(weight)
        tables = [
            take_rows(cells[group], rows) if group in cells else np.empty((len(rows), 0))
            for group in range(has.shape[1])
        ]
        cheap = take_rows(purchased.cheap, rows)
        inputs = purchased.schema.training_inputs(cheap, tables)
        known, hint = (None if part is None else part[rows] for part in (known, hint))
        has = has[rows] if known is None else has[rows] & (known > 0)
        duplicates = find_duplicates([cheap, *tables], outcome[rows])
        return PurchaseLog(inputs, has, outcome[rows], weight[rows], duplicates, known, hint)

    def rows(self, groups: Sequence[int]) -> Bools:
        return np.asarray(self.has[:, list(groups)].all(axis=1))

    def blocks(self, groups: Sequence[int]) -> list[tuple[Encoder | None, Matrix]]:
        """Return the encoder and the encoded rows of the cheap columns, and of these groups."""
        for block in (numbers := [0, *(group + 1 for group in groups)]):
            if block not in self._blocks:
                self._blocks[block] = self._encode(block)
        return [self._blocks[block] for block in numbers]

    def _encode(self, block: int) -> tuple[Encoder | None, Matrix]:
        has = self.rows([block - 1] if block else [])
        # Lenient, since it is the stages that report bad cells.
        encoder, encoded = encode_last(self.inputs[block], has, self.base, lenient=True, clip=True)
        return encoder, spread(encoded, has)

    def columns(self, groups: Sequence[int], rows: Bools) -> Matrix:
        parts = [columns[rows] for encoder, columns in self.blocks(groups) if encoder]
        hint = [] if self.hint is None else [self.hint[rows]]
        return side_by_side(parts + hint, int(rows.sum()))

    def among(self, groups: Sequence[int], rows: Bools) -> Records:
        """Return some of the rows that have these groups, with all their columns."""
        weight = as_evidence(self.base[rows], self.duplicates[rows])
        return Records(
            self.columns(groups, rows), self.outcome[rows], weight, self.duplicates[rows]
        )

    def records(self, groups: tuple[int, ...]) -> Records:
        if groups not in self._records:
            # To bound the memory, only the cheap columns' are kept, and the latest.
            self._records = {key: kept for key, kept in self._records.items() if not key}
            self._records[groups] = self.among(groups, self.rows(groups))
        return self._records[groups]

    def _commonest_first(self, groups: Iterable[int]) -> list[int]:
        return sorted(groups, key=lambda group: (-self.counts[group], group))

    def companions(self, group: int) -> list[int]:
        """Return the commoner groups that nearly always came with one, and may have led to it."""
        if group not in self._companions:
            together = self.has[self.has[:, group]].sum(axis=0)
            along = (together > (1 - _EMPTY) * self.counts[group]) & (
                self.counts > self.counts[group]
            )
            self._companions[group] = self._commonest_first(np.flatnonzero(along).tolist())
        return self._companions[group]

    def steps(self, groups: Sequence[int]) -> Iterator[tuple[tuple[int, ...], Bools, Choice]]:
        """Yield the groups before each step, the rows that have them, and how the step went."""
        order = self._commonest_first(
            {*groups, *(g for own in groups for g in self.companions(own))}
        )
        known, rows = np.ones(len(self.has)), self.rows([])
        for k, group in enumerate(order):
            if not (has := self.has[rows, group]).any():
                return
            earlier, given = tuple(order[:k]), self._given(group, rows, known[rows])
            if not has.all():
                choice = self._choice(earlier, has, given)
                # A companion did not stop the rows that got the groups without it. Where those
                # would stand for many, as for a kind that never has it, they count as going on.
                skipped = self.rows(groups)[rows] & ~has
                surplus = np.average(skipped / choice.propensity, weights=self.base[rows])
                if surplus > _EMPTY or (skipped & choice.no_overlap).any():
                    own = None
                    if self.known is not None and given is not None:
                        own = np.where(skipped, self.known[rows][:, groups].min(axis=1), given)
                    choice = self._choice(earlier, has | skipped, own)
                yield earlier, rows, choice
            known[rows] *= 1 if given is None else given
            rows = rows & self.has[:, group]

    def _choice(self, earlier: tuple[int, ...], has: Bools, given: Floats | None) -> Choice:
        key = earlier, has.tobytes(), b"" if given is None else given.tobytes()
        if key not in self._choices:
            self._choices[key] = self.records(earlier).explain(has, given)
        return self._choices[key]

    def _given(self, group: int, rows: Bools, before: Floats) -> Floats | None:
        """Return a known propensity, given the earlier groups, whose own propensity is ``before``.

        Exploring rows buy everything, so that a set's propensity is the least of its groups'.
        Chances of separate draws multiply instead. Only the right reading has inverses that add up.
        """
        if self.known is None:
            return None
        own, has, weight = self.known[rows, group], self.has[rows, group], self.base[rows]
        readings = np.minimum(own / before, 1), own
        totals = np.array([weight[has] @ (1 / propensity[has]) for propensity in readings])
        return readings[int(np.abs(np.log(totals / weight.sum())).argmin())]

    def propensity(self, groups: Sequence[int]) -> Floats:
        """Return each row's propensity for these groups. Only read it for rows that got them."""
        propensity = np.ones(len(self.has))
        for _, rows, choice in self.steps(groups):
            propensity[rows] *= choice.propensity
        return propensity

    def inverse_propensity(self, groups: Sequence[int]) -> Floats:
        """Return inverse-propensity weights, which are zero for a row that lacks a group.

        A row without overlap keeps a weight of 1, since no complete row is like it.
        """
        inverse, no_overlap = np.ones(len(self.has)), np.zeros(len(self.has), dtype=bool)
        for _, rows, choice in self.steps(groups):
            no_overlap[rows] |= choice.no_overlap
            inverse[rows] /= np.where(no_overlap[rows], 1, choice.propensity)
        return inverse * (no_overlap | self.rows(groups))

    def no_overlap(self, groups: Sequence[int], *, whatever_y: bool = False) -> Bools:
        """Tell which rows are of a kind that never got these groups."""
        if not self.rows(groups).any():
            return self.rows([])
        no_overlap = np.zeros(len(self.has), dtype=bool)
        for _, rows, choice in self.steps(groups):
            no_overlap[rows] |= choice.unlearnable if whatever_y else choice.no_overlap
        return no_overlap
