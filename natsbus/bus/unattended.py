"""The questions, failures and stalls of tasks, as items for the owner, who is needed where a delegator cannot act.

A task's judge lists them. Once it has been out of reach for long, the executor's host does in its place.
"""

from collections.abc import Collection
from typing import Any

from natsbus.bus.concurrency import each
from natsbus.bus.host import Host
from natsbus.core import ids, notices, times
from natsbus.core.inbox import Entry
from natsbus.core.message import Envelope
from natsbus.core.presence import WORKING, Presence
from natsbus.core.task import Reason, Status, Task
from natsbus.core.text import cut
from natsbus.core.views import Need
from natsbus.home import runs

TEXT = 400
"""How many characters of a text an item has."""
MOST = 200
"""How many of each of these are looked at, the newest first: mail, stalls and failures."""

_UNSUCCESSFUL = (Status.FAILED, Status.DECLINED)


def need_id(kind: str, *facts: object) -> str:
    return f"{kind}-{ids.digest(' '.join(map(str, facts)), 16)}"


async def of_own_tasks(host: Host) -> list[Need]:
    # The waits come first. Otherwise a notice that is sent between the two readings would look as if it were closed.
    tasks = await host.tasks.unfinished()
    entries = await host.inboxes.entries()
    return [*await _stalls(host, tasks, entries), *await _failures(host, entries), *await _questions(host, entries)]


async def _stalls(host: Host, tasks: list[Task], entries: list[Entry]) -> list[Need]:
    """An expired wait counts for as long as the notice of its expiry is open."""
    alerts = {entry.id: entry for entry in entries if entry.alert}

    async def of_stall(task: Task) -> Need:
        presence = await host.presences.get(task.answer_to)
        alert = alerts.get(task.alert)
        # A delegator that has closed the notice has chosen to wait on.
        knows = _has_heard(alert) if alert else not task.owed
        return await _stall(host, task, attended=_can_act(host, presence) and (knows or _will_hear(host, presence)))

    stalled = [task for task in tasks if task.status is Status.STALLED]
    pressing = [task for task in stalled if not task.told_of_expiry or task.alert in alerts]
    return await each(of_stall, pressing[-MOST:])


async def _failures(host: Host, entries: list[Entry]) -> list[Need]:
    """A failure counts until its result is closed."""
    failed = [entry for entry in entries if entry.result and entry.status in _UNSUCCESSFUL]
    needs = []
    for entry, result in await host.mail.previews(failed[-MOST:], TEXT + 1):
        presence = await host.presences.get(entry.box)
        was_given = bool(entry.mark.read or entry.mark.shown) and not (presence and presence.is_refused)
        was_woken = bool(entry.mark.woken) and _can_act(host, presence)
        needs.append(_failure(host, result, attended=was_given or was_woken or _will_hear(host, presence)))
    return needs


async def _questions(host: Host, entries: list[Entry]) -> list[Need]:
    """Only those that their delegators will not answer. A delegator that nothing wakes has `stall_min` to look."""
    asked = [entry for entry in entries if entry.returning and not (entry.result or entry.box.is_owners)]
    patience_sec = host.home.settings.stall_min * 60
    needs = []
    for entry, question in await host.mail.previews(asked[-MOST:], TEXT + 1):
        presences = (await host.presences.behind(entry.box)).values()
        is_recent = host.clock.awake_since(times.unstamp(question.ts)) < patience_sec
        may_answer = (is_recent or _has_heard(entry)) and any(_can_act(host, one) for one in presences)
        if not (may_answer or any(_will_hear(host, one) for one in presences)):
            needs.append(_question(host, question))
    return needs


async def hosts_long_away(host: Host) -> set[str]:
    patience_sec = host.home.settings.stall_min * 60
    away = [contact for contact in (await host.peers.contacts()).values() if not contact.reachable]
    return {contact.name for contact in away if host.clock.awake_since(contact.last_seen) >= patience_sec}


