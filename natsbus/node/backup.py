"""Backups: one zip file with the store's records and the home's own files."""

import json
import os
import shutil
import time
import zlib
from collections.abc import AsyncIterator, Iterator
from pathlib import Path, PurePosixPath
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile

from natsbus.bus.host import Host
from natsbus.core.address import Site, name
from natsbus.core.errors import Refused
from natsbus.core.times import stamp
from natsbus.home.folder import Home, sync, sync_folder, write_file
from natsbus.node import archive
from natsbus.node.archive import Record
from natsbus.node.control import DEFAULT_PORTS, Say
from natsbus.node.files import NodeFiles
from natsbus.server.binary import find_server
from natsbus.server.process import free_port, port_is_free
from natsbus.store.store import FORMAT

_MANIFEST = "natsbus.json"
_RECORDS = "records.jsonl"
_FILES = (
    "AGENT_MAP.json",
    "config.toml",
    "links.json",
    "workspaces/*/*",
    "unregistered/*",
    "node/token",
    "node/http-token",
    "node/*.secret",
)


async def backup(host: Host, path: Path) -> int:
    """Write the backup of a bus that may be in use, and give the number of messages."""
    if path.is_dir() or not path.parent.is_dir():
        raise Refused(f"Cannot write the backup to {path}. Name a file in a folder that exists.")
    # The file gets its name only once it is whole, so a failure never spoils an earlier backup.
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    try:
        descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
        with os.fdopen(descriptor, "wb") as file:
            with ZipFile(file, "w", ZIP_DEFLATED) as zipped:
                count = await _write(host, zipped)
            file.flush()
            sync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    return count


async def _write(host: Host, zipped: ZipFile) -> int:
    manifest = {"format": FORMAT, "host": host.site.host, "hub": host.site.hub, "made": stamp(time.time())}
    zipped.writestr(_MANIFEST, json.dumps(manifest))
    for pattern in _FILES:
        for path in host.home.path.glob(pattern):
            zipped.writestr(f"home/{path.relative_to(host.home.path)}", path.read_bytes())
    count = 0
    with zipped.open(_RECORDS, "w", force_zip64=True) as lines:
        async for record in archive.export(host.store):
            lines.write(json.dumps(record).encode() + b"\n")
            if record.is_message:
                count += 1
    return count


async def restore(home: Home, path: Path, say: Say) -> int:
    """Fill a home that has no store, and give the number of messages. It leaves the bus down."""
    files = NodeFiles(home)
    if home.caller.variable("NATSBUS_URL"):
        raise Refused("A restore needs a server that natsbus runs. Unset NATSBUS_URL.")
    with home.locked("up"):
        if files.store.exists() or files.node.held():
            raise Refused(f"{home.path} has a bus already. Restore into another NATSBUS_HOME, or move this one away.")
        draft = files.store.with_name("store.new")
        try:
            with ZipFile(path) as zipped:
                site, written_in = _read_manifest(zipped, path)
                home_files = dict(_home_files(zipped))
                binary = find_server(home.caller, say)
                async with archive.scratch_server(files, binary, draft, empty=True) as store:
                    count = await archive.load(store, site, _records(zipped), restored=True, written_in=written_in)
        except (BadZipFile, zlib.error, EOFError, KeyError, TypeError, ValueError):
            shutil.rmtree(draft, ignore_errors=True)
            raise Refused(f"{path} is damaged, or is no natsbus backup. Nothing was restored.") from None

        for relative, content in home_files.items():
            write_file(home.path / relative, content)
        write_file(home.host_file, f"{site.host}\n")
        _replace_busy_ports(home)
        write_file(draft / files.hub_file.name, site.hub)
        # The store gets its name last. Until then the home has no bus, and the restore can be repeated.
        sync_folder(draft)
        draft.rename(files.store)
    return count


def _read_manifest(zipped: ZipFile, path: Path) -> tuple[Site, int]:
    """The host that made the backup, and its format."""
    manifest = json.loads(zipped.read(_MANIFEST))
    if manifest["format"] > FORMAT:
        raise Refused(f"{path} is from a newer natsbus. Upgrade natsbus first.")
    return Site(name(manifest["host"], "host"), name(manifest["hub"], "host")), manifest["format"]


def _replace_busy_ports(home: Home) -> None:
    """The ports in the restored settings may be in use on this machine."""
    for key in DEFAULT_PORTS:
        restored = Home(home.caller, home.path).settings  # `home` may have read the settings before the restore.
        port = getattr(restored, key)
        if port and not port_is_free(port):
            home.remember(**{key: free_port()})


def _home_files(zipped: ZipFile) -> Iterator[tuple[str, bytes]]:
    """Only the files that a backup is meant to hold, so that no zip file can write anywhere else."""
    for member in zipped.namelist():
        path = PurePosixPath("/", member)
        expected = any(path.match(f"/home/{pattern}") for pattern in _FILES)
        if expected and ".." not in path.parts:
            yield str(path.relative_to("/home")), zipped.read(member)


async def _records(zipped: ZipFile) -> AsyncIterator[Record]:
    with zipped.open(_RECORDS) as lines:
        for line in lines:
            record = Record(*json.loads(line))
            if record.subject.startswith("$KV.bus_presence."):
                # The processes that a presence names belong to the old bus.
                presence = json.loads(record.data) | {"clients": [], "listener": ""}
                record = record._replace(data=json.dumps(presence))
            yield record
