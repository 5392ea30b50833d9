"""This host's sleeps. The node keeps a checkpoint, from which any process knows of a sleep the moment that it ends."""

import json
import time
from functools import lru_cache
from pathlib import Path

from natsbus.home.folder import Home, write_file
from natsbus.model import records
from natsbus.model.sleep import Checkpoint, Sleep, time_asleep

_RENEW_SEC = 60


def sleeps(home: Home) -> tuple[Sleep, ...]:
    return _present(_stored(home)).sleeps


def asleep_since(home: Home, moment: float) -> float:
    """The seconds that this host has slept since a time on the wall clock."""
    return time_asleep(sleeps(home), moment, time.time())


def awake_since(home: Home, moment: float) -> float:
    return time.time() - moment - asleep_since(home, moment)


def renew_checkpoint(home: Home) -> None:
    """The node calls this every second, so that the end of each sleep is known to a second."""
    stored = _stored(home)
    present = _present(stored)
    if stored is None or stored.sleeps != present.sleeps or abs(present.wall - stored.wall) > _RENEW_SEC:
        write_file(_file(home), json.dumps(records.dump(present)))


def _present(stored: Checkpoint | None) -> Checkpoint:
    clocks = time.time(), time.monotonic()
    return stored.advanced(*clocks) if stored else Checkpoint(*clocks)


def _file(home: Home) -> Path:
    return home.node_dir / "sleeps.json"


def _stored(home: Home) -> Checkpoint | None:
    try:
        return _parse(_file(home).read_bytes())
    except (OSError, ValueError, TypeError, AttributeError):
        return None


@lru_cache(maxsize=2)
def _parse(data: bytes) -> Checkpoint:
    return records.load(Checkpoint, json.loads(data))
