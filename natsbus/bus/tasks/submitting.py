"""Keeping a session's `done` back until its work has passed. The node runs the steps, and sends the result."""

import asyncio
from contextlib import suppress

from natsbus.bus.host import Host
from natsbus.bus.session import Session
from natsbus.bus.tasks import executing
from natsbus.core import notices
from natsbus.core.address import Address
from natsbus.core.errors import Refused, Unreachable
from natsbus.core.inbox import Entry
from natsbus.core.message import Envelope
from natsbus.core.task import Status, Task
from natsbus.core.views import Sent
from natsbus.home import client_registry, runs, submissions, workspaces
from natsbus.home.submissions import Slot, Submission

_PICK_UP_SEC = 5
_POLL_SEC = 0.03
_ADDED_BYTES = 100_000
"""A result has to fit with what natsbus says of its work."""
_KEPT_BACK = (
    "The task stays open while natsbus checks your work, and natsbus then sends your result. "
    "Change nothing meanwhile, and end your turn. If the work comes back to you, that is a new message."
)
_NO_NODE = "The node of this host is not running, so nothing is checked until the owner starts it."


async def gate_of(session: Session, task: Task, result: Envelope) -> Envelope | None:
    """The caller's delegation, if its result goes by way of the node. Nobody else's `done` gets past the steps."""
    host = session.host
    worker = runs.worker_at(session.host.home, session.me)
    is_done = result.status == Status.DONE
    leaves_work = result.status == Status.FAILED and worker is not None and worker.worktree is not None
    if not task.rounds or not (is_done or leaves_work):
        return None
    its_round = task.round(result.round or "") or task.rounds[-1]
    is_own = bool(result.round) and its_round.is_for(session.me) and host.site.holds(its_round.box)
    if is_own and not (worker or task.is_gated or its_round.box.shared):  # The usual case costs no request.
        return None
    mark = await host.mail.peek_mark(its_round.box, its_round.id)
    delegation = host.mail.remembered(its_round.id) or await host.mail.find(its_round.id)
    is_gated = is_done and (task.is_gated or mark.tested or bool(delegation and delegation.options.is_gate))
    is_a_jobs = bool(mark.runner and mark.claimed_by)
    if is_own and delegation and not (is_a_jobs or mark.has_ended):
        is_workers = worker is not None and (is_done or not mark.finishing)
        return delegation if is_gated or is_workers else None
    if is_gated:
        session.may_finish(Entry.of(delegation or result))
        raise Refused(f"{notices.UNCHECKED} Leave it to {task.executor}, or end it as failed or cancelled.")
    return None


async def keep_back(session: Session, delegation: Envelope, result: Envelope, key: str) -> Sent:
    """Hand the result to the node. It is safe to repeat."""
    host = session.host
    home = host.home
    result._replace(summary=result.summary + " " * _ADDED_BYTES).encode()
    await executing.take(session, Entry.of(delegation), ends_it=True)
    slot = Slot.next(home, delegation.id)
    submission = Submission(
        executor=str(session.me._replace(host="")),
        folder=await _folder_of(host, session.me),
        variables=session.caller.child_variables(),
        key=key,
        status=str(result.status),
        summary=result.summary,
        details=result.details,
        files=result.files,
        context_refs=result.context_refs,
        amendments=result.amendments,
    )
    await asyncio.to_thread(submissions.save, home, slot, submission)
    has_node = home.node.held()
    stored = None
    with suppress(TimeoutError, Unreachable):
        async with asyncio.timeout(_PICK_UP_SEC if has_node else 0):
            await _picked_up(host, delegation, slot)
            stored = await host.mail.find(result.id)
    sent = Sent(id=result.id, to=str(result.to), thread_id=result.thread_id, task_id=result.task_id)
    if stored and stored.status == result.status:
        return sent
    if stored:
        return sent.model_copy(update={"status": stored.status, "note": stored.summary.partition("\n")[0]})
    kept = {"id": delegation.id, "status": Status.IN_PROGRESS.value, "note": _KEPT_BACK}
    return sent.model_copy(update=kept | {"warnings": [] if has_node else [_NO_NODE]})


async def _picked_up(host: Host, delegation: Envelope, slot: Slot) -> None:
    """Only the node shows a step, so none is ever shown that nobody runs. The caller's stop hook looks for it."""
    while slot.file(host.home).exists():
        mark = await host.mail.peek_mark(delegation.to, delegation.id)
        if mark.step or mark.has_ended:
            return
        await asyncio.sleep(_POLL_SEC)


async def _folder_of(host: Host, session: Address) -> str:
    """A session's workspace. Its caller may be anywhere else. It is empty if the session has none."""
    home = host.home
    if worker := runs.worker_at(home, session):
        return worker.folder
    client = client_registry.read(home).holder(str(session._replace(host="")))
    if client and client.folder:
        return client.folder
    own = [one.folder for one in workspaces.recorded(home, session.agent) if one.address.slug == session.slug]
    return str(own[0]) if own else ""
