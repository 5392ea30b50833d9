"""Sending a result back. The task goes on in a new round, with the same executor and the same branch."""

from natsbus.api import retrying
from natsbus.bus.host import Host
from natsbus.bus.mail.drafts import Draft
from natsbus.bus.session import Session
from natsbus.core import ids, notices
from natsbus.core.address import Address
from natsbus.core.errors import Refused
from natsbus.core.inbox import Entry
from natsbus.core.message import Envelope, require_text
from natsbus.core.task import NOTE, Status, Task
from natsbus.core.text import cut
from natsbus.core.views import Sent


async def send_back(session: Session, typed: str, notes: Draft) -> Sent:
    """It is safe to repeat."""
    host = session.host
    task = await retrying.task_to_resend(session, typed, "rework")
    delegation = await host.mail.find(task.message_id)
    if delegation is None:
        raise Refused("The task's text is no longer stored. Send a new task.")
    request = notices.REWORK + require_text(notes.summary)
    if not task.ending and delegation.summary.endswith(request):
        return _receipt(delegation)
    result = await _result(host, task, typed)

    job = dict(delegation.job or {})
    code = delegation.options._replace(rework=True)
    to = result.sender if task.rounds[-1].is_for(result.sender) else Address.exact(task.executor)
    if result.sender.slug == ids.job_slug(delegation.id):
        details = result.details or {}
        to = task.box
        job = {"model": details.get("model")} | job
        if "branch" in details:
            code = code._replace(branch=code.branch or f"natsbus/{ids.job_slug(delegation.id)}")
    draft = retrying.next_round(task, delegation, f"rework {result.id}")._replace(
        summary=f"{delegation.summary}\n\nYour result was:\n{cut(result.summary, NOTE)}\n\n{request}",
        details={**(delegation.details or {}), **(notes.details or {})},
        files=[*delegation.files, *notes.files],
        in_reply_to=delegation.id,
        job=job or None,
        code=code,
    )
    # Whoever speaks for the delegator sends in its name, since the result is to go there.
    delegator = Session(host, task.answer_to, caller=session.caller, attempt=session.attempt)
    spec = await retrying.worker_to_spawn(delegator, task, delegation, None)
    sent = await retrying.send_round(delegator, task, spec or str(to), draft)
    await host.mail.close_unread(Entry.of(result))
    return sent.model_copy(update={"note": f"Sent back. The task goes on. {sent.note or ''}".strip()})


def _receipt(delegation: Envelope) -> Sent:
    to = str(delegation.to)
    return Sent(id=delegation.id, to=to, thread_id=delegation.thread_id, task_id=delegation.task_id, duplicate=True)


async def _result(host: Host, task: Task, typed: str) -> Envelope:
    if not task.ending:
        raise Refused("That task has not ended, so it has no result to send back. Reply to its delegation to amend it.")
    result = await host.mail.find(task.result_id)
    if result is None or task.status is Status.CANCELLED:
        raise Refused(f"That task is {task.status}, with no result to send back. Send it again.")
    named = await host.mail.find(typed.strip().lower())
    if named and Entry.of(named).result and named.id != result.id:
        raise Refused(f"That task has a later result, {result.id}. Read that first.")
    return result
