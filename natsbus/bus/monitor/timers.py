"""The timers of stalls. They run in time awake, and a file carries them over a restart of the node."""

import json
from collections.abc import Collection
from contextlib import suppress

from natsbus.bus.host import Host
from natsbus.core.stall import Suspicion
from natsbus.core.task import Reason, Task
from natsbus.home.folder import write_file

Running = dict[Suspicion, float]
"""Since when each suspicion has held."""

_SAVE_SEC = 1


class Timers:
    def __init__(self, host: Host) -> None:
        self._clock = host.clock
        self._file = host.home.node_dir / "timers.json"
        self._of_delegation: dict[str, Running] = {}
        self._saved: tuple[Running, float] = ({}, 0)
        self._saved_at = -float(_SAVE_SEC)

    def of(self, task: Task) -> Running:
        return self._of_delegation.get(task.message_id, {})

    def set(self, task: Task, running: Running) -> None:
        self._of_delegation[task.message_id] = running

    def keep_only(self, message_ids: Collection[str]) -> None:
        self._of_delegation = {one: running for one, running in self._of_delegation.items() if one in message_ids}

    def load(self) -> None:
        """A file that is missing or damaged only delays the stalls."""
        awake = self._clock.awake()
        with suppress(OSError, ValueError, TypeError):
            for message_id, last_sign, reason, began in json.loads(self._file.read_bytes()):
                running = self._of_delegation.setdefault(message_id, {})
                running[Suspicion(message_id, last_sign, Reason(reason))] = awake - self._clock.awake_since(began)

    def save(self) -> float | None:
        """Write what has changed. If it is too soon for another write, give the time awake at which it is not."""
        awake = self._clock.awake()
        running = {suspicion: since for timers in self._of_delegation.values() for suspicion, since in timers.items()}
        state = running, self._clock.woke_at  # After a sleep, the same timers began at other times on the wall.
        if state == self._saved or not (running or self._saved[0]):
            return None
        if awake < self._saved_at + _SAVE_SEC:
            return self._saved_at + _SAVE_SEC
        to_wall = self._clock.now() - awake
        with suppress(OSError):
            write_file(self._file, json.dumps([[*suspicion, since + to_wall] for suspicion, since in running.items()]))
        self._saved = state
        self._saved_at = awake
        return None
