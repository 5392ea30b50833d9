"""What each hook does on the bus, and what it tells its client."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any

from natsbus.bus import leases
from natsbus.bus.session import Session
from natsbus.bus.waking import midturn
from natsbus.bus.waking.activity import Activity
from natsbus.bus.waking.greeting import greeting
from natsbus.bus.waking.turns import Digest, Turns
from natsbus.clients.hooks import permission, tool_calls, wording
from natsbus.clients.hooks.call import Call
from natsbus.clients.transcript import Transcript
from natsbus.core.presence import IDLE, WORKING
from natsbus.core.setback import Setback
from natsbus.home import bookmarks
from natsbus.home.repository import Repository

Output = dict[str, Any]
"""The JSON object that a hook prints for its client."""
Show = Callable[[Output], Awaitable[None]]
"""Returns once the output has been printed."""

_PERMISSION_NOTIFICATIONS = (None, "ToolPermission", "permission_prompt")


class Answer:
    """One hook's answer. It is printed before anything is recorded as told, so a hook that dies loses no wake."""

    def __init__(self, call: Call, session: Session, show: Show) -> None:
        self._call = call
        self._client = call.client
        self._session = session
        self._show = show
        self._turns = Turns(session, call.client.size_of)
        self._activity = Activity(session, call.client.name, call.record)

    async def give(self) -> None:
        at_event = {
            "session_start": self._at_start,
            "prompt": self._at_prompt,
            "tool": self._after_tool,
            "permission": self._at_permission,
            "stop": self._at_stop,
            "failure": self._at_failure,
            "interrupt": self._at_interrupt,
            "session_end": self._at_end,
        }
        event = self._call.event
        if event in ("prompt", "stop") and self._transcript().has_dropped_input():
            await self._turns.interrupted()
        if event == "stop" and self._client.stops_after_failure and (failure := self._recorded_failure()):
            await self._activity.set_back(failure)
            return
        if event in ("prompt", "tool", "stop") and self._call.transcript:
            bookmarks.note_length(self._call.home, self._session.me, self._call.transcript)
        await at_event[event]()

    def _recorded_failure(self) -> Setback | None:
        return self._transcript().new_failure(self._session.host.clock.now())

    def _transcript(self) -> Transcript:
        """What the client has recorded since the session's last hook."""
        since_last_hook = partial(bookmarks.noted_length, self._call.home, self._session.me)
        return Transcript(self._call.transcript, self._client, since_last_hook)

    async def _add_context(self, event: str, text: str, if_room: Sequence[str] = ()) -> None:
        await self._show(self._client.add_context(event, wording.followed_by(text, if_room, self._client.size_of)))

    async def _at_start(self) -> None:
        source = self._call.payload.get("source")
        if source != "compact":  # This comes first, since the report makes a listener look again.
            await self._turns.begin_conversation(is_new_client=source != "clear")
        # A compaction can come in the middle of a turn.
        await (self._activity.report(None) if source == "compact" else self._activity.cut_short())
        await self._greet(self._client.start_event)
        if source == "clear" and not self._client.hears_greeting_after_clear:
            await self._turns.greeting_was_dropped()
        else:
            await self._turns.greeted(running=False)

    async def _greet(self, event: str) -> None:
        facts = await greeting(self._session, self._turns)
        text = wording.greeting(facts, self._call.record, woken=self._call.is_woken)
        await self._add_context(event, text, wording.holdings(facts))

    async def _at_prompt(self) -> None:
        async def tell(new: Digest) -> None:
            await self._add_context(self._client.prompt_event, wording.news(new))

        is_in_order = await self._activity.prompted()
        if not self._client.hears_greeting_after_clear and await self._turns.owes_greeting():
            await self._greet(self._client.prompt_event)
            await self._turns.greeted(running=True)
        else:
            await self._turns.prompt(tell, after_hold=self._client.prompts_after_hold)
        if is_in_order:  # Otherwise the first tool call takes a full look, which records that the model has answered.
            midturn.mark_place(self._session, self._turns.cursor)

    async def _after_tool(self) -> None:
        warnings = await self._reserved_files()

        async def tell(new: Digest) -> None:
            await self._add_context(self._client.tool_event, wording.interruption(new), warnings)

        told = False
        payload = self._call.payload
        if self._call.in_subagent:  # It must not take its session's mail.
            await self._activity.unblock()
        elif tool_calls.uses_bus(payload) or not await midturn.is_calm(self._session):
            await self._activity.goes_on_working()
            told = bool((await self._turns.tool(tell, tool_calls.listed_ids(payload))).letters)
            midturn.mark_place(self._session, self._turns.cursor)
        if warnings and not told:
            await self._add_context(self._client.tool_event, "", warnings)

    async def _reserved_files(self) -> list[str]:
        """A warning for each file that was just edited, although another session has reserved it."""
        folder = self._call.working_folder
        if folder is None:
            return []
        edited = tool_calls.edited_files(self._call.payload, folder)
        covered = []
        try:
            groups = Repository.grouping(self._call.home, edited, self._call.identity.workspace or folder)
        except PermissionError:  # The file is in another repository, which the node may not read.
            return []
        for repository, files in groups:
            covered += await leases.of_others(self._session.host, self._session.me, repository, files)
        return wording.reserved(covered)

    async def _at_permission(self) -> None:
        # A client may send all its notifications to this hook.
        if self._call.payload.get("notification_type") in _PERMISSION_NOTIFICATIONS:
            await self._activity.block(permission.asked_for(self._call.payload), self._call.attach)

    async def _at_stop(self) -> None:
        async def tell(holding: Digest) -> None:
            await self._show(self._client.hold_turn(wording.hold(holding)))

        holding = await self._turns.stop(tell)
        await self._activity.report(WORKING if holding.rows else IDLE)

    async def _at_failure(self) -> None:
        told = self._client.failure_told(self._call.payload, self._session.host.clock.now())
        recorded = self._recorded_failure()
        await self._activity.set_back(recorded if recorded and recorded.resumes_at else told)

    async def _at_interrupt(self) -> None:
        await self._turns.interrupted()
        await self._activity.cut_short()

    async def _at_end(self) -> None:
        if self._call.ends_client:
            await self._activity.end()
