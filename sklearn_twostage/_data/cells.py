"""What a single cell of an untyped column means."""

import datetime as dt
import re
import unicodedata
from collections.abc import Container
from numbers import Number
from typing import Any, Literal, TypeAlias

import numpy as np

#: What a cell measures, and how much of it: dates and durations are in seconds.
Measure: TypeAlias = tuple[Literal["number", "date", "duration"], float]

_MISSING_TEXT = frozenset({"", "?", "na", "n/a", "#n/a", "nan", "null", "<na>", "nat"})
#: What ``astype(str)`` makes of a gap. Nobody declares these as categories on purpose.
PRINTED_GAPS = frozenset({"", "nan", "NaN", "<NA>", "NaT"})
_TRUTH = {"false": 0.0, "true": 1.0}
_DIGITS = r"[+-]?(\d+(\.\d*)?|\.\d+)(e[+-]?\d+)?"
_NUMBER = re.compile(rf"{_DIGITS}|[+-]?inf(inity)?", re.IGNORECASE)
_CLOCK = re.compile(r"(?:(-?\d+) days?,? \+?)?(\d\d?):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?")
_ISO_DATE = re.compile(r"(\d{4}-\d\d-\d\d)(?:([T ]\d\d:\d\d(?::\d\d)?)(\.\d+)? ?(.*))?")
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_LOCAL = re.compile(
    r"\(?[+\-\u2212]?[$€£]? ?-?[.,]?\d+([.,'\s]\d+)*(e[+-]\d+)? ?[%$€£]?\)?"
    r"|(\d\d?[/.-]\d\d?[/.-]\d{4}|\d\d?/\d\d?/\d\d|\d{4}[/-]\d\d?[/-]\d\d?)([ ,T].*)?"
    rf"|([a-z]+, )?(\d\d?[ -]?{_MONTH}|{_MONTH} \d\d?),?[ -]?\d\d(\d\d)?([ ,:].*)?"
    r"|\d\d?:\d\d(:\d\d)? ?[ap]m",
    re.IGNORECASE,
)
_WITH_UNIT = re.compile(r"(?:[<>≤≥~]=? ?)?[+-]?\d+(?:[.,]\d+)* ?([^\d\s]*)")
_AMID_TEXT = re.compile(r"(\D*?)[+\-\u2212]?(\d+(?:[.,'\s]\d+)*)(\D.*)?")
_CURRENCY = re.compile("aud|brl|cad|chf|cny|czk|dkk|eur|gbp|inr|jpy|kr|nok|pln|rs|sek|usd")


def _decoded(cell: Any) -> Any:
    return cell.decode(errors="backslashreplace") if isinstance(cell, bytes) else cell


def is_missing(cell: Any, words: Container[str] = ()) -> bool:
    """Tell whether a cell is None, NaN, NaT, ``pd.NA``, blank, or text such as "?" or "N/A".

    Text among ``words`` is a value all the same.
    """
    if isinstance(cell, str | bytes):
        text = _decoded(cell).strip()
        return text.lower() in _MISSING_TEXT and text not in words
    if isinstance(cell, Number | dt.date | np.datetime64):
        return bool(cell != cell)
    return cell is None or type(cell).__name__ == "NAType"


def declared_words(values: np.ndarray, declared: bool) -> frozenset[str]:
    """Return the categories of a categorical type, such as "NA", that plain text takes for gaps."""
    cells = set(values.tolist()) if declared else ()
    words = {cell.strip() for cell in cells if isinstance(cell, str) and is_missing(cell)}
    return frozenset(words - PRINTED_GAPS)


def is_null(cell: Any) -> bool:
    """Tell whether a cell is missing by its type, whatever text may say."""
    return not isinstance(cell, str) and is_missing(cell)


def measure(cell: Any) -> Measure | None:
    """Return what a present cell measures, or None for a name.

    A date counts from 1970, in UTC unless it has a time zone. A time of day is the duration
    since midnight.
    """
    if isinstance(cell, str | bytes):
        return _measure_text(_decoded(cell).strip())
    if isinstance(cell, np.timedelta64):
        return "duration", float(cell / np.timedelta64(1, "s"))
    if isinstance(cell, Number | np.bool_) and not isinstance(cell, complex):
        try:
            return "number", float(cell)  # type: ignore[arg-type]
        except OverflowError:
            return "number", np.inf
    if isinstance(cell, dt.timedelta):
        return "duration", cell.total_seconds()
    if isinstance(cell, dt.time):
        minutes = 60 * cell.hour + cell.minute
        return "duration", 60 * minutes + cell.second + cell.microsecond / 1e6
    if isinstance(cell, np.datetime64):
        return "date", float((cell - np.datetime64(0, "s")) / np.timedelta64(1, "s"))
    if type(cell).__name__ == "Period":
        cell = cell.to_timestamp()
    if isinstance(cell, dt.datetime):
        return "date", (cell if cell.tzinfo else cell.replace(tzinfo=dt.timezone.utc)).timestamp()
    if isinstance(cell, dt.date):
        return "date", (cell - dt.date(1970, 1, 1)).total_seconds()
    return None


def _measure_text(text: str) -> Measure | None:
    if _NUMBER.fullmatch(text):
        return "number", float(text)
    if is_truth_text(text):
        return "number", _TRUTH[text.lower()]
    if match := _CLOCK.fullmatch(text):
        days, hours, minutes, seconds = map(float, match.groups("0"))
        return "duration", ((24 * days + hours) * 60 + minutes) * 60 + seconds
    if match := _ISO_DATE.fullmatch(text):
        # Python 3.10 reads only some fractions and time zones, so those are taken apart here.
        day, time, fraction, zone = match.groups("")
        zone = "" if zone in ("Z", "UTC") else re.sub(r"^([+-]\d\d)(\d\d)?$", _full_zone, zone)
        try:
            moment = dt.datetime.fromisoformat(day + time + zone)
        except ValueError:
            return None
        moment = moment if moment.tzinfo else moment.replace(tzinfo=dt.timezone.utc)
        return "date", moment.timestamp() + float(fraction or 0)
    return None


def _full_zone(match: re.Match[str]) -> str:
    return ":".join(match.groups("00"))


def as_category(cell: Any) -> str:
    """Return a cell's name as a category, the same whether 1 arrives as 1, 1.0 or "1"."""
    if isinstance(cell, float | np.floating) and float(cell).is_integer():
        return str(int(cell))
    return str(_decoded(cell)).strip()


def is_truth_text(cell: Any) -> bool:
    return isinstance(cell, str | bytes) and as_category(cell).lower() in _TRUTH


def depends_on_locale(name: str) -> bool:
    """Tell whether a name is a number or date in some country's style, such as "1,5"."""
    return bool(_LOCAL.fullmatch(name))


def text_around_amount(name: str) -> tuple[str, str] | None:
    """Return what stands before and after the number of "CHF 12" or "5 mg / dl", else None.

    Codes such as "ward 12" and "E11.9" are names. So text may stand first only if it is a
    currency, or is set apart from a number with decimals.
    """
    if not (match := _AMID_TEXT.fullmatch(name)):
        return None
    before, number, after = match.groups("")
    word = before.strip(" .-").lower()
    is_currency = "Sc" in map(unicodedata.category, word) or _CURRENCY.fullmatch(word)
    is_amount = not word or is_currency or (before[-1] == " " and not number.isdigit())
    return (word, after.strip()) if is_amount else None


def unit_of(name: str) -> str | None:
    """Return the unit of a name such as "12 kg", "" for one such as "<5", and else None."""
    match = _WITH_UNIT.fullmatch(name)
    return match[1] if match else None
