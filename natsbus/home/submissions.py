"""The results that sessions have sent as done, and that wait for their work to be tested, reviewed and landed."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from natsbus.core import records
from natsbus.home import runs
from natsbus.home.folder import Home, write_file


class Submission(NamedTuple):
    """It is a private file and no record on the bus, since its variables may hold keys."""

    executor: str
    """Its address, without a host."""
    folder: str
    variables: Mapping[str, str]
    key: str
    status: str
    """`done`, or `failed` from a worker, whose result then names the work so far."""
    summary: str
    details: Mapping[str, Any] | None = None
    files: Sequence[Mapping[str, str]] = ()
    context_refs: Sequence[Any] = ()
    amendments: Sequence[str] = ()


class Slot(NamedTuple):
    """An executor's `done`. Each time that its work goes back, the next has a new slot, and a repeat has the same."""

    delegation_id: str
    returns: int

    @classmethod
    def next(cls, home: Home, delegation_id: str) -> "Slot":
        run = runs.find(home, runs.FINISHING, delegation_id)
        return cls(delegation_id, len(run.finishing.returns) if run else 0)

    def file(self, home: Home) -> Path:
        return _folder(home) / f"{self.delegation_id}.{self.returns}"


def _folder(home: Home) -> Path:
    return home.path / "runs" / "submitted"


def save(home: Home, slot: Slot, submission: Submission) -> None:
    write_file(slot.file(home), json.dumps(records.dump(submission)))


def load(home: Home, slot: Slot) -> Submission:
    return records.load(Submission, json.loads(slot.file(home).read_bytes()))


def waiting(home: Home) -> list[Slot]:
    names = (path.name.partition(".") for path in _folder(home).glob("[!.]*.[0-9]"))
    return sorted(Slot(delegation_id, int(returns)) for delegation_id, _, returns in names)
