"""How late each wake and each stall was, counting only the time in which the parts that it needs were up.

Nothing here comes from natsbus.
"""

import math
from bisect import bisect_right
from collections import defaultdict
from typing import NamedTuple

from benchmarks.soak import cast
from benchmarks.soak.plan import GONE_SEC, STALL_SEC

RECOVERY_SEC = 2
"""A part counts as down for this long after it is back, while it starts and the others reconnect."""
_SETTLE_SEC = 3
"""After an outage, a node listens to the other host for this long before it judges a task."""

_EVERY_PART = ("link", *(f"{host} {part}" for host in cast.HOSTS for part in ("server", "node")))


class Delay(NamedTuple):
    seconds: float
    what: str


class Uptime:
    """A clock that stands still during outages."""

    def __init__(self, outages, recovery_sec):
        self._starts = [-math.inf]
        self._ends = [0]
        self._down_before = [0]
        for start, end in sorted(outages):
            if start > self._ends[-1]:
                self._down_before.append(self._down_until(start))
                self._starts.append(start)
                self._ends.append(start)
            self._ends[-1] = max(self._ends[-1], end + recovery_sec)

    def _down_until(self, moment):
        last = bisect_right(self._starts, moment) - 1
        if last == 0:
            return 0
        return self._down_before[last] + min(moment, self._ends[last]) - self._starts[last]

    def between(self, start, end):
        if end <= start:
            return 0
        return end - start - (self._down_until(end) - self._down_until(start))


class Outages:
    """When each part was down."""

    def __init__(self, events):
        self._spans = defaultdict(list)
        self._clocks = {}
        mended = defaultdict(list)
        for event in events["mended"]:
            mended[event["part"]].append(event["at"])
        for fault in events["fault"]:
            self._add(fault["part"], fault["at"], mended[fault["part"]])
        self.listener_of = {}
        for event in events["born"]:
            self.listener_of |= dict.fromkeys(event["sessions"], _listener(event))
        listening = defaultdict(list)
        for event in events["listening"]:
            listening[_listener(event)].append(event["at"])
        for event in events["killed"] + events["ended"]:
            self._add(_listener(event), event["at"], listening[_listener(event)])

    def _add(self, part, start, returns):
        following = bisect_right(returns, start)
        self._spans[part].append((start, returns[following] if following < len(returns) else math.inf))

    def uptime(self, parts, recovery_sec=RECOVERY_SEC):
        if (parts, recovery_sec) not in self._clocks:
            spans = [span for part in parts for span in self._spans[part]]
            self._clocks[parts, recovery_sec] = Uptime(spans, recovery_sec)
        return self._clocks[parts, recovery_sec]


def _listener(event):
    return event["life"].rpartition(".")[0]


def wake_delays(evidence):
    """From a message's first being stored to its wake: the crossing needs every part, and the rest only two."""
    outages = Outages(evidence.events)
    for (session, id), woken_at in evidence.woken_at.items():
        host = cast.host_of(session)
        if id not in evidence.mail or id not in evidence.held_by[host]:
            continue
        arrived_at = evidence.held_by[host][id].at
        sent_at = min(held[id].at for held in evidence.held_by.values() if id in held)
        due_at = max([arrived_at, *(other.ended_at for other in evidence.gathered_with(id))])
        crossing = outages.uptime(_EVERY_PART).between(sent_at, arrived_at)
        waking = outages.uptime((f"{host} server", outages.listener_of.get(session))).between(due_at, woken_at)
        yield Delay(crossing + waking, f"{evidence.name(id)} woke {session}")


def stall_delays(evidence):
    """From when an abandoned task was due to stall, to the first stall or whatever made one needless."""
    outages = Outages(evidence.events)
    for task, due_at, patience_sec in _due_stalls(evidence):
        attended_at = min([task.ended_at, *task.withdrawals, *(stall.at for stall in task.stalls)])
        if attended_at < math.inf:
            # An outage may start the node's timers anew.
            clock = outages.uptime(_EVERY_PART, RECOVERY_SEC + _SETTLE_SEC + patience_sec)
            yield Delay(clock.between(due_at, attended_at), f"{task.id} ({task.send['text']}) stalled")


def _due_stalls(evidence):
    abandoned_at = {event["id"]: event["at"] for event in evidence.events["abandon"]}
    died_at = {event["session"]: event["at"] for event in evidence.events["died"] if event["for_good"]}
    for task in evidence.tasks.values():
        for last in task.delegations[-1:]:
            if last.id in abandoned_at:
                yield task, abandoned_at[last.id] + STALL_SEC, STALL_SEC
            elif last.to in died_at:
                yield task, max(died_at[last.to], last.at) + GONE_SEC, GONE_SEC
            elif last.deadline:
                yield task, last.deadline, 0


def in_time(evidence):
    for delay in (*wake_delays(evidence), *stall_delays(evidence)):
        if delay.seconds > evidence.plan.wake_bound_sec:
            yield "late wake", f"{delay.what} after {delay.seconds:.1f} s in which its parts were up"
