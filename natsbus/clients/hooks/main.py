"""`natsbus hook`. A client takes exit code 2 as an order to erase a prompt or repeat a stop, so failures exit 0.

With no node, the user waits for these imports at every prompt. So each path imports only what it needs.
"""

import asyncio
import gc
import os
from contextlib import suppress
from typing import NoReturn

from natsbus.clients.hooks.call import USAGE, Call
from natsbus.core.caller import WORKER_VARIABLE
from natsbus.core.errors import BusError
from natsbus.core.text import printable
from natsbus.ipc.call import Call as Start
from natsbus.ipc.invocation import Invocation
from natsbus.ipc.local_call import LocalCall


def run_directly(start: Start) -> NoReturn:
    """Run a hook in this process, and end it."""
    gc.freeze()  # Collecting what has been imported takes time and finds nothing.
    code = 0
    with suppress(KeyboardInterrupt):
        code = asyncio.run(run_hook(LocalCall(start)))
    os._exit(code)  # This skips the interpreter's teardown, which the user would wait for.


async def run_hook(invocation: Invocation) -> int:
    """Answer a hook, and give its exit code."""
    try:
        return await _run(invocation)
    except Exception as error:
        cause = str(error) if isinstance(error, BusError | OSError) else f"unexpected {error!r}"
        with suppress(OSError):
            invocation.write_error(f"natsbus: {printable(cause)}\n")
        return 0


async def _run(invocation: Invocation) -> int:
    if {"-h", "--help"} & set(invocation.arguments):
        invocation.write(f"{USAGE}\n")
        return 0
    if invocation.caller.variable("NATSBUS_JOB"):  # The dispatcher owns a job's mail.
        return 0
    if invocation.caller.variable(WORKER_VARIABLE) and "--worker" not in invocation.arguments:
        return 0  # A worker also runs the hooks that `setup` wrote, and would be told everything twice.
    call = await Call.read(invocation)
    if call is None:
        return 0
    if call.in_subagent and call.event not in ("tool", "permission"):  # A subagent would take its session's mail.
        return 0
    if call.event == "listen":
        from natsbus.clients.hooks.listen import listen

        return await listen(call)

    from natsbus.clients.hooks.events import answer

    await answer(call)
    return 0
