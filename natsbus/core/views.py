"""What the bus returns. Tool results and `--json` are these models, so their keys are a contract."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from natsbus.core.task import ENDED


class View(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True, validate_by_name=True, serialize_by_alias=True)

    def compact(self) -> dict[str, Any]:
        """Without the empty fields, for readers that pay by the token."""
        return self.model_dump(mode="json", exclude_defaults=True)


class Attachment(View):
    """A text file whose content travels with a message."""

    name: str
    content: str


class Row(View):
    """A message in a list.

    `reply_to` is where an answer goes, and `to` is given when the message is not in the viewer's own box. `cut` counts
    the characters of the text that only reading it shows. A result or a stall has its task's `status`, and a
    delegation has its `deadline` and `age_sec`. Once its executor has reported, a delegation has its task's `status`
    too, and `progress` if that says more.
    """

    id: str
    sender: str = Field(alias="from")
    reply_to: str
    type: str
    kind: str
    priority: str
    summary: str | None = None
    task_id: str | None = None
    to: str | None = None
    from_person: bool = False
    read: bool = False
    claimed_by: str | None = None
    status: str | None = None
    progress: str | None = None
    cut: int = 0
    note: str | None = None
    reason: str | None = None
    deadline: str | None = None
    age_sec: int | None = None
    choices: list[str] | None = None


class Message(View):
    """A whole message. `outcome` is set once it is closed, and `claimed_by` names the session that took it."""

    id: str
    sender: str = Field(alias="from")
    to: str
    reply_to: str
    type: str
    kind: str
    priority: str
    summary: str | None = None
    thread_id: str
    ts: str
    intent: str | None = None
    details: dict[str, Any] = {}
    context_refs: list[Any] = []
    files: list[Attachment] = []
    in_reply_to: str | None = None
    task_id: str | None = None
    requires_response: bool = False
    response_by: str | None = None
    job: dict[str, Any] = {}
    code: dict[str, Any] = {}
    from_person: bool = False
    answer_to: str | None = Field(None, alias="_reply_to")
    location: str | None = Field(None, alias="_location")
    outcome: str | None = None
    status: str | None = None
    claimed_by: str | None = None
    note: str | None = None
    reason: str | None = None
    choices: list[str] | None = None


class Thread(View):
    """The messages of one thread, oldest first."""

    thread_id: str
    entries: list[Message]
    note: str | None = None


class Sent(View):
    """A message that is on disk.

    `queued` says that its host is out of reach, and `duplicate` that its key had been used. `warnings` say why it may
    not be seen soon. With several recipients the keys are the first one's, and `sent` lists all.
    """

    id: str
    to: str
    thread_id: str
    task_id: str | None = None
    queued: bool = False
    duplicate: bool = False
    dry_run: bool = False
    warnings: list[str] = []
    note: str | None = None
    unread: list[Row] = []
    status: str | None = None
    attached: list[str] = []
    """The names of the files that travel with it."""
    released: list[str] = []
    """For a result, the globs that had been reserved for its task alone."""
    remaining: int | None = None
    """For a result, how much of the caller's mail is still open. `note` names it."""
    sent: "list[Sent]" = []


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


class Listing(View):
    """An inbox. `count` is of all that match, however few `messages` shows."""

    count: int
    messages: list[Row] = []
    waits: list[WaitView] = []
    note: str | None = None


class Waited(Listing):
    """How a wait for tasks ended. `waits` has the tasks, and `messages` their results, questions and stalls.

    `outcome` is `done`, `failed` (which covers declined and cancelled), `timeout`, or `attention` when a task has a
    question or has stalled.
    """

    outcome: str
    warnings: list[str] = []


class Closed(View):
    """What a close or a cancellation did.

    `result_id` is the result that closing a delegation sent, `status` is the task's, and `remaining` counts the mail
    that is still open. When several were closed, the keys are the first one's, and `closed` lists all.
    """

    message_id: str | None = None
    task_id: str | None = None
    outcome: str
    wait: str | None = None
    """The state in which the call left the wait."""
    result_id: str | None = None
    remaining: int
    note: str | None = None
    status: str | None = None
    warnings: list[str] = []
    closed: "list[Closed]" = []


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


