"""What a node keeps in the home."""

import json

from natsbus.core.errors import BusError
from natsbus.home.folder import Home, read_text, write_file
from natsbus.home.links import read_links
from natsbus.server.files import ServerFiles


class NodeFiles(ServerFiles):
    def __init__(self, home: Home) -> None:
        super().__init__(home)
        folder = self.folder
        self.node = home.node
        self.ready = folder / "ready"
        """What the node has applied, once the store is open."""
        self.start_log = folder / "start.log"
        self.service_log = folder / "service.log"
        self.node_log = folder / "node.log"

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

    def pids(self) -> dict[str, int | None]:
        return {"pid": self.node.pid(), "server_pid": self.server.pid()}
