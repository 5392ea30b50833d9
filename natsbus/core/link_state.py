"""Whether a link is up, busy or down, and what the server's configuration must say because of it.

A link is one TCP connection, so a long transfer holds up every ping behind it, and a busy link looks like a dead one.
A probe connection tells them apart: it takes the same path, and carries only pings. Times are on the monotonic clock.
"""

import math
from collections.abc import Mapping
from enum import Enum, auto
from typing import NamedTuple

SILENCE_SEC = 2.5
"""A link is down when its ping is late and its probe has been silent for this long."""
FRESH_SEC = 1
"""What the probe heard this recently came while the late ping was waiting. The last sign of a dead link is older."""
LINGER_SEC = 10
"""A transfer is protected for this long after the last sign of it, so that it survives a short gap."""
FIRST_GRACE_SEC = 2
LONGEST_GRACE_SEC = 60


class Status(Enum):
    UP = auto()
    BUSY = auto()
    DOWN = auto()


class Event(Enum):
    PING_ANSWERED = auto()
    PING_LATE = auto()
    PING_UNSERVED = auto()
    """The server knows of nobody who could answer."""
    PROBE_HEARD = auto()
    PROBE_LOST = auto()


class Probe(Enum):
    """The probe connection that the side which dials must have open."""

    NONE = auto()
    BESIDE = auto()
    """It was opened while the link worked. A later one could vouch for a link that died with the last network."""
    TRIAL = auto()
    """It looks for a neighbour that the server has stopped dialling, as it does after a reset in the TLS handshake."""


class LinkState(NamedTuple):
    status: Status = Status.DOWN
    served: bool = True
    """Whether the server knew where to send the last ping."""
    probe: Probe = Probe.NONE
    probe_heard: float = -math.inf
    protected_until: float = -math.inf
    """Until then, the server must not give up on the link or on the copying across it."""
    redials: int = 0
    redial_at: float = math.inf
    grace_sec: float = FIRST_GRACE_SEC
    """How long the server gets to reach a neighbour that answers a trial. It doubles, since a handshake may be slow."""


def step(state: LinkState, event: Event, now: float) -> LinkState:
    match event:
        case Event.PING_ANSWERED:
            return _working(state)._replace(status=Status.UP)
        case Event.PING_LATE:
            return _late(state, now)
        case Event.PING_UNSERVED:
            return _unserved(state, now)
        case Event.PROBE_HEARD if state.served:
            return state._replace(probe_heard=now)
        case Event.PROBE_HEARD:
            return state._replace(redial_at=min(state.redial_at, now + state.grace_sec))
        case Event.PROBE_LOST:
            return state._replace(probe=Probe.NONE, redial_at=math.inf)


def _working(state: LinkState) -> LinkState:
    return state._replace(served=True, probe=Probe.BESIDE, redial_at=math.inf, grace_sec=FIRST_GRACE_SEC)


def _late(state: LinkState, now: float) -> LinkState:
    if not state.served:  # The server has just connected, and queued mail is already ahead of the ping.
        state = _working(state)
    silence = now - state.probe_heard
    if silence >= SILENCE_SEC:
        return state._replace(status=Status.DOWN)
    if silence < FRESH_SEC:
        state = state._replace(protected_until=now + LINGER_SEC)
    return state._replace(status=Status.BUSY)


def _unserved(state: LinkState, now: float) -> LinkState:
    down = LinkState(served=False, probe=Probe.TRIAL, redials=state.redials)
    if now < state.redial_at:
        return down._replace(redial_at=state.redial_at, grace_sec=state.grace_sec)
    return down._replace(redials=state.redials + 1, grace_sec=min(2 * state.grace_sec, LONGEST_GRACE_SEC))


class Tuning(NamedTuple):
    """The part of the server's configuration that changes while it runs."""

    long_timeout: bool = False
    """The server has one timeout for all connections. A long one leaves dead links standing, so it does not stay."""
    redials: Mapping[str, int] = {}
    """For each neighbour, how often the server has been made to dial it anew."""


def tuning(states: Mapping[str, LinkState], now: float) -> Tuning:
    return Tuning(
        long_timeout=any(now < state.protected_until for state in states.values()),
        redials={peer: state.redials for peer, state in states.items() if state.redials},
    )