class SessionView(View):
    address: str
    state: str
    listening: bool
    pending: int
    woken_by: str | None = None
    waiting_agent: str | None = None
    last_seen: str | None = None
    clients: int | None = None
    reachable: bool | None = None
    """False if its host is out of reach, which makes the rest the last that was known."""
    client: str | None = None
    folder: str | None = None
    branch: str | None = None
    task: str | None = None
    """The id of the open task that it last worked on."""
    activity: str | None = None
    """`working`, `idle`, `blocked` at a permission prompt, or `limited`. Only a client with hooks has one.

    A worker that runs and has not reached its task is `starting`.
    """
    resumes_at: str | None = None
    """When the limit of a `limited` session is reset, if that is known."""
    attach: str | None = None
    """For a worker that is `starting`, the command that shows its window on its host."""


class Forgotten(View):
    """A session that was removed. `closed` counts its open mail, and `declined` has the ids of the tasks among it."""

    address: str
    closed: int
    declined: list[str] = []


class Retried(View):
    """The tasks that were sent again, in order. `refused` has the id of each that was not, with the reason."""

    sent: list[Sent]
    refused: dict[str, str] = {}


class WorkerView(View):
    """A spawned client. `attach` is the command that shows its window, and `folder` is where it works.

    One that is `waiting` has yet to be started. The paths and the command are those of its `host`.
    """

    address: str
    host: str
    client: str
    task_id: str
    running: bool
    waiting: bool = False
    folder: str
    worktree: str | None = None
    branch: str | None = None
    attach: str | None = None


class Spawned(WorkerView):
    """A new worker. `id` is that of the message with its task."""

    id: str
    warnings: list[str] = []


class Dismissed(View):
    """A worker that has ended, with the ids of its open tasks: the caller's are `cancelled`, and others' `declined`.

    `kept_because` says what would be lost with its worktree. A `branch` with no commits is deleted, and left out.
    `deleted` has the caches and links that went with the worktree.
    """

    address: str
    cancelled: list[str] = []
    declined: list[str] = []
    worktree: str | None = None
    worktree_removed: bool | None = None
    kept_because: str | None = None
    deleted: list[str] = []
    branch: str | None = None
    commits: int | None = None


class HostView(View):
    name: str
    reachable: bool
    last_seen: str | None = None
    age_sec: int | None = None
    """How long it has been out of reach."""
    queued: int
    note: str | None = None


class Step(View):
    step: str
    at: str | None = None
    host: str


class Trace(View):
    """The steps that a message has taken, oldest first."""

    id: str
    to: str
    state: str
    """The last step: stored, queued, delivered, woken, read or closed."""
    steps: list[Step]
    outcome: str | None = None
    note: str | None = None


class MemberView(View):
    address: str
    state: str
    role: str | None = None
    model: str | None = None


class Post(View):
    id: str
    number: int
    reply_to: str
    summary: str
    answers: int | None = None
    """The number of the post that it replies to."""
    from_person: bool = False


class ChannelView(View):
    name: str
    topic: str | None = None
    members: list[str] = []
    unread: int | None = None
    team: list[MemberView] = []
    """The members with their roles. It, the pin and the last posts are shown on joining."""
    pin: Post | None = None
    last: list[Post] = []


class Joined(View):
    """The channels that were joined, each with its members, its pin and its last posts."""

    channels: list[ChannelView]


class Who(View):
    agents: list[MemberView] = []
    channels: list[ChannelView] = []


