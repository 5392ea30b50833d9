"""What a node keeps in the home."""

import json
import secrets

from natsbus.errors import BusError
from natsbus.home.folder import Home, read_text, write_file
from natsbus.home.links import read_links
from natsbus.home.pidfile import PidFile


class NodeFiles:
    def __init__(self, home: Home) -> None:
        self.home = home
        folder = home.node_dir
        self.folder = folder
        self.node = home.node
        self.server = PidFile(folder / "server.pid")
        self.ready = folder / "ready"
        """What the node has applied, once the store is open."""
        self.start_log = folder / "start.log"
        self.service_log = folder / "service.log"
        self.node_log = folder / "node.log"
        self.server_log = folder / "server.log"
        self.server_config = folder / "server.conf"
        self.server_tuning = folder / "server-tuning.json"
        self.store = home.path / "store"
        self.hub_file = self.store / "HUB"
        self.closed_before = folder / "closed-before"
        """After pairing again, the mark keys of the mail that this host had closed."""

    def secret(self, name: str) -> str:
        """A random token, which is made at the first call and then kept."""
        path = self.folder / name
        with self.home.locked("secrets"):
            token = (read_text(path) or "").strip()
            if not token:
                token = "s" + secrets.token_hex(24)
                write_file(path, token)
        return token

    def http_token(self) -> str:
        return self.secret("http-token")

    def links_version(self) -> str:
        """A text that changes with each edit of the links that the server has to follow."""
        links = read_links(self.home)
        invites = [link.invite for link in links.links]
        return " ".join(["links", links.hub, *invites])

    def report(self, version: str | None = None, fault: str = "") -> None:
        """Record, for `is_ready`, that the node has applied a version of the links or has failed to."""
        version = version or self.links_version()
        write_file(self.ready, json.dumps([self.home.caller.pid, version, fault]))

    def is_ready(self) -> bool:
        """Whether the node runs with the present links. Raises its fault, if it cannot."""
        reported = read_text(self.ready)
        if not reported:
            return False
        pid, version, fault = json.loads(reported)
        if pid != self.node.pid() or version != self.links_version():
            return False
        if fault:
            raise BusError(fault)
        return True

    def stored_hub(self) -> str | None:
        return read_text(self.hub_file)

    def stored_host(self) -> str | None:
        """The host whose mail is in the store."""
        streams = sorted(self.store.glob("jetstream/*/streams/BUS_*"))
        if not streams:
            return None
        return streams[0].name.split("_")[1]

    def pids(self) -> dict[str, int | None]:
        return {"pid": self.node.pid(), "server_pid": self.server.pid()}
