"""Which messages are wanted, apart from their words."""

import re
import time
from contextlib import suppress
from datetime import datetime, timedelta
from fnmatch import fnmatchcase
from typing import NamedTuple

from natsbus.errors import Refused
from natsbus.model import ids, times, wire
from natsbus.model.address import SYSTEM, Address, Site
from natsbus.model.channel import parse_channel
from natsbus.model.message import Envelope

_DAYS_AGO = {"today": 0, "yesterday": 1}


def party(address: Address, site: Site) -> str:
    """An address with all of its parts spelled out, for the patterns of a filter to match."""
    return f"{address.agent}/{address.slug}@{site.host_of(address)}"


def is_probe(message: Envelope) -> bool:
    """What `doctor` sends to test the bus goes to a box that no session could have."""
    return message.to.agent == SYSTEM.agent and not wire.is_box(message.to)


class Filter(NamedTuple):
    """Make one with `Filter.of`. The addresses are glob patterns over `party`."""

    sender: str = "*"
    to: str = "*"
    involving: str = "*"
    thread: str = "*"
    kind: str = "*"
    since: float = float("-inf")
    until: float = float("inf")

    @classmethod
    def of(
        cls,
        *,
        sender: str | None = None,
        to: str | None = None,
        involving: str | None = None,
        channel: str | None = None,
        thread: str | None = None,
        kind: str | None = None,
        since: str | None = None,
        until: str | None = None,
        now: float | None = None,
    ) -> "Filter":
        """From what a user typed. An agent stands for all of its sessions, on every host."""
        if to and channel:
            raise Refused("A message goes to an agent or to a channel. Give only one of them.")
        now = now or time.time()
        chosen = cls(
            _pattern(sender),
            _pattern(f"#{channel.strip().removeprefix('#')}" if channel else to),
            _pattern(involving),
            _thread(thread.strip()) if thread else "*",
            kind or "*",
            _time(since, now, day_start=True) if since else float("-inf"),
            _time(until, now, day_start=False) if until else float("inf"),
        )
        if chosen.since > chosen.until:
            raise Refused("The period ends before it starts. Swap the two dates.")
        return chosen

    def accepts(self, message: Envelope, site: Site) -> bool:
        sender, to = party(message.sender, site), party(message.to, site)
        return (
            not is_probe(message)
            and fnmatchcase(sender, self.sender)
            and fnmatchcase(to, self.to)
            and (fnmatchcase(sender, self.involving) or fnmatchcase(to, self.involving))
            and self.thread in ("*", ids.thread_of(message.id))
            and self.kind in ("*", message.kind)
            and self.since <= times.unstamp(message.ts) <= self.until
        )


def _pattern(typed: str | None) -> str:
    if not typed:
        return "*"
    if typed.strip().startswith("#"):
        channel = parse_channel(typed)
        return f"{channel.agent}/{channel.slug}@*"
    address = Address.parse(typed)
    return f"{address.agent}/{'*' if address.shared else address.slug}@{address.host or '*'}"


def _thread(typed: str) -> str:
    return ids.thread_of(typed.lower()) if ids.is_id(typed.lower()) else ids.thread_token(typed)


def _time(typed: str, now: float, *, day_start: bool) -> float:
    """A date, or a duration that counts back from now. A bare day is taken whole."""
    text = typed.strip().lower()
    if text in _DAYS_AGO:
        text = str(datetime.fromtimestamp(now).date() - timedelta(_DAYS_AGO[text]))
    elif re.search("[a-z]", text):
        with suppress(Refused):
            return now - times.duration(text.removesuffix("ago"))
    moment = times.moment(text, now)
    local = datetime.fromtimestamp(moment)
    if f"{local:%T}" != "23:59:59" or ":59" in text:
        return moment
    return local.replace(hour=0, minute=0, second=0).timestamp() if day_start else moment + 0.999
