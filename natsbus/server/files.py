"""What the server keeps in the home."""

import secrets

from natsbus.home.folder import Home, kept_token, read_text
from natsbus.home.pidfile import PidFile


class ServerFiles:
    def __init__(self, home: Home) -> None:
        self.home = home
        folder = home.node_dir
        self.folder = folder
        self.server = PidFile(folder / "server.pid")
        self.server_log = folder / "server.log"
        self.server_config = folder / "server.conf"
        self.server_tuning = folder / "server-tuning.json"
        self.store = home.path / "store"
        self.hub_file = self.store / "HUB"

    def secret(self, name: str) -> str:
        """A random token, which is made at the first call and then kept."""
        self.home.create()
        return kept_token(self.folder / name, "s" + secrets.token_hex(24))

    def stored_hub(self) -> str | None:
        return read_text(self.hub_file)

    def stored_host(self) -> str | None:
        """The host whose mail is in the store."""
        streams = sorted(self.store.glob("jetstream/*/streams/BUS_*"))
        if not streams:
            return None
        return streams[0].name.split("_")[1]
