"""A session's heartbeat, and the state that follows from it."""

from collections.abc import Callable
from typing import NamedTuple

from natsbus.core.links import Contact
from natsbus.core.setback import Cause, Setback
from natsbus.core.sleep import Sleep, time_asleep

ONLINE_SEC = 120
BEAT_SEC = 45
_LISTED_SEC = 86400

WORKING = "working"
IDLE = "idle"
BLOCKED = "blocked"
LIMITED = "limited"

DEAF_TO_WATCH = ("codex", "gemini", "opencode")
"""The clients that do not notice, while idle, that a background command has exited."""


class Client(NamedTuple):
    """A process that stays with a session."""

    id: str
    kind: str
    """`mcp`, `library`, `job`, `read` for a blocking read, or a listener's route, such as `watch` or `hook`.

    `app` is the agent client's own process. It sends no heartbeats, and is listed so that its death is noticed.
    """
    pid: int
    machine: str
    seen: float
    machine_id: str = ""
    """Unlike `machine`, which is a host name, it stays the same when the network changes."""
    started: float = 0
    """When its process started, or zero if that is not known."""
    of_holder: bool = False
    """Whether it belongs to the one client that holds the address. A client may start its MCP server twice."""


class Presence(NamedTuple):
    seen: float = 0
    clients: tuple[Client, ...] = ()
    listener: str = ""
    """The id of the one client that hands over wakes."""
    ended: bool = False
    app: str = ""
    """The agent client, as its hooks name it: `claude`, `codex` or `gemini`. A job's session has `job`."""
    handle: bool = False
    """Whether it has used the chat tools, which makes its slug a swarm."""
    role: str = ""
    model: str = ""
    unheard: float = 0
    """How long its host has been out of reach. Never stored."""
    sleeps: tuple[Sleep, ...] = ()
    """When its host has slept. Never stored."""
    life: int = 0
    """How often the session has come back after it was gone."""
    activity: str = ""
    """As its hooks last said: `working`, `idle`, `blocked` at a permission prompt, or `limited`."""
    folder: str = ""
    branch: str = ""
    forgotten: bool = False
    """Whether `forget` has removed it. The record stays, so that linked hosts hear of that and no claim comes back."""
    blocked_at: float = 0
    """When it came to its present permission prompt, on its own host's clock."""
    listened_until: float = 0
    """When its last listener or blocking read said goodbye."""
    setback: Setback | None = None
    """Why its last turn did not end normally."""
    asks: str = ""
    """What its present permission prompt is about."""
    attach: str = ""
    """The command that shows its terminal, if that is in tmux."""

    @property
    def in_turn(self) -> bool:
        return self.activity in (WORKING, BLOCKED)

    @property
    def is_refused(self) -> bool:
        """Whether a wake would only meet its model's refusal."""
        return self.activity == LIMITED or bool(self.setback and self.setback.is_hopeless)

    def set_back(self, setback: Setback) -> "Presence":
        """A hook, a transcript and a screen may each tell of the same turn's end. The most exact account stays.

        A client that tries again by itself begins no new turn, and tells only of the next reset.
        """
        known = self.setback
        if known and known.is_refusal and not self.in_turn and not (known.is_due and setback.resumes_at):
            return self.with_reset(setback)
        return self._replace(activity=LIMITED if setback.cause == Cause.LIMIT else IDLE, setback=setback.after(known))

    def with_reset(self, limit: Setback) -> "Presence":
        if self.activity != LIMITED or not (self.setback and limit.resumes_at):
            return self
        return self._replace(setback=self.setback._replace(resumes_at=limit.resumes_at))

    def with_silence(self, silence: Setback | None) -> "Presence":
        """None ends a silence, and leaves any other setback."""
        is_silent = self.setback is not None and self.setback.cause == Cause.SILENCE
        if self.activity == WORKING and (silence or is_silent):
            return self._replace(setback=silence)
        return self

    def prompted(self) -> "Presence":
        """A turn has begun. Whether the model takes it remains to be seen."""
        refusal = self.setback if self.setback and self.setback.is_refusal else None
        return self._replace(activity=WORKING, setback=refusal)

    def after_program(self, now: float, *, failed: bool) -> "Presence":
        """A program has left the library's block. That matters only if nothing else stands behind the session."""
        if self.activity or self._anchored or self._has("library"):
            return self
        if failed:
            return self._replace(ended=True)
        return self._replace(setback=Setback(Cause.STOPPED, at=now))

    def from_afar(self, contact: Contact, now: float) -> "Presence":
        """Another host's presence, on this host's clock and as of the last contact."""
        offset = contact.offset
        return self._replace(
            seen=self.seen + offset,
            clients=tuple(client._replace(seen=client.seen + offset) for client in self.clients),
            unheard=0 if contact.reachable else now - contact.last_seen,
            sleeps=tuple((began + offset, ended + offset) for began, ended in contact.sleeps),
            listened_until=0,  # It is compared to the millisecond, for which the offset is too rough.
        )

    def after_goodbye(self, client_id: str, now: float) -> "Presence":
        after = self.without(lambda client: client.id == client_id)
        if self.listening(now) and not after.listening(now):
            return after._replace(listened_until=now)
        return after

    def without(self, gone: Callable[[Client], bool]) -> "Presence":
        """Drop clients. The session has ended when its last MCP server goes, or its dispatcher."""
        kept = tuple(client for client in self.clients if not gone(client))
        if len(kept) == len(self.clients):
            return self
        after = self._replace(clients=kept)
        return after._replace(
            listener=self.listener if any(client.id == self.listener for client in kept) else "",
            ended=self.ended or (self._anchored and not after._anchored),
        )

    def burying(self, dead: Callable[[Client], bool]) -> "Presence":
        """Drop clients that died without a goodbye. A program that was killed ends its session as a server does."""
        after = self.without(dead)
        if self._has("app") and not after._has("app"):
            return after.after_its_client()
        if after is self or after._anchored or after._has("library"):
            return after
        return after._replace(ended=after.ended or self._has("library"))

    def after_its_client(self) -> "Presence":
        """The session once its agent client has ended. It is gone when its server and its listener have left too."""
        others = tuple(client for client in self.clients if client.kind != "app")
        return self._replace(clients=others, ended=True, app="", activity="", setback=None)

    def with_client(self, client: Client) -> "Presence":
        others = tuple(other for other in self.clients if other.id != client.id)
        setback = self.setback if self.activity else None  # Without hooks, it only says that a program had left.
        return self._replace(seen=client.seen, clients=(*others, client), setback=setback)

    @property
    def servers(self) -> int:
        """How many agent clients have an MCP server on this session."""
        servers = [client for client in self.clients if client.kind == "mcp"]
        unrelated = sum(not server.of_holder for server in servers)
        return unrelated + any(server.of_holder for server in servers)

    @property
    def _anchored(self) -> bool:
        return self._has("mcp") or self._has("job")

    def _has(self, kind: str) -> bool:
        return any(client.kind == kind for client in self.clients)

    def _silence(self, since: float, now: float) -> float:
        """Nobody can send a heartbeat while their host sleeps, and none is heard while it is out of reach."""
        return now - since - self.unheard - time_asleep(self.sleeps, since, now)

    def state(self, now: float, ttl_sec: float) -> str:
        silence = self._silence(self.seen, now)
        attended = any(client.kind != "app" for client in self.clients)
        if silence > ttl_sec or (self.ended and not attended):
            return "gone"
        return "online" if silence <= ONLINE_SEC else "idle"

    def listed_while_gone(self, now: float) -> bool:
        """Whether `status` still shows a gone session that has no open mail."""
        if self.forgotten or self.app == "job":
            return False
        return self._silence(self.seen, now) <= _LISTED_SEC

    def woken_by(self, now: float) -> str | None:
        """The kind of client that would wake the session now."""
        for client in self.clients:
            attends = client.id == self.listener or client.kind == "read"
            unnoticed = client.kind == "watch" and self.app in DEAF_TO_WATCH
            if attends and not unnoticed and self._silence(client.seen, now) <= ONLINE_SEC:
                return client.kind
        return None

    def listening(self, now: float) -> bool:
        return self.woken_by(now) is not None