class Need(View):
    """Something that needs the owner. Its `id` is the same on every host, and for as long as the need lasts."""

    id: str
    kind: Literal["question", "task", "urgent", "blocked", "stall", "failure", "circle", "damage", "full"]
    """The first three are mail to the owner, or to a delegator that cannot answer. The last two are about a store."""
    host: str
    """Where the message was sent, or where the client, the wait or the store is."""
    since: str | None = None
    title: str
    """One line in the bus's own words, with nobody's text in it."""
    text: str = ""
    """The start of the message, or of the task's description."""
    session: str | None = None
    """Whom it is about: the sender, the blocked client or the executor."""
    delegator: str | None = None
    message_id: str | None = None
    """What the actions take. For a stall or a circle it is the delegation, and for a failure the result."""
    task_id: str | None = None
    choices: list[str] = []
    reason: str | None = None
    """Why a task has stalled, or whether it has `failed` or was `declined`."""
    cause: str | None = None
    """The same for all the stalls that one mishap has brought about. The owner is notified once for each cause."""
    attach: str | None = None
    """For a blocked client, the command that shows its terminal on its host."""
    sessions: list[str] = []
    """The members of a circle."""
    reserved_in: list[str] = []
    """The repositories of this host in which `session` has reserved files."""
    attended: bool = False
    """Whether the delegator knows of this stall or failure, or is about to."""
    notifies: bool = True
    """False for what is attended, and for a task that is neither a question nor urgent."""
    actions: list[Literal["answer", "hand_over", "cancel", "finish", "release", "close"]] = []
    """Those that can be taken from the host that was asked."""


class Attention(View):
    """What needs the owner, the most pressing kinds first. `count` is of all, however few `items` shows."""

    count: int
    items: list[Need] = []


class NotifyTarget(View):
    """Somewhere that the owner is told."""

    number: int
    url: str
    """With `****` in place of all that could be secret."""
    text: bool = True
    replies: bool = False
    fault: str | None = None
    """Why its last try failed."""
    caveat: str | None = None
    """Why a try may have failed without a `fault`."""

    def __str__(self) -> str:
        return f"{self.number} ({self.url})"


class Tokens(View):
    """What a model read afresh, what it read from its cache, and what it wrote. The three do not overlap."""

    input: int
    cached: int
    output: int


class ModelTokens(Tokens):
    cost_usd: float | None = None
    """Only where the client reports it."""


class ReportItem(View):
    """A task in the report. `tokens` is None where they are not known, and `at` is when it ended or stalled."""

    task_id: str
    description: str
    executor: str
    tokens: Tokens | None
    cost_usd: float | None = None
    shared_with: list[str] = []
    """The tasks that its executor held at the same time. Each has an equal share of the tokens of that time."""
    delegator: str
    status: str
    reason: str | None = None
    resumes_at: str | None = None
    progress: str | None = None
    at: str
    note: str | None = None
    """The start of its result, or what was last said of it. For a failure it is the end of what follows the cause."""
    cause: str | None = None
    """Why it has failed, in words that tasks with the same cause have in common."""
    base: str | None = None
    commit: str | None = None
    branch: str | None = None
    """Where its commits are. For a task that has landed, it is the branch that it has landed on."""
    commits: int = 0
    changed: list[str] = []
    verified: bool | None = None
    diff: str | None = None
    """This and the next two are commands."""
    merge: str | None = None
    retry: str | None = None


class Missing(View):
    """A host that is out of reach. What it has done from `since` on is not known here."""

    host: str
    since: str | None


class Report(View):
    """The tasks of all hosts that have ended from `since` on, and all that are open. Each list is oldest first."""

    since: str
    landed: list[ReportItem]
    ready: list[ReportItem]
    """Done, with commits that have not landed."""
    done: list[ReportItem]
    failed: list[ReportItem]
    """Failed, declined or cancelled."""
    open: list[ReportItem]
    attention: Attention
    tokens: dict[str, ModelTokens]
    """The sum over the listed tasks, for each model."""
    missing: list[Missing]

    def count_stalled(self) -> int:
        return sum(item.status == "stalled" for item in self.open)

    def count_unknown(self) -> int:
        """How many of the tasks that have ended have no tokens."""
        return sum(item.tokens is None for item in (*self.landed, *self.ready, *self.done, *self.failed))


class Status(View):
    """The sessions, hosts and channels that this host knows."""

    me: str | None = None
    sessions: list[SessionView] = []
    shared: dict[str, int] = {}
    """How many messages each agent's shared box holds."""
    hosts: list[HostView] = []
    channels: list[ChannelView] = []
    warnings: list[str] = []
