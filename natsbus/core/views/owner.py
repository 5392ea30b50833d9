"""What needs the owner, and the report on a period's work."""

from typing import Literal

from natsbus.core.views.base import View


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
