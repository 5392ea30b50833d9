"""When something else fills the disk to the last byte."""

from natsbus.home.folder import Home
from natsbus.home.room import LAST_BYTES, free, room
from natsbus.node.files import NodeFiles

_BALLAST = 16 * LAST_BYTES
_NO_SPACE = b"no space left on device"


class Disk:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._files = NodeFiles(home)
        self._ballast = self._files.folder / "ballast"
        self._was_full = False
        self._read = self._log_size()

    def _log_size(self) -> int:
        return self._files.server_log.stat().st_size if self._files.server_log.exists() else 0

    def tend(self) -> bool:
        """Keep a ballast that makes room for closing mail. True when the server needs a restart to write again."""
        if (size := self._log_size()) != self._read:
            with self._files.server_log.open("rb") as log:
                log.seek(self._read if size > self._read else 0)
                self._was_full |= _NO_SPACE in log.read()
            self._read = size
        if free(self._home) < LAST_BYTES:
            self._was_full = True  # its log may have had no room to say so
            self._ballast.unlink(missing_ok=True)
        elif room(self._home) > _BALLAST and not self._ballast.exists():
            self._ballast.write_bytes(bytes(_BALLAST))
        recovered = self._was_full and free(self._home) >= 4 * LAST_BYTES
        self._was_full &= not recovered
        return recovered
