"""Turning a message into a job, or into a refusal that its sender hears of."""

import time
from pathlib import Path

from natsbus.bus.host import Host
from natsbus.core import ids, times
from natsbus.core.address import SYSTEM
from natsbus.core.errors import Refused, Unreadable
from natsbus.core.message import Envelope, new_id
from natsbus.core.text import cut
from natsbus.home.folder import Home
from natsbus.runners.finishing import plans
from natsbus.runners.jobs import admission, config
from natsbus.runners.jobs.admission import TIMEOUT_MIN, JobOptions
from natsbus.runners.jobs.job import Job
from natsbus.runners.jobs.triage import decisions

HOLD_SEC = 0.5
"""How often settings that hold jobs are read again."""
_SAVING_SEC = 1
_SUMMARY = 200


def settings(home: Home) -> config.Config:
    """The settings by which jobs are judged. Raises `Unreadable`, which must hold a job and never end it."""
    try:
        rules = home.roster().rules
        found = config.load(home)
        # An editor empties a file or moves it away before it writes. For that moment, nothing would be allowed.
        for file, content in ((home.roster_file, rules), (home.config_file, found.allow)):
            if not content and _has_just_changed(file):
                raise Unreadable(f"{file} is being saved.")
    except OSError as error:
        raise Unreadable(f"Cannot read {error.filename}: {error.strerror}.") from None
    return found


def _has_just_changed(file: Path) -> bool:
    try:
        changed = file.stat().st_ctime
    except FileNotFoundError:
        changed = file.parent.stat().st_ctime
    return abs(time.time() - changed) < _SAVING_SEC


def held_note(host: Host) -> str:
    """Other hosts read a job's note, so it does not quote the file."""
    return f"held until the settings on {host.site.host} can be read; run `natsbus doctor` there"


async def consider(host: Host, settings: config.Config, message: Envelope, *, logged: bool = True) -> Job | None:
    """Give a pending job or a refused one, or None for mail that nobody meant as a job.

    `logged` says whether a decision of triage goes into its log.
    """
    job = Job(
        id=message.id,
        host=host.site.host,
        project=message.to.agent,
        sender=str(message.sender),
        summary=cut(message.summary, _SUMMARY),
        created=times.unstamp(message.ts),
    )
    try:
        options = JobOptions.parse(message.job)
        meant_as_job = (
            options.explicit or message.options.is_explicit or message.type == "bug" or job.project in settings.allow
        )
        if not options.dispatch or not meant_as_job:
            return None
        priority, model = await _priority_and_model(host, message, options, logged)
        timeout_min = options.timeout_min or TIMEOUT_MIN
        test = plans.test_for(host.home, job.project, message.options) or None
        models = config.model_names(model)
        job = job.changed(model=models[0], models=model, waits_for=tuple(models))
        job = job.changed(priority=priority, test=test, timeout_min=timeout_min)
        check(host, settings, job, message)
        if await _sent_by_a_job(host, message):
            raise Refused("A job's agent cannot start another job, since two could keep each other busy for ever.")
    except Unreadable:
        raise
    except Refused as error:
        return job.at("refused", str(error))
    return job


def check(host: Host, settings: config.Config, job: Job, message: Envelope) -> None:
    """Raise `Refused` unless the job is allowed, its model is known and its project has one folder."""
    code = message.options
    admission.check(settings, host.site, job.project, message.sender, plans.other_test(host.home, job.project, code))
    settings.require(job.models or job.model)
    if code.review:
        settings.require(code.review)
    config.jobs_folder(host.home, settings, job.project)


async def _priority_and_model(host: Host, message: Envelope, options: JobOptions, logged: bool) -> tuple[str, str]:
    decision = decisions.for_job(options, message.summary)
    is_rated_here = "by" in decision
    if message.priority != "normal" or not is_rated_here:
        decision["priority"] = message.priority
    if logged and is_rated_here:
        await decisions.record(host.home, decision, message.summary, message.id)
    return decision["priority"], decision["model"]


async def _sent_by_a_job(host: Host, message: Envelope) -> bool:
    """A job's session is named after the message that started the job."""
    job_id = message.sender.slug.rpartition("-")[2]
    if message.sender.slug != ids.job_slug(job_id):
        return False
    return await host.mail.find(job_id) is not None


async def tell_refusal(host: Host, job: Job, message: Envelope) -> None:
    """Tell the sender that no job will run. That is no result, because a live session may still do the work."""
    priority = "urgent" if _counted_on_a_job(host, job, message) else "normal"
    text = f"Job {job.id} was refused, and stays in the inbox of {message.to} as ordinary mail. {job.note}"
    await _tell(host, message, "refused", text, priority)


async def tell_hold(host: Host, message: Envelope) -> None:
    """Wake the sender of a job that unreadable settings have held for long. A queued job would never stall."""
    text = (
        f"Job {message.id} is {held_note(host)}. It then goes on by itself. "
        "You can wait, tell the owner, hand the task over, or cancel it."
    )
    await _tell(host, message, "held", text, "urgent")


async def _tell(host: Host, message: Envelope, topic: str, text: str, priority: str) -> None:
    """The notice's id follows from the job's and the topic, so telling twice stores it once."""
    notice = Envelope(
        id=new_id(SYSTEM, message.answer_to, f"{topic} {message.id}", message.thread_id),
        sender=SYSTEM,
        to=message.answer_to,
        summary=text,
        ts=times.stamp(host.clock.now()),
        thread_id=message.thread_id,
        type="event",
        priority=priority,
        in_reply_to=message.id,
        task_id=message.task_id,
    )
    await host.mail.append(notice, notice.encode())


def _counted_on_a_job(host: Host, job: Job, message: Envelope) -> bool:
    """Whether the refusal is worth waking the sender. That of a plain bug to a project without jobs is not."""
    try:
        is_explicit = JobOptions.parse(message.job).explicit or message.options.is_explicit
        return is_explicit or job.project in config.load(host.home).allow
    except Refused:
        return True
