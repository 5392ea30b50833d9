"""`watch --exec`: handing a wake to the user's own program."""

import asyncio
import json
import shlex
import shutil
from contextlib import suppress
from tempfile import TemporaryFile
from typing import Any

from natsbus.core.address import Address
from natsbus.core.caller import Caller
from natsbus.core.errors import BusError, Refused
from natsbus.core.text import quoted

_COMMAND_SEC = 60
_SCRIPTS = "A script needs a #! line that names an installed program, and LF line endings."
_KEPT = "The wake is kept for the next listener."


class WakeCommand:
    def __init__(self, caller: Caller, typed: str) -> None:
        """Split the command into words as a shell would. No shell runs it."""
        try:
            words = shlex.split(typed)
        except ValueError as error:
            raise Refused(f"Cannot read the command {quoted(typed)}: {error}.") from None
        if not words or not shutil.which(words[0], path=caller.search_path):
            raise Refused(f"--exec found no program in {quoted(typed)}. Give its path.")
        self._caller = caller
        self._words = words

    async def run(self, address: Address, rows: list[dict[str, Any]]) -> None:
        """Run it with the wake on standard input. A command that fails has woken nobody, so the wake stays due."""
        wake = json.dumps({"address": str(address), "count": len(rows), "messages": rows}) + "\n"
        process = await self._start(wake)
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(_COMMAND_SEC):
                    await process.wait()
        finally:
            if process.returncode is None:
                process.kill()

        program = self._words[0]
        if process.returncode is None:
            raise BusError(f"{program} ran for over {_COMMAND_SEC} s. {_KEPT}")
        if process.returncode != 0:
            raise BusError(f"{program} exited with {process.returncode}. {_KEPT}")

    async def _start(self, wake: str) -> asyncio.subprocess.Process:
        # Its input is a file, because asyncio waits for a pipe for as long as any child of the program holds it.
        with TemporaryFile() as stdin:
            stdin.write(wake.encode())
            stdin.seek(0)
            try:
                return await asyncio.create_subprocess_exec(*self._words, stdin=stdin, env=self._caller.variables)
            except OSError as error:
                raise BusError(f"{self._words[0]} cannot be run: {error.strerror}. {_SCRIPTS} {_KEPT}") from None
