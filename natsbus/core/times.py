"""Durations, deadlines and timestamps. Times are seconds since the epoch."""

import re
import warnings
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from natsbus.core.errors import Refused
from natsbus.core.text import quoted

_UNITS = {
    "ms": 0.001,
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 86400),
    **dict.fromkeys(("w", "week", "weeks"), 604800),
}
_NUMBER = r"\d{1,9}(?:\.\d{1,9})?"
_NUMBER_AND_UNIT = rf"({_NUMBER}) *([a-z]+) *"
_BARE_NUMBER = r"[-+]?\d{0,7}(\.\d+)?"
"""dateutil would take this for a day or a year. With eight digits it is a date, such as 20300131."""
_DAY_AND_MONTH = r"(?<![\d./:-])\d\d?([./-])\d\d?(\1|\s|$)"
"""Two short numbers that no year comes before, such as 3/4."""
_TIME_OF_DAY = r"\d\d?(:\d\d){0,2} *([ap]m)?"
_DAYS_AGO = {"today": 0, "yesterday": 1}
_LONGEST_TEXT = 80
_FURTHEST = 100 * 365 * 86400
_DEADLINE_HELP = "Give a duration such as 2h, or a date such as 2030-01-31T17:00."


def _span(text: str) -> float | None:
    """Seconds from numbers with units, such as `1h30m` or `in 2 days`. Gives None for any other text."""
    text = text.strip().lower().removeprefix("in ").removeprefix("+")
    if len(text) > _LONGEST_TEXT or not re.fullmatch(f"(?:{_NUMBER_AND_UNIT})+", text):
        return None
    parts = re.findall(_NUMBER_AND_UNIT, text)
    if any(unit not in _UNITS for _, unit in parts):
        return None
    return sum(float(number) * _UNITS[unit] for number, unit in parts)


def duration(text: str) -> float:
    """Seconds from `90`, `10m` or `1h30m`."""
    if re.fullmatch(_NUMBER, text.strip()):
        return float(text)
    seconds = _span(text)
    if seconds is None:
        raise Refused(f"{quoted(text)} is not a duration. Write it as 30s, 10m or 1h30m.")
    return seconds


def moment(text: str, now: float) -> float:
    """A date in any common spelling. With no zone it is local time, and with no time the day's end."""
    text = text.strip()
    today = datetime.fromtimestamp(now).replace(hour=0, minute=0, second=0, microsecond=0)
    try:
        return _parse_date(text, today).timestamp()
    except (ValueError, OverflowError, Warning):
        raise Refused(f"{quoted(text)} is not a date. {_DEADLINE_HELP}") from None


def _parse_date(text: str, today: datetime) -> datetime:
    from dateutil import parser

    if len(text) > _LONGEST_TEXT or re.fullmatch(_BARE_NUMBER, text):
        raise ValueError(text)
    # dateutil knows the names of zones only in capitals. Of an unknown zone it merely warns.
    capitals = text.upper()
    with warnings.catch_warnings(action="error", category=parser.UnknownTimezoneWarning):
        found = parser.parse(capitals, default=today)
        if re.search(_DAY_AND_MONTH, text):
            with_day_first = parser.parse(capitals, default=today, dayfirst=True)
            if found != with_day_first:
                raise Refused(f"{quoted(text)} could be day/month or month/day. Write it as YYYY-MM-DD.")
        with_other_default = parser.parse(capitals, default=today.replace(hour=1))
    # If the hour follows the default, the text has no time of day.
    if found.hour != with_other_default.hour:
        return found.replace(hour=23, minute=59, second=59)
    return found


class Period(NamedTuple):
    start: float
    end: float


def period(typed: str, now: float) -> Period:
    """The time that a user means: the whole of a bare day, and otherwise one instant."""
    text = typed.strip().lower()
    if text in _DAYS_AGO:
        today = datetime.fromtimestamp(now).date()
        text = str(today - timedelta(days=_DAYS_AGO[text]))
    elif re.search("[a-z]", text):
        with suppress(Refused):  # It may be a date with the name of a month instead.
            instant = now - duration(text.removesuffix("ago"))
            return Period(instant, instant)

    # A day without a time is read as its last second.
    instant = moment(text, now)
    local = datetime.fromtimestamp(instant)
    is_bare_day = f"{local:%T}" == "23:59:59" and ":59" not in text
    if not is_bare_day:
        return Period(instant, instant)
    midnight = local.replace(hour=0, minute=0, second=0)
    return Period(midnight.timestamp(), instant + 0.999)


def start(typed: str, now: float) -> float:
    """The time that `since` names. A time of day that is still to come today means yesterday's."""
    found = period(typed, now).start
    if found > now and re.fullmatch(_TIME_OF_DAY, typed.strip().lower()):
        return (datetime.fromtimestamp(found) - timedelta(days=1)).timestamp()
    return found


def deadline(value: str | datetime, now: float) -> float:
    """A time to come, from a duration or a date."""
    due = _due(value, now)
    if due <= now:
        raise Refused(f"The deadline {quoted(value)} is in the past. {_DEADLINE_HELP}")
    if due >= now + _FURTHEST:
        raise Refused(f"The deadline {quoted(value)} is over 100 years away. {_DEADLINE_HELP}")
    return due


def _due(value: str | datetime, now: float) -> float:
    if isinstance(value, datetime):
        return value.timestamp()
    span = _span(value)
    if span is None:
        return moment(value, now)
    return now + span


def stamp(time: float) -> str:
    """The time as stored messages have it, such as `2030-01-31T17:00:00.000Z`."""
    text = datetime.fromtimestamp(time, UTC).isoformat(timespec="milliseconds")
    return text.removesuffix("+00:00") + "Z"


def unstamp(text: str) -> float:
    return datetime.fromisoformat(text).timestamp()


def age(seconds: float) -> str:
    """A rough span for people: `42s`, `5m`, `3h`, `2d`."""
    for unit in "dhm":
        if seconds >= _UNITS[unit]:
            return f"{seconds // _UNITS[unit]:.0f}{unit}"
    return f"{max(seconds, 0):.0f}s"
