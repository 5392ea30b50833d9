"""Sessions, workers, channels and hosts."""

from natsbus.core.views.base import View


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


class Status(View):
    """The sessions, hosts and channels that this host knows."""

    me: str | None = None
    sessions: list[SessionView] = []
    shared: dict[str, int] = {}
    """How many messages each agent's shared box holds."""
    hosts: list[HostView] = []
    channels: list[ChannelView] = []
    warnings: list[str] = []
