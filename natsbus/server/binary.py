"""Finding nats-server, or fetching it once into the user's cache."""

import hashlib
import io
import platform
import re
import shutil
import sys
import tarfile
import tempfile
import urllib.request
from collections.abc import Callable
from functools import partial
from http.client import HTTPException
from pathlib import Path

from natsbus.core.caller import Caller
from natsbus.core.errors import Refused
from natsbus.home.folder import write_file
from natsbus.home.programs import ProgramFailed, output_of
from natsbus.store.layout import OLDEST_SERVER, WHY_NOT_OLDER

RELEASE = "v2.15.1"
RELEASES = "https://github.com/nats-io/nats-server/releases/download"
_SUITE = "forky"
_KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64", "armv7l": "arm7", "i686": "386"}
_REMEDY = (
    "Check the network and run `natsbus up` again, "
    "or install nats-server 2.15 or newer yourself, on the PATH or named by NATSBUS_SERVER."
)


def version_of(binary: str | Path) -> tuple[int, ...] | None:
    """The version of a program, or None if it does not run as nats-server."""
    try:
        printed = output_of([Path(binary).absolute(), "--version"], None, timeout_sec=10)
    except ProgramFailed:
        return None
    found = re.search(r"v(\d+)\.(\d+)\.(\d+)", printed)
    if not found:
        return None
    return tuple(int(number) for number in found.groups())


def _is_usable(version: tuple[int, ...] | None) -> bool:
    return version is not None and version >= OLDEST_SERVER


def find_server(caller: Caller, say: Callable[[str], None]) -> Path:
    """The server that NATSBUS_SERVER names, or else the one on the PATH, or else one in the user's cache."""
    named = caller.variable("NATSBUS_SERVER")
    if named:
        return _named_server(caller, named)

    on_path = shutil.which("nats-server", path=caller.search_path)
    if on_path:
        version = version_of(on_path)
        if _is_usable(version):
            return caller.path(on_path)
        described = _dotted(version) if version else "broken"
        say(f"Passing over {on_path} ({described}): {WHY_NOT_OLDER}.")

    cached = _cache_folder(caller) / "natsbus" / "nats-server"
    if not _is_usable(version_of(cached)):
        say(f"Fetching nats-server into {cached.parent}, once.")
        _fetch(caller, cached)
    return cached


def _named_server(caller: Caller, named: str) -> Path:
    path = caller.path(shutil.which(named, path=caller.search_path) or named)
    version = version_of(path)
    if version is None:
        raise Refused(f"NATSBUS_SERVER is {path}, which does not run as nats-server. Correct or unset it.")
    if not _is_usable(version):
        raise Refused(
            f"{path} is nats-server {_dotted(version)}; {WHY_NOT_OLDER}. "
            "Upgrade it, or unset NATSBUS_SERVER to have a new one fetched."
        )
    return path


def _cache_folder(caller: Caller) -> Path:
    usual = "~/Library/Caches" if sys.platform == "darwin" else "~/.cache"
    return caller.path(caller.variable("XDG_CACHE_HOME") or usual)


def _fetch(caller: Caller, target: Path) -> None:
    """Try each source in turn, until one gives a server that runs here."""
    faults = []
    for download in _sources(caller):
        try:
            write_file(target, download(), 0o755)
            if _is_usable(version_of(target)):
                return
            faults.append("the download does not run here, or is too old")
        except (HTTPException, ConnectionError, TimeoutError):
            faults.append("the download broke off")
        except (OSError, ValueError, tarfile.TarError, ProgramFailed) as error:
            faults.append(str(error))
    raise Refused(f"Could not fetch nats-server ({'; '.join(faults)}). {_REMEDY}")


def _sources(caller: Caller) -> list[Callable[[], bytes]]:
    """The ways to download the server, best first. If the user names a place, no other is tried."""
    releases = caller.variable("NATSBUS_RELEASES_URL")
    if releases:
        return [partial(_from_release, releases)]
    sources: list[Callable[[], bytes]] = []
    mirror = _debian_mirror()
    if mirror:
        sources.append(partial(_from_debian, mirror))
    sources.append(partial(_from_release, RELEASES))
    return sources


def _debian_mirror() -> str | None:
    if not (_KEYRING.exists() and shutil.which("apt-get")):
        return None
    sites = _run("apt-get", "indextargets", "--no-release-info", "--format", "$(SITE)").split()
    return next((site for site in sites if site.rstrip("/").endswith("/debian")), None)


def _from_debian(mirror: str) -> bytes:
    """Debian's own package, through an apt that keeps all of its state in a scratch folder."""
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        for folder in ("lists/partial", "cache/archives/partial", "parts"):
            (root / folder).mkdir(parents=True)
        (root / "sources.list").write_text(f"deb [signed-by={_KEYRING}] {mirror} {_SUITE} main\n")
        places = {
            "Dir::Etc::sourcelist": "sources.list",
            "Dir::Etc::sourceparts": "parts",
            "Dir::State::lists": "lists",
            "Dir::Cache": "cache",
        }
        apt = ["apt-get", *(f"-o{option}={root / place}" for option, place in places.items())]
        _run(*apt, "update")
        _run(*apt, "download", "nats-server", cwd=root)
        _run("dpkg", "-x", *map(str, root.glob("*.deb")), str(root / "unpacked"))
        return (root / "unpacked/usr/sbin/nats-server").read_bytes()


def release_name() -> str:
    machine = platform.machine().lower()
    return f"nats-server-{RELEASE}-{platform.system().lower()}-{_ARCHITECTURES.get(machine, machine)}"


def _from_release(releases: str) -> bytes:
    name = release_name()
    archive = _download(f"{releases}/{RELEASE}/{name}.tar.gz")
    sums = _download(f"{releases}/{RELEASE}/SHA256SUMS")
    expected = [hashlib.sha256(archive).hexdigest(), f"{name}.tar.gz"]
    if expected not in (line.split() for line in sums.decode().splitlines()):
        raise ValueError(f"{name}.tar.gz does not match the release's SHA256SUMS")
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        for member in tar:
            if Path(member.name).name != "nats-server":
                continue
            file = tar.extractfile(member)
            if file:
                return file.read()
    raise ValueError(f"{name}.tar.gz holds no nats-server")


def _download(url: str) -> bytes:
    import httpx2

    # python.org's build for macOS has no root certificates of its own. This context uses the system's.
    context = httpx2.create_ssl_context()
    with urllib.request.urlopen(url, timeout=60, context=context) as response:
        return bytes(response.read())


def _run(*command: str, cwd: Path | str = "/") -> str:
    return output_of(command, None, timeout_sec=300, cwd=cwd)


def _dotted(version: tuple[int, ...]) -> str:
    return ".".join(map(str, version))
