"""The home folder, and safe writes in it."""

import fcntl
import json
import math
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import IO, Any

from natsbus.core.address import fold, name
from natsbus.core.caller import Caller
from natsbus.core.errors import BusError, Refused, Unreachable, Unreadable
from natsbus.core.roster import Roster
from natsbus.home import config_file
from natsbus.home.locks import wait_for_lock
from natsbus.home.pidfile import PidFile
from natsbus.home.settings import Settings

_LONG_LOCKS = ("up", "dispatch", "links", "workers")
"""These are held while a process starts."""
_LOCK_SEC = 5


def write_file(path: Path, content: str | bytes, mode: int = 0o600) -> None:
    """Replace a file in one step, so that no reader and no crash sees half of it."""
    path = path.resolve()
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    if isinstance(content, str):
        content = content.encode()
    descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(content)
            file.flush()
            sync(file.fileno())
        draft.replace(path)
    except OSError:  # On a full disk, a write that is tried each second would leave a draft each time.
        draft.unlink(missing_ok=True)
        raise


def sync(descriptor: int) -> None:
    """Return once a file would survive a power cut. On macOS, `fsync` leaves it in the drive's cache."""
    os.fsync(descriptor)
    if hasattr(fcntl, "F_FULLFSYNC"):
        with suppress(OSError):  # A network disk does not offer it.
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)


def sync_folder(folder: Path) -> None:
    """`sync` for a folder and all that is in it."""
    for path in (*folder.rglob("*"), folder):
        with suppress(FileNotFoundError):
            descriptor = os.open(path, os.O_RDONLY)
            try:
                sync(descriptor)
            finally:
                os.close(descriptor)


def read_text(path: Path) -> str | None:
    """Read a file that a person may have saved, even with a byte order mark. Gives None if there is no file."""
    try:
        return path.read_text("utf-8-sig")
    except FileNotFoundError:
        return None
    except UnicodeDecodeError:
        raise Unreadable(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def kept_token(path: Path, new: str) -> str:
    """The token in a file, which gets `new` if it has none. Callers that race get the same one, and need no lock."""
    if not _token_in(path):
        draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
        write_file(draft, new)
        with suppress(OSError):
            path.hardlink_to(draft)  # Unlike a rename, this fails if another caller was first.
        if not _token_in(path):  # The file is blank, or the disk has no hard links.
            draft.replace(path)
        draft.unlink(missing_ok=True)
    return _token_in(path)


def _token_in(path: Path) -> str:
    return (read_text(path) or "").strip()


class Home:
    """The folder of one bus, as one caller sees it."""

    def __init__(self, caller: Caller, path: str | os.PathLike[str] | None = None) -> None:
        self.caller = caller
        chosen = path or caller.variable("NATSBUS_HOME") or caller.variable("AB_HOME") or "~/.natsbus"
        self.path = caller.path(chosen)
        self.roster_file = self.path / "AGENT_MAP.json"
        self.host_file = self.path / "HOST"
        self.config_file = self.path / "config.toml"
        self.links_file = self.path / "links.json"
        self.node_dir = self.path / "node"
        self.url_file = self.node_dir / "url"
        self.links_watched_file = self.node_dir / "links-watched"
        self._roster: Roster | None = None
        self._roster_version: tuple[int, int, int] | None = None
        self.node = PidFile(self.node_dir / "node.pid")
        self.dispatcher = PidFile(self.path / "dispatch" / "dispatcher.pid")

    def impersonal(self) -> "Home":
        """This home for a process that serves everybody, and is no part of the client or the job that started it."""
        return Home(self.caller._replace(variables=self.caller.child_variables()), self.path)

    def create(self) -> None:
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.node_dir.mkdir(mode=0o700, exist_ok=True)

    def open_lock(self, what: str) -> IO[str]:
        self.create()
        return (self.node_dir / f"{what}.lock").open("a")

    @contextmanager
    def locked(self, what: str) -> Iterator[None]:
        """Keep others out of a read-change-write of the home's files. This blocks, so the node calls it in a thread."""
        timeout_sec = math.inf if what in _LONG_LOCKS else _LOCK_SEC
        with self.open_lock(what) as lock:
            if not wait_for_lock(lock, timeout_sec):
                remedy = "If it is the node, run `natsbus down`."
                raise BusError(f"A natsbus process that seems frozen holds {lock.name}. {remedy}")
            yield

    def config(self) -> dict[str, Any]:
        """`config.toml` as it is now, with every key in lower case."""
        return config_file.parse(read_text(self.config_file) or "", self.config_file)

    @cached_property
    def settings(self) -> Settings:
        return Settings.parse(self.config(), self.config_file, self.caller.variable("AB_SESSION_TTL_MIN"))

    def remember(self, **settings: int | str) -> None:
        """Change settings at the top of `config.toml`."""
        with self.locked("config"):
            text = read_text(self.config_file) or ""
            for key, value in settings.items():
                text = config_file.with_value(text, self.config_file, (key,), value)
            write_file(self.config_file, text)
        # Drop the cached property, so that the next use reads the file again.
        self.__dict__.pop("settings", None)

    def roster_document(self) -> Any:
        """The roster's JSON, unchecked. A missing or empty file is an empty roster."""
        try:
            data = self.roster_file.read_bytes()
            return json.loads(data) if data.strip() else {}
        except FileNotFoundError:
            return {}
        except (ValueError, RecursionError) as error:
            raise Unreadable(f"{self.roster_file} is not valid JSON: {error}. Correct the file.") from None

    def roster(self) -> Roster:
        """The roster as the file has it now. It is parsed again only when the file has changed."""
        version = _file_version(self.roster_file)
        if self._roster is None or self._roster_version != version:
            document = self.roster_document()
            try:
                self._roster = Roster.parse(document)
            except Refused as error:
                raise Unreadable(f"{self.roster_file}: {error} Correct the file.") from None
            self._roster_version = version
        return self._roster

    def agents(self) -> set[str]:
        """The agents in the roster, and those that once were registered."""
        unregistered = (path.name for path in self.path.glob("unregistered/[!.]*"))
        return {*self.roster().agents, *unregistered}

    def chosen_host(self) -> str | None:
        """The name that the user gave this host, if any."""
        typed = self.caller.variable("AB_HOST") or (read_text(self.host_file) or "").strip()
        if not typed:
            return None
        return name(typed, "host")

    def host(self) -> str:
        """This host's name: the one that the user chose, or else the roster's hub, or else the machine's."""
        return self.chosen_host() or self.roster().hub or _machine_name()

    @cached_property
    def runs_server(self) -> bool:
        """Whether the server is this home's own, with its store on this disk."""
        return (self.path / "store").exists() and not self.caller.variable("NATSBUS_URL")

    def url(self) -> str:
        """The server's address, with its secret."""
        url = self.caller.variable("NATSBUS_URL") or read_text(self.url_file)
        if not url:
            raise Unreachable(f"The bus of {self.path} is not running. Start it with `natsbus up`.")
        return url.strip()


def _file_version(path: Path) -> tuple[int, int, int] | None:
    """A value that changes whenever the file does."""
    try:
        stat = path.stat()
    except FileNotFoundError:
        return None
    return (stat.st_ino, stat.st_mtime_ns, stat.st_size)


def _machine_name() -> str:
    without_domain = socket.gethostname().split(".")[0]
    return fold(without_domain) or "local"
