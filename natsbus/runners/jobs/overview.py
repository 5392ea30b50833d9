"""The tasks of all hosts as one list, each with what its runner says if it is a job."""

from typing import NamedTuple

from natsbus.bus.concurrency import each
from natsbus.bus.host import Host
from natsbus.core import ids, times
from natsbus.core.address import Address
from natsbus.core.errors import NotFound, Refused
from natsbus.core.mark import Mark
from natsbus.core.task import Status, Task
from natsbus.core.text import quoted
from natsbus.core.views import TaskList, TaskRow
from natsbus.runners.jobs import config, intake
from natsbus.runners.jobs import job as jobs
from natsbus.runners.jobs.job import STEPS, Job, percent

_Run = tuple[Job, Mark]
_LOOKED_BACK = 100
"""How many more tasks are read than are shown. They are shelved when their results are closed, in any order."""


class Listed(NamedTuple):
    """A task as far as this host knows it, and its job if it is one."""

    task: Task
    run: _Run | None


async def listed(host: Host, since: float = 0, *, only_jobs: bool = False) -> list[Listed]:
    """Every task but those that were finished before `since`, which cost nothing.

    A task that several jobs have had is listed with the last, and with `only_jobs` once for each.
    """
    await host.inboxes.catch_up()  # That has this host's new mail judged.
    tasks = await host.tasks.since(since)
    runs = await _runs(host, tasks, since)
    found = []
    for task in await each(host.judge.standing, tasks):
        own_runs = [runs.pop(one.id) for one in task.rounds if one.id in runs]
        if only_jobs:
            found += [Listed(task, run) for run in own_runs]
        else:
            found.append(Listed(task, own_runs[-1] if own_runs else None))
    for job_id, run in runs.items():  # No record names a plain client's.
        delegation = await host.mail.find(job_id)
        if delegation and not await host.judge.record_of(delegation):
            found.append(Listed(await host.judge.task_of(delegation.preview(len(run[0].summary) + 1)), run))
    return found


async def _runs(host: Host, tasks: list[Task], since: float) -> dict[str, _Run]:
    runs = {job.id: (job, mark) for job, mark in await jobs.stored(host, since=since)}
    if since:  # A job may wait, or its result lie open, long after its record was last written.
        wanted = {task.message_id for task in tasks if task.rounds and task.box.shared}
        wanted |= {entry.id for entry in await host.inboxes.entries() if entry.mark.run}
        older = await each(lambda job_id: jobs.stored(host, job_id=job_id), wanted - runs.keys())
        runs |= {job.id: (job, mark) for found in older for job, mark in found}
    return runs | await _unseen(host, runs)


async def every_task(
    host: Host, *, only_jobs: bool = False, project: str | None = None, since: float = 0
) -> list[TaskRow]:
    """The rows of what is `listed`, oldest first."""
    return await _rows(host, await listed(host, since, only_jobs=only_jobs), project)


async def _rows(host: Host, found: list[Listed], project: str | None = None) -> list[TaskRow]:
    rows = await each(lambda one: _row(host, *one), found)
    return sorted((row for row in rows if project in (None, row.project)), key=lambda row: row.created)


async def latest(host: Host, ended_limit: int, *, only_jobs: bool = False, project: str | None = None) -> TaskList:
    """Every task that has not ended, and only the last few that have, oldest first.

    The server counts the older ones. It cannot filter them, so with a filter all are read.
    """
    is_filtered = only_jobs or project
    since = 0 if is_filtered else await host.tasks.start_of_last(ended_limit + _LOOKED_BACK)
    found = await listed(host, since, only_jobs=only_jobs)
    rows = await _rows(host, found, project)
    count = len(rows)
    if since:
        recorded = [one.task for one in found if not one.task.answer_to.shared]
        count += await host.tasks.count(recorded) - len(recorded)
    ended = sorted((row for row in rows if row.ended), key=lambda row: -row.updated)
    hidden = {row.key for row in ended[ended_limit:]}
    shown = [row for row in rows if row.key not in hidden]
    return TaskList(count=count, left_out=count - len(shown), tasks=shown)


async def _unseen(host: Host, recorded: dict[str, _Run]) -> dict[str, _Run]:
    """The jobs that this host's dispatcher will find when it starts."""
    if host.home.dispatcher.held():
        return {}
    unseen = {}
    for entry in await host.inboxes.entries():
        message = await host.mail.at(entry.seq) if entry.could_be_job and entry.id not in recorded else None
        job = await intake.consider(host, config.load(host.home), message, logged=False) if message else None
        if job and not job.ended:
            unseen[job.id] = job, entry.mark
    return unseen


async def _row(host: Host, task: Task, run: _Run | None) -> TaskRow:
    box = task.box if task.rounds else None
    step = task.step or ("in_progress" if task.begun else "pending")
    fields = {
        "id": task.message_id,
        "host": host.site.host_of(box or task.answer_to),
        "project": box.agent if box else "",
        "sender": task.delegator,
        "summary": task.description,
        "progress": percent(step) if step in STEPS else 0,
        "note": task.latest_note,
        "created": task.created,
        "updated": task.ended_at if task.ending and task.ended_at else task.touched,
    }
    if run:
        fields |= (await _as_it_stands(host, *run)).model_dump() | {"job": True}
    if task.reason and task.resumes_at:
        fields["resumes_at"] = times.stamp(task.resumes_at)
    if task.status is Status.DONE:
        fields["progress"] = 100
    of_task = {"task_id": task.task_id, "status": task.status, "reason": task.reason or None, "executor": task.executor}
    return TaskRow.model_validate(fields | of_task)


async def _as_it_stands(host: Host, job: Job, mark: Mark) -> Job:
    """The dispatcher may be down, or a session may have the job."""
    if job.ended:
        return job
    if mark.outcome:
        return job.closed(mark)
    holder = host.site.on(job.host, Address(job.project, mark.claimed_by))
    is_claimed = bool(mark.claimed_by) and host.presences.upholds(mark, await host.presences.get(holder))
    if is_claimed and not mark.runner:
        return job.changed(note=f"{holder} has claimed it")
    # A killed dispatcher keeps its pid, and so its presence, until it is reaped. Its lock goes at once.
    is_up = host.home.dispatcher.held() if job.host == host.site.host else is_claimed or job.step == "pending"
    return job if is_up else job.changed(note=f"waits for `natsbus dispatch start` on {job.host}")


class Count(NamedTuple):
    running: int
    queued: int


async def count(host: Host) -> Count:
    """The unfinished jobs of all hosts. The cost does not depend on how many have ended."""
    in_boxes = [task for task in await host.tasks.under_way() if task.rounds and task.box.shared]
    found = await each(lambda task: jobs.stored(host, host.site.host_of(task.box), task.message_id), in_boxes)
    steps = [job.step for runs in found for job, mark in runs if not (job.ended or mark.outcome)]
    return Count(len(steps) - steps.count("pending"), steps.count("pending"))


async def find(host: Host, typed: str) -> TaskRow:
    """Find one job by its id or the start of it, by its task's id, or by its session's name."""
    typed = typed.strip()
    start = typed.lower().removeprefix("t-").removeprefix(ids.job_slug(""))
    rows = await every_task(host, only_jobs=True)
    matches = [row for row in rows if row.task_id == typed][-1:]
    matches = matches or [row for row in rows if start and row.id.startswith(start)]
    if not matches:
        raise NotFound(f"No job {quoted(typed)}. `natsbus tasks --jobs` lists them.")
    if len(matches) > 1:
        raise Refused(f"{quoted(typed)} starts {len(matches)} ids. Give more of the id.")
    return matches[0]
