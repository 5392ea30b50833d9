"""Test notifications. The node sends them, since its variables and its desktop session may differ from a caller's.

A caller asks with an empty file. The node removes that, and later writes the fault, if any, into a second file.
"""

import asyncio
import secrets
import time
from collections.abc import Iterator
from pathlib import Path

from natsbus.core.errors import Unreachable
from natsbus.home.folder import Home, read_text, write_file
from natsbus.outbound.http import DeliveryFailed
from natsbus.outbound.notify import faults, notes, ntfy
from natsbus.outbound.notify.deliveries import GIVE_UP_SEC
from natsbus.outbound.notify.targets import Target, records_folder

_NOTE = notes.Note("natsbus", "This is a test. You are told here when you are needed.")
_TAKE_SEC = 15
_FINISH_SEC = 2 * GIVE_UP_SEC
_POLL_SEC = 0.05


async def run(home: Home, target: Target) -> str | None:
    """Send a test from this process. Gives the fault, if there is one."""
    part: faults.Part = "sending"
    try:
        await notes.deliver(home, target, _NOTE)
        faults.clear(home, target, part)
        if target.replies:
            part = "answers"
            await ntfy.check(target.replies)
            faults.clear(home, target, part)
    except DeliveryFailed as error:
        return faults.note(home, target, part, error)
    return None


async def ask_node(home: Home, target: Target) -> str | None:
    """Have the node send a test. Gives the fault, if there is one."""
    request = records_folder(home) / f"{target.key}.{secrets.token_hex(4)}.test"
    result = request.with_suffix(".result")
    write_file(request, "")
    began = time.monotonic()
    try:
        while (fault := read_text(result)) is None:
            limit_sec = _TAKE_SEC if request.exists() else _FINISH_SEC
            if time.monotonic() - began > limit_sec or not home.node.held():
                raise Unreachable("The node did not finish the test. Run `natsbus down` and `natsbus up`, and retry.")
            await asyncio.sleep(_POLL_SEC)
        return fault or None
    finally:
        request.unlink(missing_ok=True)
        result.unlink(missing_ok=True)


def take_requests(home: Home, target: Target) -> Iterator[Path]:
    for request in records_folder(home).glob(f"{target.key}.*.test"):
        request.unlink(missing_ok=True)
        yield request


async def answer(home: Home, target: Target, request: Path) -> None:
    fault = await run(home, target)
    write_file(request.with_suffix(".result"), fault or "")
