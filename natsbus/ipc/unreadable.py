"""The folders that the node may not read. macOS keeps a login service out of Documents, for example."""

import asyncio
import os
from contextlib import closing, suppress
from pathlib import Path

from natsbus.core.caller import Caller
from natsbus.home import checkouts
from natsbus.ipc import protocol
from natsbus.ipc.connection import Lost, dial, request
from natsbus.ipc.invocation import Invocation

CALL = "unreadable"
_FOLDER_VARIABLES = ("AB_CWD", "CLAUDE_PROJECT_DIR", "GEMINI_PROJECT_DIR")


def ask(folders: list[Path]) -> list[str]:
    """Those that the node may not read. It is empty if no node answers. This call blocks."""
    arguments = [CALL, *map(str, folders)]
    connection = dial(arguments)
    if connection is None:
        return []
    found = []
    with closing(connection.socket), suppress(Lost):
        connection.send(protocol.REQUEST, request(arguments, os.urandom(8).hex()))
        while (frame := connection.receive())[0] == protocol.OUTPUT:
            found.append(protocol.decode(frame[1]))
    return found


async def answer(invocation: Invocation) -> int:
    for folder in invocation.arguments[1:]:
        # macOS may hold the look up while it asks the user.
        if await asyncio.to_thread(is_denied, folder):
            invocation.write(folder)
    return 0


def is_callers_denied(caller: Caller) -> bool:
    """Whether a folder that the caller works in is closed to this process, or the repository of such a folder."""
    named = (caller.variable(name) for name in _FOLDER_VARIABLES)
    folders = {Path(folder) for folder in (caller.folder, *named) if folder}
    try:
        roots = {checkouts.root_of(folder) for folder in folders}
        folders |= {checkouts.shared_git_folder(root) for root in roots if root}
    except OSError:
        return True
    return any(map(is_denied, folders))


def is_denied(folder: Path | str) -> bool:
    try:
        os.scandir(folder).close()
    except OSError as error:
        return isinstance(error, PermissionError)
    return False
