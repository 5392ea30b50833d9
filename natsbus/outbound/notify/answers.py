"""Turning a tap on a button into the owner's answer."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from functools import partial

from natsbus.bus.host import Host
from natsbus.bus.mail import answering
from natsbus.bus.mail.drafts import Draft
from natsbus.bus.outages import persist
from natsbus.bus.session import Session
from natsbus.core import times
from natsbus.core.address import OWNER
from natsbus.core.errors import Refused, StoreFull
from natsbus.outbound.http import DeliveryFailed
from natsbus.outbound.notify import faults, ntfy
from natsbus.outbound.notify.targets import Target

log = logging.getLogger(__name__)

_FIRST_PAUSE_SEC = 1
_LONGEST_PAUSE_SEC = 30
"""The pause doubles with each connection in a row that ends sooner than this."""


async def listen(host: Host, target: Target, caught_up: Callable[[], Awaitable[None]]) -> None:
    """Take a target's answers until cancelled. It starts with all that the server has kept, as a repeat is harmless.

    `caught_up` returns once this host would know if the question had been answered on another.
    """
    since = "all"
    pause_sec = _FIRST_PAUSE_SEC
    while True:
        began = time.monotonic()
        try:
            async with aclosing(ntfy.arrivals(target, since)) as arrivals:
                async for arrival in arrivals:
                    faults.clear(host.home, target, "answers")
                    if arrival.tap:
                        await caught_up()
                        await persist(partial(_answer, host, arrival.tap))
                    since = arrival.cursor
        except (DeliveryFailed, StoreFull) as error:
            faults.note(host.home, target, "answers", error)
        if time.monotonic() - began > _LONGEST_PAUSE_SEC:
            pause_sec = _FIRST_PAUSE_SEC
        await asyncio.sleep(pause_sec)
        pause_sec = min(2 * pause_sec, _LONGEST_PAUSE_SEC)


async def _answer(host: Host, tap: ntfy.Tap) -> None:
    """A code works once, because the answer closes its question. The key covers a crash between those two writes."""
    await host.ready()
    still_open = {entry.id for entry in await host.owner_mail.entries()}
    question = await host.mail.find(tap.message_id) if tap.message_id in still_open else None
    if question is None:
        return
    if question.response_by and tap.at > times.unstamp(question.response_by):
        return
    draft = Draft(question.choices[tap.position], "response", key=f"tap {question.id}", made_up_key=True)
    try:
        await answering.reply(Session(host, OWNER, person=True), question.id, draft, choose_type=False)
    except StoreFull:
        raise
    except Refused as error:
        log.warning("the tapped answer to %s was refused: %s", question.id, error)
