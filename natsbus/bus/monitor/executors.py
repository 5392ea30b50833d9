"""What this host knows of the executors of its tasks: who is there, on which host, and in what state."""

from collections import defaultdict
from typing import NamedTuple

from natsbus.bus.host import Host
from natsbus.core.address import Address
from natsbus.core.mark import Mark
from natsbus.core.presence import BLOCKED, Presence
from natsbus.core.setback import Cause
from natsbus.core.stall import Whereabouts
from natsbus.core.task import Task
from natsbus.home import runs


class _Worker(NamedTuple):
    task_id: str
    attach: str
    is_running: bool


class Executors:
    def __init__(self, host: Host) -> None:
        self.reachable: set[str] = set()
        self.presences: dict[Address, Presence] = {}
        self._host = host
        self._last_heard: dict[str, float] = {}
        self._live_in: dict[Address, set[Address]] = {}
        self._dispatching: dict[str, bool] = {}
        self._workers: dict[str, _Worker] = {}
        """The spawned clients of all hosts, by address."""
        self._running: list[runs.Run] = []

    async def refresh(self) -> None:
        host = self._host
        self.presences = await host.presences.all()
        contacts = await host.peers.contacts()
        self.reachable = {host.site.host, *(name for name, contact in contacts.items() if contact.reachable)}
        self._last_heard = {name: contact.last_seen for name, contact in contacts.items()}
        self._dispatching = {name: report.dispatching for name, report in (await host.peers.reports()).items()}
        self._dispatching[host.site.host] = host.home.dispatcher.held()
        self._live_in = defaultdict(set)
        for session, presence in self.presences.items():
            if host.presences.live(presence) and presence.app != "job":
                self._live_in[session.shared_box].add(session)
        spawned = [one for one in runs.recorded(host.home, runs.WORKER) if not one.order]
        self._running = [one for one in spawned if runs.lives(host.home, one)]
        self._workers = {
            str(one.get("address")): _Worker(
                str(one.get("task_id")), f"{one.get('attach')} (on {name})", bool(one.get("running"))
            )
            for name in contacts
            for one in await host.peers.workers(name)
            if not one.get("waiting")
        }
        for one in spawned:
            attach = one.window.attach if one.window else ""
            self._workers[str(host.site.here(one.session))] = _Worker(one.task_id, attach, one in self._running)

    def one_has_died(self) -> bool:
        """Nothing announces that a process was killed, and a worker that has not started is in no presence."""
        host = self._host
        if not all(runs.lives(host.home, worker) for worker in self._running):
            return True
        local = (seen for session, seen in self.presences.items() if host.site.holds(session))
        return any(host.presences.dead(client) for presence in local for client in presence.clients)

    def has_lapsed(self, task: Task, mark: Mark) -> bool:
        if not mark.claimed_by or mark.outcome:
            return False
        holder = self.presences.get(task.box._replace(slug=mark.claimed_by))
        return not self._host.presences.upholds(mark, holder)

    def whereabouts(self, task: Task, mark: Mark) -> Whereabouts:
        name = self._host.site.host_of(task.box)
        place = self._on_host(name, task, mark)
        if place.queued or mark.runner or mark.finishing:  # Only a limit of its model or reviewer holds it up.
            place = place._replace(setback=mark.setback)
        return place._replace(host=name, last_heard=self._last_heard.get(name, 0))

    def _on_host(self, name: str, task: Task, mark: Mark) -> Whereabouts:
        box = task.box
        reachable = name in self.reachable
        if box.shared and (task.lapsed or not mark.claimed_by):
            nobody_left = not self._live_in.get(box, set()) - {task.answer_to}
            queued = bool(mark.run) and not (mark.refused or mark.outcome) and self._dispatching.get(name, False)
            return Whereabouts(reachable, gone=task.lapsed and nobody_left, queued=queued)
        presence = self.presences.get(box._replace(slug=mark.claimed_by) if box.shared else box)
        if str(box) in self._workers:
            return self._of_worker(task, mark, presence or Presence())._replace(reachable=reachable)
        if presence is None:
            return Whereabouts(reachable)
        return _of_session(presence)._replace(reachable=reachable, gone=not self._host.presences.live(presence))

    def _of_worker(self, task: Task, mark: Mark, presence: Presence) -> Whereabouts:
        """A worker's process tells what its presence cannot, before its hooks have run or if they never do."""
        worker = self._workers[str(task.box)]
        live = self._host.presences.live(presence)
        # The user may have opened another client in its place.
        ended = not worker.is_running and not (live and presence.clients)
        in_a_turn = live and not ended and presence.in_turn
        was_refused = presence.setback is not None and presence.setback.is_refusal
        has_started = in_a_turn or was_refused or task.begun or mark.idle or mark.outcome
        if worker.attach and task.task_id == worker.task_id and not has_started:
            return Whereabouts(gone=ended, unstarted=worker.attach)
        has_left = bool(presence.seen) and not live
        return _of_session(presence)._replace(gone=ended or has_left)


def _of_session(presence: Presence) -> Whereabouts:
    setback = presence.setback
    if setback and setback.cause == Cause.SILENCE and any(client.kind == "read" for client in presence.clients):
        setback = None  # It is in a blocking read.
    return Whereabouts(blocked=presence.activity == BLOCKED, setback=setback, life=presence.life)
