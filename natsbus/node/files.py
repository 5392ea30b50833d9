"""What a node keeps in the home."""

import secrets

from natsbus.home.folder import Home, read_text, write_file
from natsbus.node.locks import PidFile


class NodeFiles:
    def __init__(self, home: Home) -> None:
        self._home = home
        self.folder = folder = home.node_dir
        self.node = PidFile(folder / "node.pid")
        self.server = PidFile(folder / "server.pid")
        self.ready = folder / "ready"
        """Holds the node's pid once the store is open."""
        self.node_log = folder / "node.log"
        self.server_log = folder / "server.log"
        self.server_config = folder / "server.conf"
        self.store = home.path / "store"

    def secret(self, name: str) -> str:
        """A token that is made once."""
        path = self.folder / name
        with self._home.locked("secrets"):
            if not (token := (read_text(path) or "").strip()):
                write_file(path, token := "s" + secrets.token_hex(24))
        return token

    def http_token(self) -> str:
        return self.secret("http-token")

    def is_ready(self) -> bool:
        pid = self.node.pid()
        return pid is not None and read_text(self.ready) == str(pid)

    def stored_host(self) -> str | None:
        """The host whose mail is in the store."""
        streams = sorted(self.store.glob("jetstream/*/streams/BUS_*"))
        return streams[0].name.removeprefix("BUS_") if streams else None

    def pids(self) -> dict[str, int | None]:
        return {"pid": self.node.pid(), "server_pid": self.server.pid()}
