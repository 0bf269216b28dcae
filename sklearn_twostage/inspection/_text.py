"""Tables as plain text."""

import math
from collections.abc import Iterable, Sequence
from typing import Any


def money_format(amounts: Iterable[float]) -> str:
    """Return one format for all amounts, which shows three digits of the largest."""
    largest = max((abs(amount) for amount in amounts if math.isfinite(amount)), default=0) or 1.0
    return f",.{max(0, 2 - math.floor(math.log10(largest)))}f"


def with_interval(value: float, low: float, high: float, spec: str) -> str:
    return f"{value:{spec}}" + ("" if math.isnan(low) else f" [{low:{spec}}, {high:{spec}}]")


def percent(share: float) -> str:
    return "-" if math.isnan(share) else f"{share:.1%}"


def few_of(names: Sequence[Any], limit: int) -> str:
    """List some names, or the first ones and the number of the others."""
    shown = names if len(names) <= limit else names[: limit - 1]
    return ", ".join(map(str, shown)) + f" and {len(names) - len(shown)} more" * (
        shown is not names
    )


def align(table: list[list[str]]) -> list[str]:
    """Return the lines of a table, with the first column to the left and the others right."""
    first, *widths = (max(map(len, column)) for column in zip(*table, strict=True))
    return [
        "  ".join([name.ljust(first), *map(str.rjust, cells, widths)]).rstrip()
        for name, *cells in table
    ]
