"""Format 1 spread a task over a private wait, the mark on its delegation and a job's record, and inferred its status.

Each host rewrites only what it owns, and linked hosts then copy that. What a wait had not recorded yet, such as a
result or an executor's hand-over, is judged when the inboxes are read again from the start.
"""

import json
from collections import defaultdict
from typing import Any

from natsbus.core import ids, records, wire
from natsbus.core.address import Address
from natsbus.core.inbox import Entry
from natsbus.core.mark import NO_RESULT, Mark
from natsbus.core.message import Envelope
from natsbus.core.notices import cancellation
from natsbus.core.task import MOVED, Earlier, Effect, Ending, Kind, Round, Status, Task
from natsbus.store.bucket import Bucket
from natsbus.store.store import Store
from natsbus.store.stream import api

JOBS = "bus_jobs"

Old = dict[str, Any]


def _raw(store: Store, name: str) -> Bucket[Old]:
    return Bucket(store.connection, name, dict)


async def create_jobs_bucket(store: Store) -> None:
    config = (await store.marks.stream.info())["config"]
    renamed = json.loads(json.dumps(config).replace(store.marks.name, JOBS))
    await api(store.connection, f"STREAM.CREATE.KV_{JOBS}", renamed)


async def rewrite(store: Store) -> None:
    waits = _raw(store, store.waits.name)
    old_waits = await waits.all("ended.*.*.*") + await waits.all("open.*.*.*")
    mail = await _mail_by_task(store)
    # A key that is in both places counts as open, and that comes last.
    for wait in {document.key.partition(".")[2]: document.value for document in old_waits}.values():
        task = await _task(store, wait, mail[wait["task_id"]])
        # The task monitor shelves those that are finished, once it has seen to their delegations.
        await store.waits.put(f"{store.site.host}.open.{task.answer_to.key}.{ids.key_token(task.task_id)}", task)
    for document in old_waits:  # The ended keys go first, so that a repeat cannot take one for the newer.
        await waits.delete(document)
    await _rewrite_marks(store, mail)
    await store.inboxes.purge(">")


async def _mail_by_task(store: Store) -> dict[str, list[Envelope]]:
    mail = defaultdict(list)
    async for stored in store.mail.scan("mail.>"):
        message = wire.decode(stored, store.site)
        if message.task_id:
            mail[message.task_id].append(message.preview(0))
    return mail


async def _mark(store: Store, box: Address, message_id: str) -> Old:
    return await _raw(store, store.marks.name).get(store.shared_key(box, message_id)) or {}


def _last_sign(mark: Old) -> float:
    """The first release recorded only the reading and the steps."""
    steps = [at for status, at in mark.get("steps", ()) if status != "pending"]
    return float(mark.get("active_at") or max([mark.get("read_at", 0), *steps]))


async def _task(store: Store, wait: Old, mail: list[Envelope]) -> Task:
    delegator = store.site.here(Address(wait["agent"], wait["slug"]))
    delegations = [one for one in mail if one.delegation and one.answer_to == delegator]
    returns = [one for one in mail if Entry.of(one).returning and one.to in (delegator, delegator.shared_box)]
    alerts = [one for one in mail if one.status == Status.STALLED and one.to == delegator]
    still_open = {one.id for one in returns + alerts if not (await _mark(store, one.to, one.id)).get("outcome")}
    rounds = _rounds(wait, delegations)
    mark = await _mark(store, rounds[-1].box, rounds[-1].id) if rounds else {}
    ending = _ending(wait, mark, returns, str(delegator))
    spent = next((one for one in returns if one.id == wait.get("spent")), None)
    judged = {wait.get("first_result"), wait.get("spent"), *(one.id for one in rounds)}
    # Questions and results that are still open are left to be judged, unless the task has ended.
    heard = [one.id for one in returns if one.id in judged or one.id not in still_open or ending]
    heard += (
        [one.id for one in delegations if not one.delegator] + [one.id for one in alerts] + [one.id for one in rounds]
    )
    is_stalled = wait.get("reason") and not ending and wait.get("stalled_after", 0) == _last_sign(mark)
    open_alerts = [one.id for one in alerts if one.id in still_open]
    alert = open_alerts.pop() if open_alerts and not ending and (is_stalled or wait.get("state") == "expired") else ""
    untrue = open_alerts + [one.id for one in returns if ending and one.type == "question" and one.id in still_open]
    present = next((one for one in delegations if one.id == wait.get("message_id")), None)
    task = Task(
        task_id=wait["task_id"],
        delegator=str(delegator),
        description=wait["description"],
        created=wait["created"],
        touched=wait["touched"],
        thread_id=present.thread_id if present else "",
        rounds=rounds,
        outsider="" if rounds else wait["delegated_to"],
        deadline=wait.get("deadline", 0),
        held=wait.get("held", False),
        after=tuple(Earlier(**one) for one in wait.get("after", ())),
        gathered=tuple(wait.get("gathered", ())),
        imported=bool(present and present.imported),
        last_sign=_last_sign(mark),
        claimed_by=mark.get("claimed_by", ""),
        step=mark.get("status", ""),
        step_note=mark.get("note", "") if mark.get("status") else "",
        reason=wait["reason"] if is_stalled else "",
        alert=alert,
        ending=ending,
        rearmed=_result(spent, mark) if spent and not ending else None,
        state=wait.get("state", "open"),
        closed_at=wait.get("ended", 0),
        note=wait.get("note", ""),
        heard=tuple(dict.fromkeys(heard)),
        notices=wait.get("notices", 0),
        owed=tuple(Effect(Kind.CLOSE, message_id) for message_id in untrue),
    )
    return _with_old_debts(task, wait.get("owed", ()))


