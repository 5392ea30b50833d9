"""Whether the server has turned writes away. Its log is the only place where it says so."""

import re
from datetime import datetime, timedelta
from pathlib import Path

_REMEMBERED = timedelta(days=1)
# The server gives this warning no number, so its fixed text is the only thing to go by.
_WARNING = re.compile(rb"(\d{4}/\d\d/\d\d \d\d:\d\d:\d\d)\S* \[WRN\] Dropping messages due to excessive stream ingest")


def last_flood(server_log: Path) -> datetime | None:
    """The local time at which the line of writes last overflowed, if that was within a day."""
    try:
        stamps = _WARNING.findall(server_log.read_bytes())
    except OSError:
        return None
    if not stamps:
        return None
    when = datetime.strptime(stamps[-1].decode(), "%Y/%m/%d %H:%M:%S")
    if datetime.now() - when > _REMEMBERED:
        return None
    return when
