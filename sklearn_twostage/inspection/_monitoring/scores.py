"""Turn raw columns into bounded scores, whose means show the ways in which a source can fail."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import ndtr, ndtri

from ..._data.columns import OTHER, ClippingReader, Column
from ..._data.tables import take_columns
from ..._storage.codec import stored
from ..._typing import Bools, Floats, Ints, Table
from .._text import percent

#: The quantiles that summarise a number, as normal scores.
_KNOTS = np.linspace(-2.75, 2.75, 23)
#: A category has a score of its own if it is among the commonest so many, with so many rows.
_MAX_LEVELS, _LEVEL_ROWS = 30, 5
#: Of a wider block, only so many columns are watched one by one.
_MAX_COLUMNS = 200
#: Up to this width, the basis lets each number act along a broken line with these bends.
_CURVED_COLUMNS, _BENDS = 50, np.array([-0.8, 0, 0.8])
#: With this share of zeros, which no factor moves, the other values get a score of their own.
_MANY_ZEROS = 0.25
#: Single precision changes a number by less than this share.
_ROUNDING = 1e-6
#: Each kind of score's claim on ``alpha``. A failure of the first two kinds is rarely subtle.
WEIGHTS = {"gaps": 0.05, "unseen": 0.05, "level": 1.0, "size": 1.0, "spread": 0.5, "share": 1.0}


class Aspect(NamedTuple):
    """What a score measures."""

    column: int
    kind: str
    weight: float
    level: int = 0


@stored("monitor_quantiles")
@dataclass(frozen=True)
class Quantiles:
    """A map between numbers and their normal scores. Ties get the middle of their ranks."""

    values: Floats
    scores: Floats

    @classmethod
    def of(cls, values: Floats) -> "Quantiles":
        ranked = np.sort(values)
        knots = np.unique(ranked[(ndtr(_KNOTS) * len(ranked)).astype(int)])
        ranks = np.searchsorted(ranked, knots) + np.searchsorted(ranked, knots, "right")
        return cls(knots, ndtri(ranks / (2 * len(ranked))))

    def score(self, values: Floats) -> Floats:
        return np.nan_to_num(np.interp(values, self.values, self.scores))

    def value(self, score: float) -> float:
        return float(np.interp(score, self.scores, self.values))


@stored("monitor_number")
@dataclass(frozen=True)
class Number:
    quantiles: Quantiles
    sizes: Quantiles | None  # of the values that are not zero, if many are
    lowest: float
    highest: float
    least: float  # the smallest size but zero, if many values are zero
    decimals: int | None

    @classmethod
    def of(cls, values: Floats) -> "Number":
        sizes = np.abs(values[values != 0])
        has_zeros = len(sizes) < (1 - _MANY_ZEROS) * len(values) and len(np.unique(sizes)) > 2
        decimals = next((d for d in range(6) if _is_round(values, d).all()), None)
        own, least = (Quantiles.of(sizes), float(sizes.min())) if has_zeros else (None, 0.0)
        ends = float(values.min()), float(values.max())
        return cls(Quantiles.of(values), own, *ends, least, decimals)

    def scores(self, values: Floats) -> dict[tuple[str, int], Floats]:
        slack = _ROUNDING * np.abs(values)
        unseen = (values + slack < self.lowest) | (values - slack > self.highest)
        unseen |= (values != 0) & (np.abs(values) + slack < self.least)
        if self.decimals is not None:
            unseen |= ~_is_round(values, self.decimals) & ~np.isnan(values)
        found, level = {"unseen": 1.0 * unseen}, self.quantiles.score(values)
        if (n_knots := len(self.quantiles.values)) > 1:
            found["level"] = level
        if self.sizes is not None:
            found["size"] = self.sizes.score(np.abs(values)) * (values != 0)
        elif n_knots > 2:
            found["spread"] = level**2
        return {(kind, 0): score for kind, score in found.items()}

    def basis(self, values: Floats, curved: bool) -> Floats:
        level = self.quantiles.score(values)[:, None]
        if curved and len(self.quantiles.values) > 2:
            return np.column_stack([level, np.maximum(level - _BENDS, 0)])
        return level

    def usual(self) -> str:
        rounded = {None: "", 0: ", in whole numbers"}.get(self.decimals)
        rounded = f", to {self.decimals} decimals" if rounded is None else rounded
        start = (
            f"0, or from {self.least:.4g}"
            if self.lowest == 0 < self.least
            else f"from {self.lowest:.4g}"
        )
        return f"{start} to {self.highest:.4g}{rounded}"


@stored("monitor_categories")
@dataclass(frozen=True)
class Categories:
    names: list[str]

    def scores(self, values: Floats) -> dict[tuple[str, int], Floats]:
        shares = {("share", k): 1.0 * (values == k) for k in range(len(self.names))}
        return {("unseen", 0): 1.0 * (values == OTHER)} | shares

    def basis(self, values: Floats, curved: bool) -> Floats:
        return 1.0 * (values[:, None] == np.arange(len(self.names)))

    def usual(self) -> str:
        return f"of {len(self.names)} common categories"


@stored("monitor_block")
@dataclass(frozen=True)
class Block:
    """The cheap columns or a group's, as the reference has them. No rare value is kept."""

    names: list[Any]
    positions: Ints
    reader: ClippingReader
    scales: list[Number | Categories | None]  # None for dates, which move on, and for free text
    has_gaps: Bools

    @classmethod
    def fit(cls, table: Table, names: list[Any], rows: Ints) -> "Block":
        """Describe some ``rows`` of a table, which must be at least one."""
        positions = np.arange(len(names))
        if len(names) > _MAX_COLUMNS:
            filled = table.getnnz(axis=0) if sparse.issparse(table) else np.zeros(len(names))
            positions = np.sort(np.argsort(-filled, kind="stable")[:_MAX_COLUMNS])
        reader, scales = ClippingReader(lenient=True), list[Number | Categories | None]()
        reader.watch, cells = False, take_columns(table, positions)
        matrix = reader.fit(cells).transform(cells)[rows] if names else np.empty((len(rows), 0))
        for j, values in enumerate(matrix.T):
            column, values = reader.columns[j], values[~np.isnan(values)]
            if column.categorical:
                reader.columns[j] = _with_common_levels(column, values)
                scales.append(Categories(list(reader.columns[j].codes)))
            else:
                is_number = column.kind in ("number", "duration") and len(values)
                scales.append(Number.of(values) if is_number else None)
        watched = [names[j] for j in positions.tolist()]
        return cls(watched, positions, reader, scales, np.isnan(matrix).sum(axis=0) > 0)

    def read(self, table: Table) -> Floats:
        if not self.names:
            return np.empty((table.shape[0], 0))
        return self.reader.transform(take_columns(table, self.positions))

    def basis(self, matrix: Floats, *, curved: bool) -> Floats:
        """Return functions of the columns, from which other scores can be predicted."""
        curved &= len(self.names) <= _CURVED_COLUMNS
        pairs = zip(self.scales, matrix.T, strict=True)
        parts = [scale.basis(values, curved) for scale, values in pairs if scale]
        return np.hstack([np.isnan(matrix[:, self.has_gaps]), *parts])

    def scores(self, matrix: Floats) -> tuple[list[Aspect], Floats]:
        aspects, scores = [], list[Floats]([np.empty((len(matrix), 0))])
        for j, (scale, values) in enumerate(zip(self.scales, matrix.T, strict=True)):
            own = {("gaps", 0): 1.0 * np.isnan(values)} | (scale.scores(values) if scale else {})
            n_levels = sum(kind == "share" for kind, _ in own)
            for kind, level in own:
                weight = WEIGHTS[kind] / (n_levels if kind == "share" else 1)
                aspects.append(Aspect(j, kind, weight, level))
            scores += own.values()
        return aspects, np.column_stack(scores)

    def describe(self, aspect: Aspect, observed: float, expected: float) -> str:
        """Say how a score's mean differs, in the rest of a sentence about its column."""
        scale: Any = self.scales[aspect.column]
        shares = f"{percent(observed)} of the rows, where {percent(max(expected, 0))} was expected"
        direction = "higher" if observed > expected else "lower"
        if aspect.kind == "gaps":
            return f"is missing in {shares}"
        if aspect.kind == "unseen":
            return f"is unlike the reference's values ({scale.usual()}) in {shares}"
        if aspect.kind == "share":
            return f"is {scale.names[aspect.level]!r} in {shares}"
        if aspect.kind == "spread":
            return f"varies {'more' if observed > expected else 'less'} than expected"
        now, usual = (scale.quantiles.value(score) for score in (observed, expected))
        if aspect.kind == "size" or len(scale.quantiles.values) <= len(_KNOTS) // 2:
            return f"reads {direction} than expected"
        return f"reads {direction}: typically {now:.4g}, where {usual:.4g} was expected"


def _is_round(values: Floats, decimals: int) -> Bools:
    return np.abs(values - np.round(values, decimals)) <= _ROUNDING * np.abs(values)


def _with_common_levels(column: Column, codes: Floats) -> Column:
    counts = np.bincount(codes[codes >= 0].astype(np.intp), minlength=len(column.codes))
    common = np.argsort(-counts, kind="stable")[:_MAX_LEVELS].tolist()
    new = {old: k for k, old in enumerate(code for code in common if counts[code] >= _LEVEL_ROWS)}
    name_of = {code: name for name, code in column.codes.items()}
    kept = {name_of[old]: k for old, k in new.items()}
    return replace(
        Column(column.kind, kept),
        aliases={cell: new[int(old)] for cell, old in column.aliases.items() if old in new},
        merged={name: usual for name, usual in (column.merged or {}).items() if usual in kept},
    )
