"""The library's methods that show, start and end sessions."""

from collections.abc import Sequence
from datetime import datetime

from natsbus.api.part import Part, several
from natsbus.bus import forgetting, overview
from natsbus.bus.mail.drafts import Draft
from natsbus.core.code import Code
from natsbus.core.errors import Refused
from natsbus.core.views import Dismissed, Forgotten, Spawned, Status, WorkerView


class Sessions(Part):
    async def status(self, agent: str | None = None) -> Status:
        """Show who is there.

        Args:
            agent: Only this agent's sessions.

        Returns:
            The sessions, the shared boxes, the hosts and the channels.

        Raises:
            NotFound: The agent is unknown.
        """
        session = await self._ready()
        return await overview.status(session.host, session.me, agent)

    async def forget(self, address: str) -> Forgotten:
        """Remove a gone session from `status` and from its channels. Its tasks are declined and its other mail closed.

        Args:
            address: The session, which must be on this host.

        Returns:
            How much mail was closed, and the ids of the declined tasks.

        Raises:
            NotFound: The session is unknown.
            Refused: It is live, or on another host.
        """
        session = await self._ready()
        return await forgetting.forget(session.host, address)

    async def spawn(
        self,
        client: str,
        text: str,
        *,
        name: str | None = None,
        worktree: bool | str = False,
        response_by: str | datetime | None = None,
        test: str | None = None,
        no_test: bool = False,
        review: str | None = None,
        onto: str | None = None,
        base: str | None = None,
        host: str | None = None,
        after: Sequence[str] = (),
        model: str | None = None,
    ) -> Spawned:
        """Start a client in a new tmux window, in the working directory's project, and delegate a task to it.

        Args:
            client: `claude`, `codex`, `gemini`, `opencode` or `cursor`.
            text: The task.
            name: The name of its session, which belongs to the caller's agent. By default `codex-1` and so on.
            worktree: Give it a git worktree on a new branch. A string names the branch.
            response_by: The task's deadline, as for `send`.
            test: As for `send`, and any command may be named.
            no_test: As for `send`.
            review: As for `send`. It implies a worktree.
            onto: As for `send`. It implies a worktree.
            base: As for `send`. It implies a worktree.
            host: Start it on that host, in its project of the same name. Its `dispatch allow` must name the caller.
            after: As for `send`. The client starts when those tasks are done.
            model: The client's model, as its own `--model` takes it.

        Returns:
            Its address, its task's id, and the command that shows its window. The client is only starting, or is
            still `waiting`.

        Raises:
            Refused: The client or tmux is missing, the name or the branch is taken, there is no commit to start a
                worktree from, or `max_spawned` workers are running. Nothing is left behind.
            Unreachable: The other host does not answer.
        """
        from natsbus.runners.workers import spawning
        from natsbus.runners.workers.spec import WorkerSpec

        code = Code.typed(test, no_test, review, onto, base)
        if "" in (name, model):
            raise Refused("The name or the model is empty. Give it a value, or leave it out.")
        branch = worktree if isinstance(worktree, str) else ""
        spec = WorkerSpec(client, model or "", name or "", worktree is not False, branch)
        draft = Draft(text, "request", response_by=response_by, code=code)
        to = None if host is None else f"@{host}"
        return await spawning.spawn(await self._ready(), spec, draft, to, several(after))

    async def workers(self) -> list[WorkerView]:
        """List the clients that were spawned on any host and are not dismissed.

        Returns:
            The workers of every agent: this host's, and then the others' as they last reported them.
        """
        from natsbus.runners.workers import directory

        return await directory.listing((await self._ready()).host)

    async def dismiss(self, address: str, *, leave_worktree: bool = False) -> Dismissed:
        """End a spawned client and its open tasks, and remove its worktree unless something would be lost.

        Args:
            address: The worker, on any host.
            leave_worktree: Leave the worktree as it is, and forget the worker all the same.

        Returns:
            What became of its tasks, its worktree and its branch.

        Raises:
            NotFound: There is no such worker.
            Refused: The session was not spawned or is the caller itself, or its host does not allow the caller.
        """
        from natsbus.runners.workers import dismissing

        return await dismissing.dismiss(await self._ready(), address, leave_worktree=leave_worktree)
