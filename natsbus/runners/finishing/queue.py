"""The landing queue of one branch, which the processes of a host share.

Each waiting task holds the lock on a ticket. A lock ends with its process, so one that has died holds nobody up, and
when its task is taken up again it has its old place.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from natsbus.home.locks import try_lock
from natsbus.home.pidfile import PidFile

_TICKET = ".ticket"


@contextmanager
def ticket(folder: Path, name: str, queued_at: float) -> Iterator[Callable[[], bool]]:
    """Stand in line until the block ends. Gives a call that takes the turn if it has come, and never blocks."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    own = folder / f"{queued_at:020.6f}-{name}{_TICKET}"
    with own.open("a") as own_file, (folder / "turn").open("a") as turn:

        def take_turn() -> bool:
            if not try_lock(own_file):  # Another process has it for an instant as it looks.
                return False
            earlier = [other for other in folder.glob(f"*{_TICKET}") if other < own]
            return not any(PidFile(other).held() for other in earlier) and try_lock(turn)

        try:
            yield take_turn
        finally:
            own.unlink(missing_ok=True)
