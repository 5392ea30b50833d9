"""Tasks, and what was done to them."""

from natsbus.core.task import ENDED
from natsbus.core.views.base import View


class WaitView(View):
    """A task as its delegator sees it.

    `status` says where the task stands, and `reason` why it has stalled. `state` says whether the wait is `open`,
    `closed` or `expired`, and `progress` how far the delegation has come. `waiting_on_you` has the ids of the
    executor's open questions, and `unhandled_returns` those of its open questions and results.
    """

    task_id: str
    state: str
    description: str
    delegated_to: str | None = None
    owner: str | None = None
    message_id: str | None = None
    age_sec: int
    deadline: str | None = None
    progress: str | None = None
    postponed: str | None = None
    waiting_on_you: list[str] = []
    unhandled_returns: list[str] = []
    note: str | None = None
    status: str | None = None
    reason: str | None = None
    resumes_at: str | None = None
    """When the limit that has stalled it is reset, if that is known."""
    after: list[str] = []


class Waits(View):
    """A list of waits. `count` is of all that match, however few `waits` shows."""

    count: int
    waits: list[WaitView] = []
    warnings: list[str] = []


class TaskRow(View):
    """A task of any host. `id` is its delegation's, and `host` and `project` say where that lies.

    For a `job`, `step` says how far its dispatcher has come, and the keys after it are set. `progress` is in percent.
    """

    task_id: str
    id: str
    status: str
    reason: str | None = None
    resumes_at: str | None = None
    sender: str
    executor: str
    host: str
    project: str
    summary: str
    progress: int
    note: str
    created: float
    updated: float
    job: bool = False
    step: str | None = None
    priority: str | None = None
    model: str | None = None
    test: str | None = None
    branch: str | None = None
    timeout_min: float | None = None
    attempt: int | None = None
    interruptions: int | None = None

    @property
    def key(self) -> tuple[str, str, str]:
        return self.sender, self.task_id, self.id

    @property
    def ended(self) -> bool:
        return self.status in ENDED


class TaskList(View):
    """Tasks, oldest first. `count` is of all that match, and `left_out` of the ended ones that `tasks` lacks."""

    count: int
    left_out: int = 0
    tasks: list[TaskRow] = []


class Landing(View):
    """What `land` did with one task. If it has `landed`, that is the branch, and `commit` its tip."""

    task_id: str
    landed: str | None = None
    commit: str | None = None
    note: str


class Landed(View):
    """`outcome` is `done` if all the tasks have landed, and else `failed`."""

    outcome: str
    tasks: list[Landing]


class Expected(View):
    """A wait for work outside the bus. `prompt_line` tells the executor how to report back."""

    task_id: str
    prompt_line: str


class Updated(View):
    """A status that was recorded. `result_id` is the result, if the status ended the task."""

    message_id: str
    status: str
    result_id: str | None = None
    note: str | None = None
