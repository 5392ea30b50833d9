"""Bringing commits into a clone of this host, from another clone here or from a linked host."""

import asyncio
import hashlib
import time
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from functools import partial
from pathlib import Path
from typing import TypeVar

from natsbus.bus import calls
from natsbus.bus.concurrency import to_its_end
from natsbus.bus.host import Host
from natsbus.bus.outages import persist
from natsbus.core import ids, records
from natsbus.core.address import SYSTEM
from natsbus.core.errors import Refused, Unreachable
from natsbus.core.message import Envelope
from natsbus.home.room import require_room
from natsbus.runners.commits import giving, transfers
from natsbus.runners.commits.giving import Want
from natsbus.runners.git import bundles
from natsbus.runners.git.command import Git
from natsbus.store.objects import CHUNK_BYTES, MAX_CHUNKS, Object, Remote, Request

T = TypeVar("T")

_TURN_SEC = 0.2
"""How long one answer is meant to take on the link. Mail waits behind it."""
_FIRST_PATIENCE_SEC = 3
_LAST_PATIENCE_SEC = 60
_FIRST_PAUSE_SEC = 0.1
_LAST_PAUSE_SEC = 1.5
_REMEMBERED = 20
"""How many of the commits that it has brought a clone names to the next host. A base may be on no branch."""


async def bring(host: Host, source: str, want: Want, git: Git, commit: str = "") -> str:
    """Give the commit, once it is in the clone. Where it is known beforehand and is there, no host is asked.

    It is empty if there is no such work. After `Unreachable`, the next call goes on where this one stopped.
    """
    is_there = partial(bundles.has, git, commit)
    if bool(commit) and await asyncio.to_thread(is_there):
        return commit
    async with transfers.folder_for(host.home, (git.folder, commit or want)) as folder:
        if bool(commit) and await asyncio.to_thread(is_there):  # Another process may just have brought it.
            return commit
        if source == host.site.host:
            brought = await _from_this_host(host, want, git, folder)
        else:
            brought = await _from_another(host, source, want, git, folder)
    if commit and brought != commit:
        raise Refused(f"{source} no longer has the commit {commit[:12]} for this task. Send the task again.")
    return brought


async def result(host: Host, message: Envelope, git: Git) -> None:
    """Bring a result's commit, from its delegator's host if its executor's is away."""
    site = host.site
    holders = [one for one in (message.sender, message.to) if await host.peers.reaches(one)]
    source = site.host_of(holders[0]) if holders else site.host_of(message.sender)
    try:
        await bring(host, source, Want(message.id), git, message.commit)
    except Refused:
        if source == site.host_of(message.sender):
            raise
        await bring(host, site.host_of(message.sender), Want(message.id), git, message.commit)


async def patiently(fetch: Callable[[], Awaitable[T]]) -> T:
    """Go on through any cut, for as long as it takes."""
    return await persist(fetch, pause_sec=_FIRST_PAUSE_SEC, longest_pause_sec=_LAST_PAUSE_SEC)


async def _from_this_host(host: Host, want: Want, git: Git, folder: Path) -> str:
    found = await giving.find(host, want)
    if found is None:
        return ""
    await to_its_end(bundles.copy, found.git, git, found.commit, folder / "bundle")
    return found.commit


async def _from_another(host: Host, source: str, want: Want, git: Git, folder: Path) -> str:
    contacts = await host.peers.contacts()
    if source not in contacts and (contacts or not host.site.linked):
        raise Refused(f"{source} has the commits, and is no longer linked. Bring them with git.")
    await calls.require_reach(host, source)
    brought = (transfers.recall(host.home, git.folder) or "").split()
    has = await asyncio.to_thread(bundles.sample, git, brought)
    arguments = {"want": records.dump(want), "has": has, "clone": ids.digest(ascii(git.folder), 8)}
    answer = await calls.call(host, SYSTEM, source, "commits", arguments)
    if answer.get("unrelated"):
        raise bundles.Unrelated
    commit = answer.get("commit")
    if not ids.is_commit(commit):
        return ""
    if answer.get("object"):
        bundle = records.load(Object, answer["object"])
        async with aclosing(Remote(host.home.url, host.site)) as remote:
            file = await _download(host, remote, source, bundle, folder)
            await remote.ask(Request(source, bundle.name))  # If this is lost, that host removes it in a day.
        await to_its_end(bundles.unpack, git, file, str(commit))
        transfers.remember(host.home, git.folder, " ".join([str(commit), *brought][:_REMEMBERED]))
    else:
        await asyncio.to_thread(bundles.require, git, str(commit))
    return str(commit)


async def _download(host: Host, remote: Remote, source: str, bundle: Object, folder: Path) -> Path:
    """One request is under way at a time, and it asks for as much as the link carries in a moment."""
    bundles.check_size(bundle.size)
    require_room(host.home, bundle.size)
    path = folder / ids.digest(bundle.sha256, 20)
    count = 1
    patience_sec: float = _FIRST_PATIENCE_SEC
    with path.open("ab") as file:
        received = file.truncate(file.tell() // CHUNK_BYTES * CHUNK_BYTES)
        while received < bundle.size:
            began = time.monotonic()
            data = await remote.ask(Request(source, bundle.name, received // CHUNK_BYTES, count, patience_sec))
            took_sec = time.monotonic() - began
            if data is None and patience_sec < _LAST_PATIENCE_SEC:
                await calls.require_reach(host, source)
            elif not data:
                raise Unreachable(f"{source} stopped sending commits. Try again, which goes on from there.")
            received += await asyncio.to_thread(file.write, data or b"")
            count = min(2 * count, MAX_CHUNKS) if took_sec < _TURN_SEC else max(count // 2, 1)
            patience_sec = max(4 * took_sec, _FIRST_PATIENCE_SEC)
    if await asyncio.to_thread(_sha256, path) != bundle.sha256:
        path.unlink()
        await remote.ask(Request(source, bundle.name))
        raise Unreachable(f"The commits from {source} were damaged. Try again.")
    return path


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
