"""Messages, lists of them, and what sending and closing give."""

from typing import Any

from pydantic import Field

from natsbus.core.views.base import View
from natsbus.core.views.tasks import WaitView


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


class Retried(View):
    """The tasks that were sent again, in order. `refused` has the id of each that was not, with the reason."""

    sent: list[Sent]
    refused: dict[str, str] = {}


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
