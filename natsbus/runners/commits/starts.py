"""The executor's side: bringing all that a task starts from into the repository that it is done in."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path

from natsbus.bus.host import Host
from natsbus.core import ids
from natsbus.core.address import Address
from natsbus.core.code import Code
from natsbus.core.errors import Refused
from natsbus.core.inbox import Entry
from natsbus.core.message import Envelope
from natsbus.home import checkouts
from natsbus.runners.commits import fetching, transfers
from natsbus.runners.commits.giving import Want
from natsbus.runners.git import bundles
from natsbus.runners.git.command import Git
from natsbus.runners.git.start import Start


class Elsewhere(Exception):
    """Commits have yet to come from the host that it names."""


class Gathering:
    def __init__(self, host: Host, folder: Path, *, asks: bool = True) -> None:
        """Unless it `asks` other hosts, it raises `Elsewhere` for what only they have."""
        self._host = host
        self._git = Git(host.home.caller, folder)
        self._asks = asks

    async def start(self, delegation: Envelope, *, in_worktree: bool = True) -> Start:
        """The base counts only `in_worktree`, or if there is earlier work, which needs one too."""
        code = delegation.options
        if not checkouts.root_of(Path(self._git.folder)):
            return Start()
        work = await self._work_before(delegation)
        earlier = tuple(filter(None, [await self._of_result(result_id) for result_id in code.after.split()]))
        start = Start("", code.base_named, code.onto, earlier, work)
        if code.base_named or (not earlier and (in_worktree or work)):
            return start._replace(base=await self.base(delegation.answer_to, str(delegation.task_id), code))
        return start

    async def base(self, delegator: Address, task_id: str, code: Code) -> str:
        """It is empty if the sender named none, and its workspace is no clone of this repository."""
        if not ids.is_commit(code.base):
            return ""
        want = Want(delegator=str(delegator), task_id=task_id)
        source = self._host.site.host_of(delegator)
        bring = partial(fetching.bring, self._host, source, want, self._git, code.base)
        if await self._unless_unrelated(source, want, code.base, bring):
            return code.base
        if code.base_named:
            raise Refused(f"Its base {code.base[:12]} cannot be used in {self._git.folder}. {bundles.Unrelated()}")
        return ""

    async def _of_result(self, result_id: str) -> str:
        """It is empty for work in another repository."""
        result = await self._host.mail.find(result_id)
        if result is None:
            raise Refused(f"The result {result_id}, which it starts from, is gone. Send it again with a base.")
        source = self._host.site.host_of(result.sender)
        bring = partial(fetching.result, self._host, result, self._git)
        return result.commit if await self._unless_unrelated(source, Want(result.id), result.commit, bring) else ""

    async def _unless_unrelated(
        self, source: str, want: Want, commit: str, bring: Callable[[], Awaitable[object]]
    ) -> bool:
        key = (self._git.folder, want, commit)
        if await asyncio.to_thread(bundles.has, self._git, commit):
            return True
        if transfers.recall(self._host.home, key):
            return False
        self._require_leave_to_ask(source)
        try:
            await bring()
        except bundles.Unrelated:
            transfers.remember(self._host.home, key, "unrelated")
            return False
        return True

    def _require_leave_to_ask(self, source: str) -> None:
        if source != self._host.site.host and not self._asks:
            raise Elsewhere(source)

    async def _work_before(self, delegation: Envelope) -> str:
        """The work of the task's latest round that has any. A hand-over and a retry each answer the round before."""
        home = self._host.home
        key = (self._git.folder, delegation.id)
        known = transfers.recall(home, key)
        if known is not None:
            return known
        rounds = [delegation]
        work = ""
        while not work and (before := await self._round_before(rounds[-1])) and before not in rounds:
            rounds.append(before)
            work = await self._work_of(before)
        if len(rounds) > 1:
            transfers.remember(home, key, work)
        return work

    async def _round_before(self, delegation: Envelope) -> Envelope | None:
        before = await self._host.mail.find(delegation.in_reply_to or "")
        is_of_its_task = before and (before.task_id, before.answer_to) == (delegation.task_id, delegation.answer_to)
        return before if before and before.delegation and is_of_its_task else None

    async def _work_of(self, delegation: Envelope) -> str:
        """A task is often moved because its executor's host is away. It then goes on without what only that has."""
        host = self._host
        thread = await host.mail.thread(ids.thread_of(delegation.id))
        for preview in thread:
            is_its_result = preview.round == delegation.id and Entry.of(preview).result
            if is_its_result and (result := await host.mail.whole(preview)) and result.commit:
                return await self._of_result(result.id)
        if not await host.peers.reaches(delegation.to):
            return ""
        source = host.site.host_of(delegation.to)
        self._require_leave_to_ask(source)
        try:
            return await fetching.bring(host, source, Want(delegation.id), self._git)
        except bundles.Unrelated:
            return ""


async def of(host: Host, delegation: Envelope, folder: Path, *, in_worktree: bool = True) -> Start:
    """Wait for as long as a host that has some of the commits is away."""
    gather = partial(Gathering(host, folder).start, delegation, in_worktree=in_worktree)
    return await fetching.patiently(gather)
