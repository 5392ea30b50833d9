"""Asking another host's node to do something now. A call and its answer are documents, which the link copies.

The link vouches for the host in a document's key. Unlike mail, a call is never queued: one that comes late is dropped.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from natsbus.bus.host import Host
from natsbus.core import ids
from natsbus.core.address import Address
from natsbus.core.errors import BusError, NotFound, Refused, Unreachable
from natsbus.core.text import printable
from natsbus.store.bucket import Document
from natsbus.store.change_signal import ChangeSignal

log = logging.getLogger(__name__)

Fields = dict[str, Any]
Handler = Callable[[Host, Address, Fields], Awaitable[Fields]]
"""It gets the session that calls, and the call's arguments. After a crash it may get a call again."""

ANSWER_SEC = 60
_LOOK_SEC = 2


async def call(host: Host, by: Address, to: str, name: str, arguments: Fields) -> Fields:
    """Give the answer of the host `to`, or raise its refusal."""
    await require_reach(host, to)
    reports = host.store.host_reports
    call_id = ids.digest(f"{host.site.host} {by} {name} {arguments} {host.clock.now()}", 16)
    answer_key = f"{to}.answer.{call_id}"
    until = host.clock.now() + ANSWER_SEC
    document = {"to": to, "by": str(by), "name": name, "arguments": arguments, "until": until}
    await reports.put(f"{host.site.host}.call.{call_id}", document)
    async with ChangeSignal(host.store.connection) as change_signal:
        while True:
            await change_signal.arm([reports.changed(answer_key)])
            if answer := await reports.get(answer_key):
                break
            if host.clock.now() > until:
                raise Unreachable(f"{to} has not answered in {ANSWER_SEC} s. Check it, and try again.", uncertain=True)
            await change_signal.wait(_LOOK_SEC)
    if "refusal" in answer:
        kind = NotFound if answer.get("not_found") else Refused
        raise kind(f"On {to}: {printable(str(answer['refusal']))}")
    return dict(answer["result"])


async def require_reach(host: Host, name: str) -> None:
    if not await host.peers.reaches(host.site.on(name, Address(""))):
        raise Unreachable(f"{name} is not reachable now, so nothing was done. Try again when it is back.")


async def serve(host: Host, handlers: Mapping[str, Handler]) -> None:
    """Answer the calls for this host, until cancelled."""
    reports = host.store.host_reports
    cursor = await reports.stream.seq_before(host.clock.now() - ANSWER_SEC)
    async with ChangeSignal(host.store.connection) as change_signal, asyncio.TaskGroup() as group:
        while True:
            await change_signal.arm([reports.changed("*.call.*")])
            for document in await reports.since("*.call.*", cursor):
                cursor = document.revision
                if document.value.get("to") == host.site.host:
                    group.create_task(_answer(host, document, handlers))
            await change_signal.wait(ANSWER_SEC)


async def _answer(host: Host, document: Document[Fields], handlers: Mapping[str, Handler]) -> None:
    origin, _, call_id = document.key.split(".")
    asked = document.value
    key = f"{host.site.host}.answer.{call_id}"
    contact = (await host.peers.contacts()).get(origin)
    if contact is None or await host.store.host_reports.get(key):
        return
    answer: Fields
    try:
        if asked["until"] + contact.offset < host.clock.now():
            return
        by = host.site.on(origin, Address.parse(asked["by"]))
        answer = {"result": await handlers[asked["name"]](host, by, asked["arguments"])}
    except BusError as error:
        answer = {"refusal": str(error), "not_found": isinstance(error, NotFound)}
    except Exception:
        log.exception("the call %s failed", document.key)
        answer = {"refusal": "The call failed. See that host's node.log, and check that both run the same natsbus."}
    await host.store.host_reports.put(key, answer)
