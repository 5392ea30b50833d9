"""What is known of one task's work: its result, its commits and its tokens."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from natsbus.bus.host import Host
from natsbus.core import ids, times
from natsbus.core.inbox import Entry
from natsbus.core.mark import Mark
from natsbus.core.message import Envelope
from natsbus.core.task import Status, Task
from natsbus.core.usage import Usage, by_model

_COMMIT = re.compile(r"[0-9a-f]{7,64}")
_BRANCH = re.compile(r"[^\s\x00-\x1f\x7f-][^\s\x00-\x1f\x7f]{0,250}")
_FILES = 200
_SAID = 8000


class Commits(NamedTuple):
    """The commits that a result names."""

    base: str = ""
    commit: str = ""
    branch: str = ""
    commits: int = 0
    changed: tuple[str, ...] = ()
    landed: str = ""
    verified: bool | None = None
    """Whether a test has passed on them. It is None if the result does not say."""

    @classmethod
    def of(cls, details: Mapping[str, Any]) -> "Commits":
        """Any executor may write anything there, and these end up in commands. So what has another form is dropped."""

        def text(key: str, form: re.Pattern[str]) -> str:
            value = details.get(key)
            return value if isinstance(value, str) and form.fullmatch(value) else ""

        commits = details.get("commits")
        changed = details.get("changed")
        return cls(
            base=text("base", _COMMIT),
            commit=text("commit", _COMMIT),
            branch=text("branch", _BRANCH),
            commits=commits if isinstance(commits, int) else 0,
            changed=tuple(map(str, changed[:_FILES])) if isinstance(changed, list) else (),
            landed=text("landed", _BRANCH),
            verified=bool(details["verified"]) if "verified" in details else None,
        )


class Facts(NamedTuple):
    task: Task
    marks: tuple[Mark, ...]
    """Those of its delegations, with the present one last."""
    said: str
    """The start of its result, or what was last said of it."""
    at: float
    """When it ended, stalled or last showed life, on this host's clock."""
    code: Commits
    usage: tuple[Usage, ...]
    """Of all its rounds."""

    @property
    def group(self) -> str:
        """The list of the report that it belongs in."""
        if self.task.ending is None:
            return "open"
        if self.task.status is not Status.DONE:
            return "failed"
        if self.code.landed:
            return "landed"
        return "ready" if self.code.commits else "done"


async def of(host: Host, task: Task, at: float) -> Facts:
    marks = [await host.mail.peek_mark(one.box, one.id) for one in task.rounds]
    result = await result_of(host, task)
    mark = marks[-1] if marks else Mark()
    code = Commits.of(result.details or {}) if result else Commits()
    if result and not result.checked:  # Its executor's word proves no test and no landing.
        code = code._replace(landed="", verified=False if code.verified is False else None)
    landed = task.landed or mark.landed  # `land` may have come after the result.
    return Facts(
        task=task,
        marks=tuple(marks),
        said=result.summary[:_SAID] if result else task.latest_note or task.note,
        at=at,
        code=code._replace(landed=landed if _BRANCH.fullmatch(landed) else code.landed),
        usage=by_model(usage for mark in marks for usage in mark.usage),
    )


async def time_of(host: Host, task: Task, offsets: Mapping[str, float]) -> float:
    """`Facts.at`. `offsets` turn the other hosts' times into this one's."""
    alert = await host.mail.find(task.alert) if task.status is Status.STALLED else None
    at = times.unstamp(alert.ts) if alert else task.touched
    if task.ending:
        at = task.ended_at or at
    return at + offsets.get(host.site.host_of(task.answer_to), 0)


async def result_of(host: Host, task: Task) -> Envelope | None:
    if task.result_id or not (task.ending and task.rounds) or task.status is Status.CANCELLED:
        return await host.mail.find(task.result_id)
    # Its judge has not heard the result yet, or it has none.
    for message in await host.mail.thread(ids.thread_of(task.message_id)):
        if Entry.of(message).result and message.round == task.message_id:
            return await host.mail.whole(message)
    return None
