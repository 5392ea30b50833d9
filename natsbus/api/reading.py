"""The library's methods that list, read and close mail."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from natsbus.api.part import Part, several
from natsbus.bus.mail import awaiting, closing, listing, reading, tracing
from natsbus.bus.session import check_wait
from natsbus.bus.waking.listener import Listener
from natsbus.core.errors import Refused
from natsbus.core.views import Closed, Listing, Message, Row, Thread, Trace

if TYPE_CHECKING:
    from natsbus.search.results import Found


class Reading(Part):
    async def inbox(
        self,
        *,
        all_sessions: bool = False,
        unread_only: bool = False,
        wait_sec: float = 0,
        limit: int | None = None,
        tasks: Sequence[str] = (),
    ) -> Listing:
        """List the open mail and the open waits. Listing marks nothing.

        Args:
            all_sessions: Include the mail and the waits of the agent's other sessions.
            unread_only: Leave out what has been read.
            wait_sec: Block up to this long, at most 600, until something is unread.
            limit: The most rows to give. Mail that needs action gets its places first.
            tasks: List only these tasks and their mail, and let `wait_sec` wait for them as `wait` does.

        Returns:
            The messages, oldest first, each with the start of its text. With `tasks` it is a `Waited`.

        Raises:
            NotFound: A task is unknown.
        """
        session = await self._ready()
        if tasks:
            timeout = check_wait(wait_sec)
            return await awaiting.wait_for(session, several(tasks), any_one=False, timeout=timeout)
        return await listing.inbox(
            session, all_sessions=all_sessions, unread_only=unread_only, wait_sec=wait_sec, limit=limit
        )

    async def read(self, message_id: str) -> Message:
        """Read a whole message. This marks the caller's own mail read, and claims a shared delegation.

        Args:
            message_id: The message. It may be closed, or another session's.

        Returns:
            The message. Its `note` says so if another session has claimed it.

        Raises:
            NotFound: There is no such message.
        """
        return await reading.read(await self._ready(), message_id)

    async def thread(self, thread_id: str) -> Thread:
        """Show a thread. It marks nothing, so it withholds the text of a delegation that reading would claim.

        Args:
            thread_id: The thread's id, or that of any message in it.

        Returns:
            Its messages, oldest first.

        Raises:
            NotFound: There is no such thread or message.
        """
        return await reading.thread(await self._ready(), thread_id)

    async def search(
        self,
        query: str | None = None,
        *,
        sender: str | None = None,
        channel: str | None = None,
        thread_id: str | None = None,
        since: str | None = None,
        until: str | None = None,
        limit: int = 10,
    ) -> "Found":
        """Search all mail on this host. It marks nothing.

        Args:
            query: Words, or a message's id. Without it, the other arguments alone decide.
            sender: Only mail from this agent or session.
            channel: Only posts in this channel.
            thread_id: Only this thread.
            since: Only mail from this date on, or of the last `2h` or `3d`.
            until: Only mail up to this date.
            limit: The most hits to give.

        Returns:
            `count` and the `messages`, newest first. If none has every word, `partial` is true and they are the best.

        Raises:
            Refused: There is nothing to search for.
        """
        from natsbus.search.filters import Filter  # Only now, since the index is slow to import.
        from natsbus.search.results import find

        session = await self._ready()
        where = Filter.of(sender=sender, channel=channel, thread=thread_id, since=since, until=until)
        return await find(session.host, session.me, query, where, limit)

    async def trace(self, message_id: str) -> Trace:
        """Show where a message is.

        Args:
            message_id: The message.

        Returns:
            Its steps so far, among stored, queued, delivered, woken, read and closed.

        Raises:
            NotFound: There is no such message.
        """
        session = await self._ready()
        return await tracing.trace(session.host, await session.find(message_id))

    async def close(
        self,
        message_id: str | Sequence[str] | None = None,
        *,
        task_id: str | None = None,
        outcome: str = "done",
        note: str | None = None,
        keep_wait: bool = False,
        notices: bool = False,
    ) -> Closed:
        """Close mail or a wait. Closing twice is no error.

        Args:
            message_id: A message or a task, or a list of up to 1,000.
            task_id: Alone, the wait to close, which withdraws a task that has not ended. With one message, the
                wait that the message returns to.
            outcome: `done` sends a delegation's result, and ends a result's wait. `rearm` keeps that wait for more.
                `read` and `replied` only file the message. `cancelled` is `cancel`.
            note: For a delegation, the result. For a withdrawal, what the executor is told.
            keep_wait: Leave the wait open whatever the outcome.
            notices: Also close all mail that needs no action.

        Returns:
            What was closed, the state of its wait, and how much mail remains.

        Raises:
            NotFound: A message or a wait is unknown. Nothing was closed.
            Refused: The message is on another host, or another session has claimed it.
        """
        session = await self._ready()
        how = closing.How.parse(outcome, note, keep_wait)
        if not notices and (message_id is None or isinstance(message_id, str)):
            return await closing.close(session, message_id, task_id, how)
        if task_id:
            raise Refused("A task_id goes with one message. Put the task's id in the list instead.")
        return await closing.close_several(session, several(message_id or ()), how, notices=notices)

    async def watch(
        self, timeout: float | None = None, *, everything: bool = False, mentions_only: bool = False
    ) -> list[Row]:
        """Be the session's listener until the next wake. A message wakes a session once.

        Args:
            timeout: The longest wait in seconds. None waits for ever, through any outage.
            everything: Notices wake too.
            mentions_only: In channels, only mentions and replies wake.

        Returns:
            The messages that woke it. The list is empty at the timeout, or if another listener has taken over.

        Raises:
            Unreachable: The bus is down at the timeout.
        """
        woken: list[Row] = []

        async def hand_over(rows: list[dict[str, Any]]) -> None:
            woken.extend(Row(**row) for row in rows)

        await Listener(await self._ready(), hand_over, everything=everything, mentions_only=mentions_only).run(timeout)
        return woken
