"""Durations, deadlines and timestamps. Times are seconds since the epoch."""

import re
import warnings
from datetime import UTC, datetime

from natsbus.errors import Refused
from natsbus.model.text import quoted

_UNITS = {
    **dict.fromkeys(("ms",), 0.001),
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 86400),
    **dict.fromkeys(("w", "week", "weeks"), 604800),
}
_NUMBER = r"\d{1,9}(?:\.\d{1,9})?"
_LONGEST_TEXT = 80
_FURTHEST = 100 * 365 * 86400
_DEADLINE_HELP = "Give a duration such as 2h, or a date such as 2030-01-31T17:00."


def _span(text: str) -> float | None:
    text = text.strip().lower().removeprefix("in ").removeprefix("+")
    part = rf"({_NUMBER}) *([a-z]+) *"
    if len(text) > _LONGEST_TEXT or not re.fullmatch(f"(?:{part})+", text):
        return None
    parts = re.findall(part, text)
    if any(unit not in _UNITS for _, unit in parts):
        return None
    return sum(float(number) * _UNITS[unit] for number, unit in parts)


def duration(text: str) -> float:
    """Seconds from `90`, `10m` or `1h30m`."""
    seconds = float(text) if re.fullmatch(_NUMBER, text.strip()) else _span(text)
    if seconds is None:
        raise Refused(f"{quoted(text)} is not a duration. Write it as 30s, 10m or 1h30m.")
    return seconds


def moment(text: str, now: float) -> float:
    """A date in any common spelling. With no zone it is local time, and with no time the day's end."""
    from dateutil import parser

    text = text.strip()
    default = datetime.fromtimestamp(now).replace(hour=0, minute=0, second=0, microsecond=0)
    try:
        if len(text) > _LONGEST_TEXT or re.fullmatch(r"[-+]?\d{0,7}(\.\d+)?", text):
            raise ValueError(text)
        with warnings.catch_warnings(action="error", category=parser.UnknownTimezoneWarning):
            found = parser.parse(text.upper(), default=default)
            if re.search(r"(?<![\d./:-])\d\d?([./-])\d\d?(\1|\s|$)", text) and found != parser.parse(
                text.upper(), default=default, dayfirst=True
            ):
                raise Refused(f"{quoted(text)} could be day/month or month/day. Write it as YYYY-MM-DD.")
            timeless = found.hour != parser.parse(text.upper(), default=default.replace(hour=1)).hour
        return (found.replace(hour=23, minute=59, second=59) if timeless else found).timestamp()
    except (ValueError, OverflowError, Warning):
        raise Refused(f"{quoted(text)} is not a date. {_DEADLINE_HELP}") from None


def deadline(value: str | datetime, now: float) -> float:
    """A time to come, from a duration or a date."""
    if isinstance(value, datetime):
        due = value.timestamp()
    else:
        due = now + span if (span := _span(value)) is not None else moment(value, now)
    if not now < due < now + _FURTHEST:
        fault = "in the past" if due <= now else "over 100 years away"
        raise Refused(f"The deadline {quoted(value)} is {fault}. {_DEADLINE_HELP}")
    return due


def stamp(time: float) -> str:
    return datetime.fromtimestamp(time, UTC).isoformat(timespec="milliseconds")[:-6] + "Z"


def unstamp(text: str) -> float:
    return datetime.fromisoformat(text).timestamp()


def age(seconds: float) -> str:
    """A rough span for people: `42s`, `5m`, `3h`, `2d`."""
    for unit in "dhm":
        if seconds >= _UNITS[unit]:
            return f"{seconds // _UNITS[unit]:.0f}{unit}"
    return f"{max(seconds, 0):.0f}s"
