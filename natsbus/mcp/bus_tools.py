"""The `bus` tools.

Their docstrings and `arguments.py` are what the model reads, in every session. The whole list may take 8,000 bytes.
"""

import asyncio
from typing import Any

from natsbus.api import Bus
from natsbus.bus import reservations
from natsbus.bus.mail import given, reading
from natsbus.core.errors import Refused
from natsbus.core.terms import TYPES
from natsbus.core.views import Attachment
from natsbus.core.wake import WAKING
from natsbus.home.attachments import from_workspace
from natsbus.home.repository import Repository
from natsbus.mcp import results
from natsbus.mcp.server_session import ServerSession
from natsbus.mcp.tool import Effect, Function, TextTool, tool_set

INSTRUCTIONS = WAKING

_HITS = 10
_CHOOSE_KIND = (
    "A {} needs a kind. Use kind=delegation if you want the outcome back: you get a task_id, and the result "
    "wakes you. Use kind=notice if it is only for their information. To ask, use message_type=question."
)


def tools(served: ServerSession) -> list[TextTool]:
    async def attached(bus: Bus, paths: list[str] | None) -> list[Attachment]:
        return await asyncio.to_thread(from_workspace, served.home_of(bus), paths) if paths else []

    async def bus_send(
        to: str | list[str],
        summary: str,
        intent: str | None = None,
        message_type: str = "request",
        kind: str | None = None,
        priority: str | None = None,
        details: dict[str, Any] | None = None,
        context_refs: list[Any] | None = None,
        requires_response: bool = False,
        thread_id: str | None = None,
        in_reply_to: str | None = None,
        response_by: str | None = None,
        task_id: str | None = None,
        expect_result: bool | None = None,
        key: str | None = None,
        wait_sec: float = 0,
        allow_unknown: bool = False,
        after: list[str] | None = None,
        gather: bool = False,
        files: list[str] | None = None,
        test: str | None = None,
        base: str | None = None,
        review: str | None = None,
        onto: str | None = None,
        model: str | None = None,
        pin: bool = False,
        choices: list[str] | None = None,
    ) -> str:
        """Delegate a task, tell or ask. A request needs a kind. base, review and onto are for jobs and workers."""
        job = {"model": model} if model else None
        chosen = TYPES.parse(message_type)
        to_channels = all(one.strip().startswith("#") for one in ([to] if isinstance(to, str) else to))
        if choices and chosen == "request":
            chosen = "question"
        if to_channels and chosen == "request" and not kind:
            chosen = "chat"
        kind_is_known = kind or expect_result is not None or after or gather or job or test or base or review or onto
        if chosen in ("request", "brief", "handoff") and not kind_is_known:
            raise Refused(_CHOOSE_KIND.format(chosen))
        bus = await served.bus()
        sent = await bus.send(
            to,
            summary,
            type=chosen,
            kind=kind,
            expect_result=expect_result,
            priority=priority or "normal",
            intent=intent,
            details=details,
            context_refs=context_refs or (),
            files=await attached(bus, files),
            thread_id=thread_id,
            in_reply_to=in_reply_to,
            task_id=task_id,
            requires_response=requires_response,
            response_by=response_by,
            job=job,
            test=test or None,
            base=base or None,
            review=review or None,
            onto=onto or None,
            by_tool=True,
            key=key,
            allow_unknown=allow_unknown,
            wait_sec=wait_sec,
            after=after or (),
            gather=gather,
            pin=pin,
            choices=choices or (),
        )
        return await served.render(sent)

    async def bus_reply(
        message_id: str,
        summary: str,
        message_type: str = "response",
        details: dict[str, Any] | None = None,
        key: str | None = None,
        wait_sec: float = 0,
        status: str | None = None,
        hand_to: str | None = None,
        choices: list[str] | None = None,
        files: list[str] | None = None,
    ) -> str:
        """Answer a message. To a task you were given, this is the result, unless it is a question. To your own
        delegation, it amends the task. To a result, status=rework sends the work back."""
        bus = await served.bus()
        sent = await bus.reply(
            message_id,
            summary,
            type=message_type,
            details=details,
            key=key,
            wait_sec=wait_sec,
            status=status,
            hand_to=hand_to,
            files=await attached(bus, files),
            choices=choices or (),
        )
        return await served.render(sent)

    async def bus_close(
        message_id: str | list[str] | None = None,
        task_id: str | None = None,
        outcome: str | None = None,
        esito: str | None = None,
        note: str | None = None,
        notices: bool = False,
    ) -> str:
        """Close mail that you will not answer. task_id with outcome=cancelled cancels a task."""
        bus = await served.bus()
        chosen = outcome or esito or "done"
        closed = await bus.close(message_id, task_id=task_id, outcome=chosen, note=note, notices=notices)
        return await served.render(results.closed(closed))

    async def bus_inbox(
        all_sessions: bool = False,
        unread_only: bool = False,
        wait_sec: float = 0,
        limit: int = 20,
        tasks: list[str] | None = None,
    ) -> str:
        """List your open mail, and the tasks that you wait for."""
        bus = await served.bus()
        found = await bus.inbox(
            all_sessions=all_sessions, unread_only=unread_only, wait_sec=wait_sec, limit=limit, tasks=tasks or ()
        )
        return await served.render(found if tasks else results.inbox(found))

    async def bus_read(
        message_id: str | None = None,
        thread_id: str | None = None,
        query: str | None = None,
        sender: str | None = None,
        channel: str | None = None,
        since: str | None = None,
        until: str | None = None,
        offset: int = 0,
    ) -> str:
        """Read mail that was cut or only announced, show a thread, or search. Reading claims a shared task."""
        bus = await served.bus()
        if message_id:
            message = await bus.read(message_id)
            page = await asyncio.to_thread(results.message, message, offset)
            if "cut" not in page and not message.outcome:
                await given.add(bus.session, [message.id])
            return await served.render(page)
        if query or sender or channel or since or until:
            found = await bus.search(
                query, sender=sender, channel=channel, thread_id=thread_id, since=since, until=until, limit=_HITS
            )
            return await served.render(found)
        if thread_id:
            entries = reading.thread_entries(bus.session, thread_id)
            return await served.render(await results.thread(entries, offset))
        raise Refused("Give a message_id, a thread_id or a query.")

    async def bus_reserve(
        globs: list[str] | None = None,
        duration: str = reservations.DEFAULT_TERM,
        note: str | None = None,
        release: bool = False,
    ) -> str:
        """Warn other sessions off files that you will edit. Your task's result releases them. No globs: list all."""
        bus = await served.bus()
        session = bus.session
        repository = Repository.here(served.home_of(bus), shell=False)
        if release:
            ended = await reservations.release(session, repository, globs or ())
            return await served.render(results.released(ended))
        if globs:
            granted = await reservations.reserve(session, repository, globs, duration, note)
            return await served.render(results.reservations(granted) | {"note": f"Reserved for {duration}."})
        return await served.render(results.reservations(await reservations.in_repository(session.host, repository)))

    async def bus_status(agent: str | None = None) -> str:
        """List the sessions and their addresses."""
        return await served.render(results.status(await (await served.bus()).status(agent)))

    effects: dict[Function, Effect] = {
        bus_send: Effect.ADDS,
        bus_reply: Effect.ADDS,
        bus_close: Effect.ENDS,
        bus_read: Effect.MARKS,
        bus_reserve: Effect.ADDS,
        bus_inbox: Effect.LOOKS,
        bus_status: Effect.LOOKS,
    }
    return tool_set(effects, served.attempt)