async def in_place_of(host: Host, judges: Collection[str]) -> list[Need]:
    """What has become of those hosts' tasks that run here."""
    if not judges:
        return []
    site = host.site
    copies = [task for task in await host.tasks.under_way() if site.host_of(task.answer_to) in judges]
    moved = await each(host.mail.after_hand_overs, copies)
    guests = [task for task in moved if task.rounds and site.holds(task.box)]
    found = await each(lambda copy: _of_guest(host, copy), guests[-MOST:])
    return [need for needs in found for need in needs]


async def _of_guest(host: Host, copy: Task) -> list[Need]:
    task = await host.judge.standing(copy._replace(reason=""))
    if task.status in _UNSUCCESSFUL:
        result = await host.mail.result_of(copy)
        return [_failure(host, result, attended=False).model_copy(update={"actions": []})] if result else []
    needs = []
    if task.status is Status.STALLED:
        needs.append(await _stall(host, task, attended=False))
    if not task.ending and (await host.mail.peek_mark(task.box, task.message_id)).asked_by:
        thread = await host.mail.thread(ids.thread_of(task.message_id), TEXT + 1)
        answered = {message.in_reply_to for message in thread if message.answer}
        asked = [one for one in thread if one.type == "question" and one.round == task.message_id]
        needs += [_question(host, question) for question in asked if question.id not in answered]
    return needs


async def _awaits_its_worker(host: Host, task: Task) -> bool:
    """Whether a client was spawned for the task, on any host, and has not begun it."""
    if task.begun or not task.rounds:
        return False
    if host.site.holds(task.box):
        return any(one.task_id == task.task_id for one in runs.recorded(host.home, runs.WORKER))
    workers = await host.peers.workers(host.site.host_of(task.box))
    return any(one.get("task_id") == task.task_id for one in workers)


async def _stall(host: Host, task: Task, *, attended: bool) -> Need:
    at_start = await _awaits_its_worker(host, task)
    why = notices.cause(Reason(task.reason), task.executor if task.rounds else "its executor", at_start=at_start)
    possible: dict[Any, bool] = {"hand_over": bool(task.rounds), "cancel": True, "finish": not task.code.is_gate}
    return Need(
        id=need_id("stall", task.delegator, task.task_id, task.created, task.cause or task.notices),
        kind="stall",
        host=host.site.host,
        since=times.stamp(task.created),
        title=f"A task of {task.delegator} has stalled: {why}",
        text=task.description,
        session=task.executor if task.rounds else None,
        delegator=task.delegator,
        message_id=task.message_id or None,
        task_id=task.task_id,
        reason=task.reason,
        cause=task.cause or None,
        attended=attended,
        notifies=not attended,
        actions=[action for action, is_possible in possible.items() if is_possible],
    )


def _failure(host: Host, result: Envelope, *, attended: bool) -> Need:
    verb = "has failed at" if result.status == Status.FAILED else "has declined"
    return _of_return(host, result).model_copy(
        update={
            "id": f"failure-{result.id}",
            "kind": "failure",
            "title": f"{result.sender} {verb} a task of {result.to}",
            "reason": result.status,
            "attended": attended,
            "notifies": not attended,
            "actions": ["close"],
        }
    )


def _question(host: Host, question: Envelope) -> Need:
    return _of_return(host, question).model_copy(update={"choices": list(question.choices), "actions": ["answer"]})


def _of_return(host: Host, message: Envelope) -> Need:
    return Need(
        id=f"mail-{message.id}",
        kind="question",
        host=host.site.host,
        since=message.ts,
        title=f"{message.sender} asks {message.to}, who cannot answer now",
        text=cut(message.summary, TEXT),
        session=str(message.sender),
        delegator=str(message.to),
        message_id=message.id,
        task_id=message.task_id,
    )


def _has_heard(entry: Entry) -> bool:
    return bool(entry.mark.read or entry.mark.woken or entry.mark.told)


def _can_act(host: Host, presence: Presence | None) -> bool:
    return presence is not None and host.presences.live(presence) and not presence.is_refused


def _will_hear(host: Host, presence: Presence | None) -> bool:
    """Whether something wakes the session, or its stop hook will tell it."""
    if presence is None or not _can_act(host, presence):
        return False
    return presence.activity == WORKING or presence.listening(host.clock.now())
