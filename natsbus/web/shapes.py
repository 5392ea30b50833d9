"""The page's JSON. Every key is always sent, and `tests/page_types.py` checks the scripts against these models."""

from typing import Literal

from pydantic import Field

from natsbus.bus.tasks.graph import Picture
from natsbus.core.views import Attention, ModelTokens, Report, ReportItem, Status, TaskRow, Trace, View
from natsbus.report.diffs import ChangedFile


class Version(View):
    version: str


class Card(View):
    """A message as the page draws it. Only `html` is markup, and the rest is shown as text."""

    id: str
    seq: int
    thread_id: str
    sender: str = Field(serialization_alias="from")
    to: str
    ts: str
    type: str
    delegation: bool
    priority: str
    person: bool
    due: str | None
    html: str
    line: str
    """The start of its text, for quoting it."""
    cut: bool
    attached: int
    choices: list[str]
    status: str | None
    """For a result or an event, the status of its task."""
    state: str | None
    """How far it has come. A post has no state."""
    note: str
    holder: str | None
    open: bool
    here: bool
    """Whether it can be closed on this host."""
    mine: bool
    unread: bool
    answerable: bool
    """Whether it is an open question that the owner's answer would close."""


class Overview(Status):
    me: str
    now: float
    host: str
    more_sessions: int
    inbox: int
    jobs: int
    queued_jobs: int
    models: list[str]
    """Those that this host's jobs may name."""
    waits: Picture
    attention: Attention
    mentions: list[Card]
    """The posts that mention or answer the owner, and that the page has not shown yet."""


class Page(View):
    """A run of messages, and whether there are others before and after it."""

    messages: list[Card]
    older: bool
    newer: bool


class Pin(View):
    id: str
    text: str


class Posts(Page):
    pin: Pin | None


class InboxPage(Page):
    here: bool


class Hits(Page):
    count: int
    excerpts: dict[str, list[str]]
    """For each message's id, what stands around the match. Every second part is a word that matched."""


class ReplyOption(View):
    """A way to reply in a thread, with the action that it stands for."""

    key: str
    """The same for as long as the option is offered."""
    label: str
    effect: str
    call: Literal["reply", "send"]
    to: str
    id: str | None
    """The message that is answered."""
    thread_id: str


class ThreadPage(Page):
    thread_id: str
    count: int
    later: int | None
    """The `before` of the next page, unless that is the last."""
    reply_options: list[ReplyOption]
    """The one to suggest comes first."""


class Figure(View):
    """The start of an attachment, as a block of code."""

    number: int
    name: str
    html: str
    cut: bool


class Extras(View):
    """What a card leaves out. `earlier` and `later` are the `skip` of the other pages of its `count` attachments."""

    attachments: list[Figure]
    count: int
    earlier: int | None
    later: int | None
    trace: Trace


class Piece(View):
    """A part of a long text. `rest` is where the next one starts."""

    html: str
    rest: int | None


class Log(View):
    text: str


class Marked(View):
    id: str


class JobRow(TaskRow):
    has_ended: bool = Field(serialization_alias="ended")


class Jobs(View):
    jobs: list[JobRow]
    older: bool


class ReportPage(Report):
    """The report, with only the newest of a very long list."""

    counts: dict[str, int]
    """The whole length of each list."""
    stalled: int
    uncounted: int
    """How many of the tasks that have ended have no tokens."""
    now: float


class News(View):
    """How many tasks have come to each end, or have stalled, from `since` on."""

    since: str
    landed: int
    ready: int
    done: int
    failed: int
    stalled: int


class EarlierTask(View):
    task_id: str
    waiter: str
    text: str
    status: str


class Happening(View):
    at: str
    what: str
    who: str = ""
    text: str = ""
    message_id: str = ""


class TaskStep(View):
    """The work, or one run of the test, the review or the landing."""

    name: str
    state: Literal["running", "passed", "failed"]
    at: str | None
    output: str


class Diff(View):
    files: list[ChangedFile]
    count: int


class DiffLine(View):
    sign: str
    number: int
    html: str


class FileDiff(View):
    lines: list[DiffLine]
    left_out: int


class TaskReport(View):
    task_id: str
    message_id: str
    """Its delegation. It has none while it is held, or if the work is done outside the bus."""
    text: str
    waiter: str
    local: bool
    """Whether its wait is on this host."""
    status: str
    reason: str | None
    deadline: str | None
    note: str
    after: list[EarlierTask]
    history: list[Happening]
    account: ReportItem
    group: str
    """The list of the report that it is in."""
    steps: list[TaskStep]
    tokens: dict[str, ModelTokens]
    job_id: str
    """If it is a job, whose log is then the output of its work."""
    host: str
    """Its executor's."""
