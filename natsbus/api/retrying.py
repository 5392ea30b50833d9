"""Sending tasks again. Each keeps its id and its thread, and gets a new round through an ordinary send."""

from collections.abc import Sequence
from contextlib import suppress

from natsbus.api.submission import SendOptions, submit
from natsbus.bus.mail.drafts import Draft
from natsbus.bus.session import Session
from natsbus.bus.tasks import cancelling, lookup
from natsbus.core import retries, times
from natsbus.core.errors import Misused, Refused, StoreFull
from natsbus.core.lifecycle import Closed
from natsbus.core.message import Envelope
from natsbus.core.task import Task
from natsbus.core.views import Retried, Sent
from natsbus.runners.jobs import config
from natsbus.runners.workers import directory, spawning
from natsbus.runners.workers.spec import WorkerSpec


async def retry(session: Session, typed: Sequence[str], failed: bool, model: str | None, to: str | None) -> Retried:
    """One task that is refused keeps no other from being sent."""
    if not (typed or failed):
        raise Misused("Name the tasks to retry, or pass --failed for all of yours.")
    host = session.host
    if model is not None:
        config.model_names(model)
    if to is not None:
        await host.directory.resolve(to)
    chosen = [await _named(session, one) for one in typed]
    await host.inboxes.catch_up()  # That has this host's new mail judged.
    known = {retries.key(task): task for task in await host.tasks.everywhere() if host.site.holds(task.answer_to)}
    if failed:
        own = [task for task in known.values() if session.me.is_the_owner or task.answer_to == session.me]
        chosen += [task for task in own if task.rounds and retries.has_failed(task)]
    boxes = {task.box for task in chosen}

    sent = []
    refused = {}
    for task in retries.with_later_ones(chosen, known.values()):
        try:
            if earlier := retries.obstacle(task, known):
                raise Refused(f"It comes after {earlier}, which is not done. Retry that one.")
            is_alike = task.box in boxes  # A later task for somebody else stays theirs.
            sent.append(await _send_again(session, task, model if is_alike else None, to if is_alike else None))
            del known[retries.key(task)]
        except StoreFull:
            raise
        except Refused as error:
            refused[task.task_id] = str(error)
    if refused and not sent:
        raise Refused(" ".join(f"{task_id} was not sent again. {why}" for task_id, why in refused.items()))
    return Retried(sent=sent, refused=refused)


async def task_to_resend(session: Session, typed: str, verb: str) -> Task:
    """The task, if the caller may give it a new round here."""
    task, _, judged_here = await lookup.find(session, typed)
    if not lookup.speaks_for_delegator(session, task):
        raise Refused(f"Only {task.delegator} or the owner can {verb} {task.task_id}.")
    if not judged_here:
        origin = session.host.site.host_of(task.answer_to)
        raise Refused(f"{task.task_id} was sent from {origin}. {verb.capitalize()} it there.")
    if not task.rounds:
        raise Refused(f"{task.task_id} was handed over outside the bus. Send it as a new task.")
    return task


async def _named(session: Session, typed: str) -> Task:
    task = await task_to_resend(session, typed, "retry")
    if not retries.has_failed(task):
        remedy = "To have it changed, send its result back." if task.ending else "To start it anew, cancel it first."
        raise Refused(f"{task.task_id} is {task.status}, and has not failed. {remedy}")
    return task


async def _send_again(caller: Session, task: Task, model: str | None, to: str | None) -> Sent:
    """It goes in its delegator's name, since that is whom the executor's host has allowed."""
    host = caller.host
    delivered = await host.mail.find(task.message_id)
    delegation = delivered or await host.mail.held(task.message_id, task.box)
    if delegation is None:
        raise Refused("Its text is no longer stored. Send it as a new task.")
    is_persons = caller.person and delegation.from_person
    session = Session(host, task.answer_to, person=is_persons, caller=caller.caller, attempt=caller.attempt)
    outdated = [entry for entry in await session.inbox.on_task(task.task_id) if not entry.delegation]
    draft = _draft(task, delegation, model, host.clock.now())
    if to and draft.job:  # The next executor is no worker of this task's own.
        draft = draft._replace(job={name: value for name, value in draft.job.items() if name != "worker"} or None)
    after = []
    if delivered:
        draft = draft._replace(in_reply_to=delivered.id)
    elif task.ending:  # It was still held, so it waits again for the results of the earlier tasks.
        after = [one.task_id for one in task.after]
        await cancelling.change(host, task, Closed(task.ending))
    spec = None if to else await worker_to_spawn(session, task, delegation, model)
    sent = await send_round(session, task, spec or to or str(task.box), draft, after)
    for entry in outdated:
        with suppress(StoreFull):
            await host.mail.close_unread(entry)
    return sent


async def send_round(
    session: Session, task: Task, to: WorkerSpec | str, draft: Draft, after: Sequence[str] = ()
) -> Sent:
    """`to` is an address, or a worker to spawn."""
    if isinstance(to, str):
        return await submit(session, to, draft, SendOptions(after=after))
    place = f"{task.box.agent}@{session.host.site.host_of(task.box)}"
    worker = await spawning.spawn(session, to, draft, place, after)
    sent = Sent(id=worker.id, to=worker.address, thread_id=task.thread_id, task_id=task.task_id)
    return sent.model_copy(update={"note": f"{worker.address} is a new worker."})


async def worker_to_spawn(session: Session, task: Task, delegation: Envelope, model: str | None) -> WorkerSpec | None:
    """A worker gets its task again only if it still runs, and is to keep its model."""
    host = session.host
    stored = None if delegation.delegator else (delegation.job or {}).get("worker")  # A hand-over is another's word.
    runs = any(worker.running and worker.address == str(task.box) for worker in await directory.listing(host))
    if isinstance(stored, dict) and (model or not runs):
        spec = WorkerSpec.load(stored)
        return spec._replace(model=model or spec.model)
    presence = None if task.box.shared else await host.presences.get(task.box)
    if presence and presence.forgotten:
        raise Refused(f"{task.box} has been dismissed or forgotten. Send a new task, or retry with --to.")
    return None


def next_round(task: Task, delegation: Envelope, key: str) -> Draft:
    """What every new round keeps of the one before. With the key, two calls at once store one delegation."""
    return Draft(
        delegation.summary,
        delegation.type,
        kind="delegation",
        priority=delegation.priority,
        intent=delegation.intent,
        details=delegation.details,
        context_refs=delegation.context_refs,
        files=delegation.files,
        task_id=task.task_id,
        key=key,
        made_up_key=True,
    )


def _draft(task: Task, delegation: Envelope, model: str | None, now: float) -> Draft:
    deadline = delegation.response_by
    job = {name: value for name, value in (delegation.job or {}).items() if name != "test"}
    return next_round(task, delegation, f"retry {delegation.id}")._replace(
        thread_id=task.thread_id,
        response_by=deadline if deadline and times.unstamp(deadline) > now else None,
        job=(job | {"model": model} if model else job) or None,
        code=delegation.options._replace(rework=False),  # The work so far may be all that it needs.
    )
