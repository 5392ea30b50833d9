"""The library's methods that follow a task or report on it."""

from collections.abc import Sequence
from datetime import datetime

from natsbus.api.part import Part, several
from natsbus.bus.mail import answering, awaiting, closing
from natsbus.bus.tasks import delegating, lookup, views
from natsbus.core.address import name
from natsbus.core.views import Closed, Expected, Landed, Retried, TaskList, Updated, Waited, Waits


class Tasks(Part):
    async def wait(self, tasks: Sequence[str], *, any: bool = False, timeout: float | None = None) -> Waited:
        """Wait until tasks have ended, or one has a question or has stalled. It marks nothing and takes no wake.

        Args:
            tasks: The ids of up to 200 tasks of this agent.
            any: Return as soon as one has ended.
            timeout: The longest wait in seconds. None waits for ever, through any outage.

        Returns:
            The `outcome`, the tasks, and their results, questions and stalls with their whole text.

        Raises:
            NotFound: A task is unknown.
        """
        session = await self._ready()
        waited = await awaiting.wait_for(session, several(tasks), any_one=any, timeout=timeout)
        messages = [await awaiting.whole_row(session.host, row) for row in waited.messages]
        return waited.model_copy(update={"messages": messages, "note": None})

    async def cancel(self, task_id: str, note: str | None = None) -> Closed:
        """Withdraw a task on whichever host it is, stop its job, and tell an executor that has begun.

        Args:
            task_id: The task, or any message of it.
            note: What the executor is told.

        Returns:
            The task, with `warnings` if its host cannot take it back at once.

        Raises:
            NotFound: There is no such task.
            Refused: The task has ended otherwise, or is another agent's.
        """
        session = await self._ready()
        return await closing.cancel(session, await lookup.find(session, task_id), note or "")

    async def land(self, tasks: Sequence[str], *, onto: str | None = None) -> Landed:
        """Merge finished tasks of any host into a branch here, each only if its test passes on the merged result.

        Args:
            tasks: The ids of up to 200 tasks. They land in the order in which they ended.
            onto: The branch, by default the current one. The repository is the working directory's, or outside of any
                the project's.

        Returns:
            The `outcome`, and for each task its branch or why it has not landed.

        Raises:
            NotFound: A task is unknown.
            Refused: A task has not ended, or its commits are not in this repository. Nothing has landed.
        """
        from natsbus.runners.finishing import land

        return await land.land(await self._ready(), list(several(tasks)), onto)

    async def retry(
        self, tasks: Sequence[str] = (), *, failed: bool = False, model: str | None = None, to: str | None = None
    ) -> Retried:
        """Send tasks again that failed, were declined or were cancelled, and those that were cancelled after them.

        Args:
            tasks: Their ids, which they keep, as they do their text and their options.
            failed: Retry all such tasks of the caller. For the owner, those are all that this host has sent.
            model: Other models for a job, as `A,B` in order of preference, or another model for a worker.
            to: Another executor.

        Returns:
            What was sent, and why any task was not.

        Raises:
            NotFound: A task or the executor is unknown.
            Refused: A named task has not failed or was sent from another host, or none could be sent.
        """
        from natsbus.api import retrying

        return await retrying.retry(await self._ready(), several(tasks), failed, model, to)

    async def update_status(self, message_id: str, status: str, note: str | None = None) -> Updated:
        """Report on a task that the caller was given.

        Args:
            message_id: The delegation, or its task's id.
            status: `pending`, `dispatched`, `in_progress` and `needs_verification` end nothing and wake nobody.
                `done`, `failed` and `declined` close the delegation and send its result.
            note: What the delegator sees on its wait, or the result.

        Returns:
            The status, and the result's id if one was sent.

        Raises:
            NotFound: There is no such message.
            Refused: The task has ended otherwise, is on another host, or another session has claimed it.
        """
        return await answering.update_status(await self._ready(), message_id, status, note)

    async def waits(
        self, *, include_closed: bool = False, all_sessions: bool = False, limit: int | None = None
    ) -> Waits:
        """List the tasks that the caller has delegated.

        Args:
            include_closed: Include the waits that are closed or have expired.
            all_sessions: Include those of the agent's other sessions.
            limit: The most to give. Those with open mail get the places first, then the newest.

        Returns:
            The waits, oldest first.
        """
        session = await self._ready()
        return await views.list_waits(session, all_sessions=all_sessions, ended=include_closed, limit=limit)

    async def tasks(self, *, jobs: bool = False, project: str | None = None, limit: int = 10) -> TaskList:
        """List the tasks of all sessions on all hosts.

        Args:
            jobs: List only jobs.
            project: List only what was sent to this project or agent.
            limit: How many of those that have ended to give, the latest first.

        Returns:
            The tasks, oldest first, and how many are left out.
        """
        from natsbus.runners.jobs import overview  # Only now, since a send must start fast.

        session = await self._ready()
        return await overview.latest(session.host, limit, only_jobs=jobs, project=project and name(project, "project"))

    async def expect(
        self,
        description: str,
        *,
        delegated_to: str | None = None,
        deadline: str | datetime | None = None,
        task_id: str | None = None,
    ) -> Expected:
        """Open a wait for work that was handed over outside the bus.

        Args:
            description: What the work is.
            delegated_to: Who does it, in any words.
            deadline: A `datetime`, a duration such as `2h`, or a date.
            task_id: A name for the task. If it is open already, only its deadline changes.

        Returns:
            The task's id, and the line that tells the executor how to report back.

        Raises:
            Refused: The deadline is past or ambiguous.
        """
        return await delegating.expect(await self._ready(), description, delegated_to, deadline, task_id)
