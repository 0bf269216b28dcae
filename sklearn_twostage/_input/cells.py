"""What a single cell of an untyped column means."""

import datetime as dt
import re
from numbers import Number
from typing import Any

import numpy as np

_MISSING_TEXT = frozenset({"", "?", "na", "n/a", "#n/a", "nan", "null", "<na>", "nat"})
_NUMBER = re.compile(r"[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)", re.IGNORECASE)
_LOCAL_NUMBER = re.compile(r"[+\-\u2212]?[$€£]? ?\d+([.,'\s]\d+)* ?[%$€£]?")
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d.*)?")
_LOCAL_DATE = re.compile(r"(\d\d?[/.-]\d\d?[/.-]\d{4}|\d\d?/\d\d?/\d\d|\d{4}/\d\d?/\d\d?)( .*)?")


def is_missing(cell: Any) -> bool:
    """Tell whether a cell is None, NaN, NaT, ``pd.NA``, blank, or text such as "?" or "N/A"."""
    if isinstance(cell, str):
        return cell.strip().lower() in _MISSING_TEXT
    if isinstance(cell, Number | dt.date | np.datetime64):
        return bool(cell != cell)
    return cell is None or type(cell).__name__ == "NAType"


def as_number(cell: Any) -> float | None:
    """Return the number in a cell, in seconds for a duration, or None if it holds none."""
    if isinstance(cell, str):
        return float(cell) if _NUMBER.fullmatch(cell.strip()) else None
    if isinstance(cell, dt.timedelta):
        return cell.total_seconds()
    if isinstance(cell, np.timedelta64):
        return float(cell / np.timedelta64(1, "s"))
    if isinstance(cell, Number | np.bool_) and not isinstance(cell, complex):
        return float(cell)  # type: ignore[arg-type]
    return None


def as_date(cell: Any) -> float | None:
    """Return a date as seconds since 1970, or None. Without a time zone it is read as UTC."""
    if isinstance(cell, np.datetime64):
        return float((cell - np.datetime64(0, "s")) / np.timedelta64(1, "s"))
    if isinstance(cell, str) and _ISO_DATE.fullmatch(cell.strip()):
        try:
            cell = dt.datetime.fromisoformat(cell.strip().replace("Z", "+00:00"))
        except ValueError:
            return None
    if hasattr(cell, "to_timestamp"):  # a pandas Period
        cell = cell.to_timestamp()
    if isinstance(cell, dt.datetime):
        return (cell if cell.tzinfo else cell.replace(tzinfo=dt.timezone.utc)).timestamp()
    if isinstance(cell, dt.date):
        return (cell - dt.date(1970, 1, 1)).total_seconds()
    return None


def as_category(cell: Any) -> str:
    """Return a cell's name as a category, the same whether 1 arrives as 1, 1.0 or "1"."""
    if isinstance(cell, float | np.floating) and float(cell).is_integer():
        return str(int(cell))
    return str(cell).strip()


def depends_on_locale(cell: Any) -> bool:
    """Tell whether text is a number or date that countries read differently, such as "1,5"."""
    if not isinstance(cell, str) or as_number(cell) is not None:
        return False
    return bool(_LOCAL_NUMBER.fullmatch(cell.strip()) or _LOCAL_DATE.fullmatch(cell.strip()))
