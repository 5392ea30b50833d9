"""What the dispatcher knows of a job besides its task. It keeps that on the delegation's mark, which all hosts read."""

from pydantic import Field, ValidationError

from natsbus.bus.host import Host
from natsbus.core.address import Address, Site
from natsbus.core.inbox import Entry
from natsbus.core.mark import Mark
from natsbus.core.message import Envelope
from natsbus.core.setback import Setback
from natsbus.core.usage import Usage
from natsbus.core.views import View

STEPS = {"pending": 0, "dispatched": 1, "in_progress": 2, "needs_verification": 3, "done": 4}
LAST_STEP = STEPS["done"]


def percent(step: str) -> int:
    return 100 * STEPS[step] // LAST_STEP


class Job(View):
    id: str
    """The id of the message that asked for it."""
    host: str
    project: str
    sender: str
    summary: str
    step: str = "pending"
    """One of `STEPS` while the dispatcher has it. Afterwards it is `refused`, or how its round has ended."""
    progress: int = 0
    """In percent. A job that is not done keeps the last that it reached."""
    note: str = ""
    priority: str = "normal"
    model: str = ""
    """The one that it runs with, or last ran with."""
    models: str = ""
    """All that it may run with, as `A,B` in order of preference."""
    waits_for: tuple[str, ...] = ()
    """Until a model has answered it, the models of which it needs one."""
    setback: Setback | None = Field(default=None, exclude=True)
    """The limit for which it waits, also during a try. The mark has it as a field of its own."""
    test: str | None = None
    branch: str | None = None
    """The git branch that holds its work, if it runs in a worktree."""
    timeout_min: float = 0
    attempt: int = 0
    interruptions: int = 0
    usage: tuple[Usage, ...] = Field(default=(), exclude=True)
    """The tokens of all its runs. The mark has a place of its own for them."""
    created: float = 0
    updated: float = 0
    """When it was last stored, or zero if it never was."""

    @property
    def ended(self) -> bool:
        return self.step == "done" or self.step not in STEPS

    def box(self, site: Site) -> Address:
        """Where its message lies, for the job's own host."""
        return site.here(Address(self.project))

    def changed(self, **fields: object) -> "Job":
        return self.model_copy(update=fields)

    def at(self, step: str, note: str) -> "Job":
        moved = self.changed(step=step, note=note, progress=percent(step) if step in STEPS else self.progress)
        return moved.without_limit() if moved.ended else moved

    def without_limit(self) -> "Job":
        return self.changed(waits_for=(), setback=None)

    def closed(self, mark: Mark) -> "Job":
        """The job once its delegation is closed, whoever did that."""
        return self.at(mark.state if mark.outcome else "cancelled", mark.note)

    def onto(self, mark: Mark) -> Mark:
        """Its host, its project and its id are in the mark's key, which changes if the host takes a new name."""
        facts = {key: value for key, value in self.compact().items() if key not in ("host", "project", "id")}
        if self.step == "pending" and not (mark.status or mark.outcome):
            mark = mark.with_status("pending", "", self.updated)
        mark = mark._replace(usage=self.usage or mark.usage)
        refused = self.step == "refused"
        return mark._replace(run=facts, setback=self.setback, refused=refused, tested=bool(self.test) and not refused)


def _load(key: str, mark: Mark) -> Job | None:
    try:
        host, project, _, job_id = key.split(".")
        from_the_mark = {"host": host, "project": project, "id": job_id, "usage": mark.usage}
        return Job.model_validate({**mark.run, **from_the_mark}) if mark.run else None
    except (ValidationError, TypeError):  # A linked host may have written anything.
        return None


async def save(host: Host, job: Job, message: Envelope) -> None:
    await host.mail.mark(Entry.of(message), job.onto)


async def stored(host: Host, on_host: str = "*", job_id: str = "*", since: float = 0) -> list[tuple[Job, Mark]]:
    """The jobs that dispatchers have recorded, oldest first, each with its mark. `since` omits older records."""
    marks = await host.store.marks.written_since(f"{on_host}.*._all.{job_id}", since)
    jobs = [(job, one.value) for one in marks if (job := _load(one.key, one.value))]
    return sorted(jobs, key=lambda pair: pair[0].created)