def _rounds(wait: Old, delegations: list[Envelope]) -> tuple[Round, ...]:
    """The present delegation, and those that it was handed over from."""
    if not wait.get("message_id"):
        return ()
    by_id = {one.id: one for one in delegations}
    rounds = [Round(wait["message_id"], wait["delegated_to"])]
    later = by_id.get(wait["message_id"])
    stops = [one for one in wait.get("owed", ()) if one.get("successor") == wait["message_id"]]
    if later is None and stops and (later := by_id.get(stops[0]["message_id"])):  # The move was cut short.
        rounds.insert(0, Round(later.id, str(later.to), Ending(MOVED, stops[0]["by"])))
    while later and later.delegator and (earlier := by_id.get(later.in_reply_to or "")):
        rounds[0] = rounds[0]._replace(handed_by=str(later.sender))
        rounds.insert(0, Round(earlier.id, str(earlier.to), Ending(MOVED, str(later.sender))))
        later = earlier
    return tuple(rounds)


def _result(result: Envelope, mark: Old) -> Ending:
    """The first release gave a result no status, and noted a failure only on the delegation's mark."""
    status = result.status or (Status.FAILED if mark.get("status") == "failed" else Status.DONE)
    return Ending(status, str(result.sender), result.from_person, result.id, "replied", mark.get("note", ""))


def _ending(wait: Old, mark: Old, returns: list[Envelope], delegator: str) -> Ending | None:
    result = next((one for one in returns if one.id == wait.get("first_result")), None)
    if result:
        return _result(result, mark)
    verdict = wait.get("verdict")
    if not verdict and wait.get("state") == "closed":
        was_done = mark.get("outcome") or wait.get("first_result") or not wait.get("message_id")
        verdict = Status.DONE if was_done else Status.CANCELLED
    if verdict == Status.DONE and mark.get("status") == "failed" and not mark.get("verdict"):
        verdict = Status.FAILED
    if verdict == Status.CANCELLED:
        return cancellation(delegator, False, wait.get("note", ""))
    return Ending(verdict, mark.get("finisher") or delegator) if verdict else None


def _with_old_debts(task: Task, owed: list[Old]) -> Task:
    """What a process had decided and not done. Executors are stopped anyway, since each host follows the task."""
    effects = list(task.owed)
    for old in owed:
        if old["duty"] in (Kind.RELEASE, Kind.DISCARD):
            effects.append(Effect(old["duty"], old["message_id"]))
        elif old["duty"].startswith("tell"):
            notice_id = ids.message_id(f"owed {task.task_id} {task.created} {old['number']}", task.thread_id)
            text = f"Task {task.task_id} is {task.status}. It is for: {task.description}"
            status = task.status if task.status in (Status.STALLED, Status.CANCELLED) else ""
            effects.append(Effect(Kind.TELL, notice_id, text, status, task.reason))
            task = task._replace(alert=notice_id if task.reason else task.alert)
    return task._replace(owed=tuple(effects))


async def _rewrite_marks(store: Store, mail: dict[str, list[Envelope]]) -> None:
    """A job's record goes onto its delegation's mark, and its bucket is deleted."""
    has_jobs = f"KV_{JOBS}" in (await api(store.connection, "STREAM.NAMES"))["streams"]
    found = await _raw(store, JOBS).all(f"{store.site.host}.>") if has_jobs else []
    jobs = {document.key.rpartition(".")[2]: document.value for document in found}
    for message in (one for messages in mail.values() for one in messages if store.site.holds(one.to)):
        old = await _mark(store, message.to, message.id)
        mark = records.load(Mark, old)
        if message.delegation:
            mark = await _of_delegation(store, message, old, jobs.get(message.id))
        elif Entry.of(message).result and not message.status and message.in_reply_to:
            failed = (await _mark(store, message.sender, message.in_reply_to)).get("status") == "failed"
            in_the_box = (await _mark(store, message.sender.shared_box, message.in_reply_to)).get("status") == "failed"
            mark = mark._replace(status="failed") if failed or in_the_box else mark
        if mark != records.load(Mark, old):
            await store.marks.put(store.shared_key(message.to, message.id), mark._replace(seq=message.seq))
    if has_jobs:
        await api(store.connection, f"STREAM.DELETE.KV_{JOBS}")


async def _of_delegation(store: Store, delegation: Envelope, old: Old, job: Old | None) -> Mark:
    mark = records.load(Mark, old)._replace(active_at=_last_sign(old))
    if mark.closing and not await store.mail.last(wire.thread_filter(ids.thread_of(mark.closing[0]), mark.closing[0])):
        mark = mark._replace(closing=(), verdict="", finisher="")  # The result that it announced never followed.
    if mark.verdict == "filed":
        mark = mark._replace(verdict=NO_RESULT)
    if mark.outcome and not mark.verdict and not mark.imported_closed:
        mark = mark._replace(verdict=mark.state if mark.outcome in ("done", "replied") else NO_RESULT)
    if mark.claimed_by == ids.job_slug(delegation.id):
        mark = mark._replace(runner="job")
    if job:
        facts = {key: value for key, value in job.items() if key not in ("id", "host", "project", "status")}
        step = job.get("status", "pending")
        if step in ("done", "failed") and mark.has_ended:
            step = mark.verdict
        mark = mark._replace(run=facts | {"step": step}, refused=step == "refused")
    return mark
