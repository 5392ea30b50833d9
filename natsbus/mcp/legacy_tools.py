"""The `legacy` tools, for prompts that were written for agent-bus-mcp."""

from natsbus.bus.mail import reading
from natsbus.core.errors import Refused
from natsbus.core.terms import OUTCOMES, Terms
from natsbus.mcp import results
from natsbus.mcp.server_session import ServerSession
from natsbus.mcp.tool import Effect, Function, TextTool, tool_set

_STATES = Terms("state", "done read")
_WAITS = 100


def tools(served: ServerSession) -> list[TextTool]:
    async def bus_gestisci(
        esito: str, message_id: str | None = None, reply: str | None = None, task_id: str | None = None
    ) -> str:
        """Handle a message or a wait. esito: chiuso, riarma, letto, or risposto with reply.
        With both ids, the message counts as a return of that wait."""
        bus = await served.bus()
        if OUTCOMES.parse(esito) != "replied":
            closed = await bus.close(message_id, task_id=task_id, outcome=esito, note=reply)
            return await served.render(closed)
        if not (message_id and reply):
            raise Refused("risposto needs message_id and reply. To file without answering, use letto.")
        sent = await bus.reply(message_id, reply, task_id=task_id, wait_sec=0)
        return await served.render(sent)

    async def bus_archive(message_id: str, state: str = "done") -> str:
        """File a message as done or read, and leave its wait open. done tells a delegator that it is closed."""
        bus = await served.bus()
        closed = await bus.close(message_id, outcome=_STATES.parse(state), keep_wait=True)
        return await served.render(closed)

    async def bus_waits(include_closed: bool = False, all_sessions: bool = False) -> str:
        """What you have delegated and wait for."""
        bus = await served.bus()
        waits = await bus.waits(include_closed=include_closed, all_sessions=all_sessions, limit=_WAITS)
        return await served.render(waits)

    async def bus_expect(
        description: str,
        delegated_to: str | None = None,
        deadline: str | None = None,
        task_id: str | None = None,
    ) -> str:
        """Register a wait for work handed over outside the bus. Give the executor its prompt_line."""
        bus = await served.bus()
        expected = await bus.expect(description, delegated_to=delegated_to, deadline=deadline, task_id=task_id)
        return await served.render(expected)

    async def bus_thread(thread_id: str, offset: int = 0) -> str:
        """A thread's messages in order."""
        bus = await served.bus()
        entries = reading.thread_entries(bus.session, thread_id)
        return await served.render(await results.thread(entries, offset))

    effects: dict[Function, Effect] = {
        bus_gestisci: Effect.ENDS,
        bus_archive: Effect.ENDS,
        bus_expect: Effect.ADDS,
        bus_waits: Effect.LOOKS,
        bus_thread: Effect.LOOKS,
    }
    return tool_set(effects, served.attempt)
