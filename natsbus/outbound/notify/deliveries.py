"""Sending a sender on a delivery, and waiting for it."""

import asyncio
import json
import signal
import subprocess
from contextlib import suppress
from enum import IntEnum
from typing import IO, Any

from natsbus.core.errors import Refused
from natsbus.home.folder import Home
from natsbus.home.programs import own_module
from natsbus.outbound.http import DeliveryFailed

GIVE_UP_SEC = 90
"""A sender ends itself after this long."""
MAX_URL = 4096
_POLL_SEC = 0.05


class Outcome(IntEnum):
    """A sender's exit code."""

    DONE = 0
    BAD_URL = 10
    NOT_TAKEN = 11
    NOT_SHOWN = 12


_FAULTS: dict[int, str] = {
    Outcome.BAD_URL: "Apprise cannot use the URL",
    Outcome.NOT_TAKEN: "the service did not answer, or refused it",
    Outcome.NOT_SHOWN: "the desktop did not show it",
    -signal.SIGALRM: f"it took over {GIVE_UP_SEC} seconds",
}


async def describe(home: Home, url: str) -> dict[str, Any]:
    """Have Apprise check a URL. Gives its `label`, and under `ntfy` the parts of such a URL."""
    if len(url) > MAX_URL or not url.isprintable():
        raise Refused(f"A URL is one line of up to {MAX_URL:,} characters. Give one URL at a time.")
    with _start(home, {"url": url}, subprocess.PIPE) as sender:
        description, _ = await asyncio.to_thread(sender.communicate)
    if sender.returncode:
        raise Refused(
            "Apprise cannot use that URL: it does not know the service, lacks a package for it, or misses a part. "
            "Write one such as ntfys://ntfy.sh/TOPIC, or the word desktop."
        )
    return dict(json.loads(description))


async def deliver(home: Home, delivery: dict[str, Any], receipts: IO[str] | None) -> None:
    """Raises `DeliveryFailed`. After a success the sender writes the delivery's `receipt` to `receipts`.

    Cancelling this leaves the sender to finish, which an asyncio subprocess would not.
    """
    try:
        sender = _start(home, delivery, receipts or subprocess.DEVNULL)
    except OSError as error:
        raise DeliveryFailed(f"no process could be started: {error.strerror}") from None
    while sender.poll() is None:
        await asyncio.sleep(_POLL_SEC)
    code = sender.returncode
    if code:
        raise DeliveryFailed(_FAULTS.get(code, f"the process that sends it ended with code {code}"))


def _start(home: Home, delivery: dict[str, Any], output: IO[str] | int) -> subprocess.Popen[bytes]:
    sender = subprocess.Popen(
        own_module("natsbus", "sender"),
        stdin=subprocess.PIPE,
        stdout=output,
        stderr=subprocess.DEVNULL,
        cwd="/",
        env=home.caller.child_variables(),
        start_new_session=True,
    )
    assert sender.stdin
    # A delivery is far smaller than a pipe, so this never blocks. If the sender has died, its exit code says so.
    with suppress(BrokenPipeError), sender.stdin:
        sender.stdin.write(json.dumps(delivery).encode())
    sender.stdin = None
    return sender
