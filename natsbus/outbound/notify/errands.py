"""Sending a courier on an errand, and waiting for it."""

import asyncio
import json
import signal
import subprocess
from contextlib import suppress
from enum import IntEnum
from typing import IO, Any

from natsbus.errors import Refused
from natsbus.home.folder import Home
from natsbus.home.programs import own_module
from natsbus.outbound.http import DeliveryFailed

GIVE_UP_SEC = 90
"""A courier ends itself after this long."""
MAX_URL = 4096
_POLL_SEC = 0.05


class Outcome(IntEnum):
    """A courier's exit code."""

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
    with _start(home, {"url": url}, subprocess.PIPE) as courier:
        description, _ = await asyncio.to_thread(courier.communicate)
    if courier.returncode:
        raise Refused(
            "Apprise cannot use that URL: it does not know the service, lacks a package for it, or misses a part. "
            "Write one such as ntfys://ntfy.sh/TOPIC, or the word desktop."
        )
    return dict(json.loads(description))


async def deliver(home: Home, errand: dict[str, Any], receipts: IO[str] | None) -> None:
    """Raises `DeliveryFailed`. After a success the courier writes the errand's `receipt` to `receipts`.

    Cancelling this leaves the courier to finish, which an asyncio subprocess would not.
    """
    try:
        courier = _start(home, errand, receipts or subprocess.DEVNULL)
    except OSError as error:
        raise DeliveryFailed(f"no process could be started: {error.strerror}") from None
    while courier.poll() is None:
        await asyncio.sleep(_POLL_SEC)
    code = courier.returncode
    if code:
        raise DeliveryFailed(_FAULTS.get(code, f"the process that sends it ended with code {code}"))


def _start(home: Home, errand: dict[str, Any], output: IO[str] | int) -> subprocess.Popen[bytes]:
    courier = subprocess.Popen(
        own_module("natsbus", "courier"),
        stdin=subprocess.PIPE,
        stdout=output,
        stderr=subprocess.DEVNULL,
        cwd="/",
        env=home.caller.child_variables(),
        start_new_session=True,
    )
    assert courier.stdin
    # An errand is far smaller than a pipe, so this never blocks. If the courier has died, its exit code says so.
    with suppress(BrokenPipeError), courier.stdin:
        courier.stdin.write(json.dumps(errand).encode())
    courier.stdin = None
    return courier
