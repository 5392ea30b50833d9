"""How far a job has come, kept on disk so that the next dispatcher repeats no finished work.

It is a file and not a record on the bus, because an agent may finish while the server is down.
"""

import json
import logging
from pathlib import Path
from typing import NamedTuple

from natsbus.home.folder import write_file

log = logging.getLogger(__name__)


class Conclusion(NamedTuple):
    status: str
    headline: str
    report: str = ""


class Checkpoint(NamedTuple):
    folder: str = ""
    """Where the work was done. It says nothing about any other folder."""
    attempt: int = 1
    failure: str = ""
    """The output of the test that failed before this attempt."""
    agents_note: str | None = None
    """What this attempt's agent printed, once it has finished."""
    ending: Conclusion | None = None

    @classmethod
    def read(cls, path: Path) -> "Checkpoint":
        try:
            fields = json.loads(path.read_bytes())
            ending = fields.pop("ending")
            return cls(**fields, ending=Conclusion(*ending) if ending else None)
        except (OSError, ValueError, TypeError, KeyError):
            return cls()

    def write(self, path: Path) -> None:
        try:
            write_file(path, json.dumps(self._asdict()))
        except OSError as error:  # On a full disk the job goes on, and only a crash would repeat work.
            log.warning("cannot write %s: %s", path, error.strerror)
