"""Times are integer nanoseconds since the Unix epoch. No conversion here passes through a float."""

import re
import time
from datetime import UTC, datetime, timedelta

from goalstate.errors import InputError

SECOND = 10**9
DAY = 86_400 * SECOND

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_DIGITS = re.compile(r"-?[0-9]{1,30}")
_FRACTION = re.compile(r"([\dWw-]{7,10}\D\d\d:?\d\d:?\d\d)[.,]([0-9]+)(.*)")
_FORMS = "integer nanoseconds since the Unix epoch, or ISO 8601 with an offset"


def system_clock() -> int:
    """Now, to the microsecond, so that a recorded time survives a trip through `datetime`."""
    # Looked up on each call, which is what lets freezegun replace it.
    return (time.time_ns() + 500) // 1000 * 1000


def to_nanoseconds(value: object) -> int:
    """Read an integer, a string of digits, ISO 8601 with an offset, or an aware datetime."""
    if hasattr(value, "__index__") and not isinstance(value, bool):  # NumPy's integers too
        instant = int(value.__index__())
    elif isinstance(value, datetime):
        instant = _from_datetime(value)
    elif isinstance(value, str) and len(value) < 100:
        instant = int(value) if _DIGITS.fullmatch(value) else _from_iso(value)
    elif isinstance(value, float):
        raise InputError(f"a float has lost digits of the time; give {_FORMS}")
    else:
        raise InputError(f"not a time; give {_FORMS}")
    if not -(2**63) <= instant < 2**63:
        raise InputError("the time is outside the years 1678 to 2261; is it in nanoseconds?")
    return instant


def to_moment(value: object) -> int:
    """A time to look back to. A short string of digits is a year, a date or seconds, not 1970."""
    if isinstance(value, str) and value.isdecimal() and len(value) < 18:
        raise InputError(f"{value!r} is ambiguous as a time; give one like 2026-03-01T00:00Z")
    return to_nanoseconds(value)


def span_nanoseconds(span: timedelta) -> int:
    return span // _MICROSECOND * 1000


def to_datetime(instant: int) -> datetime:
    """The UTC datetime, cut to the microsecond."""
    return _EPOCH + timedelta(microseconds=instant // 1000)


def to_iso(instant: int) -> str:
    """ISO 8601 in UTC, with every digit that is not a trailing zero."""
    fraction = f".{instant % 10**9:09d}".rstrip("0").rstrip(".")
    return f"{to_datetime(instant):%Y-%m-%dT%H:%M:%S}{fraction}Z"


def when(moment: datetime) -> str:
    """A UTC datetime, for a person to read."""
    return f"{moment:%Y-%m-%d %H:%M:%S} UTC"


def _from_datetime(moment: datetime) -> int:
    if moment.utcoffset() is None:
        raise InputError(f"{moment.isoformat()} has no time zone; add Z or an offset like +02:00")
    return span_nanoseconds(moment - _EPOCH) + getattr(moment, "nanosecond", 0)  # pandas has them


def _from_iso(text: str) -> int:
    # `datetime` keeps six digits of a second, so the fraction is read apart.
    whole, fraction = text, ""
    if parts := _FRACTION.fullmatch(text):
        whole, fraction = parts[1] + parts[3], parts[2].rstrip("0")
    if "." in whole or "," in whole:  # `datetime` would take it for a fraction of a second
        raise InputError(f"{text!r} is not a time: only its seconds may have a fraction")
    if len(fraction) > 9:
        raise InputError(f"{text} is finer than a nanosecond")
    try:
        moment = datetime.fromisoformat(whole.upper())
    except ValueError:
        raise InputError(f"{text!r} is not a time; give {_FORMS}") from None
    return _from_datetime(moment) + int(fraction.ljust(9, "0"))
