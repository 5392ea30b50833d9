"""Starting other programs: to their end, or so that they outlive their caller. No shell sees their arguments."""

import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple

from natsbus.core.errors import Refused

Command = Sequence[str | Path]


class ProgramFailed(Refused):
    """A program could not be started, did not end in time, or ended with an error."""


class Finished(NamedTuple):
    code: int
    output: str
    """Without its last line break."""
    complaint: str
    """The end of its standard error, as one line."""


def run(
    command: Command, variables: Mapping[str, str] | None, timeout_sec: float, cwd: Path | str = "/", stdin: str = ""
) -> Finished:
    """Run a program to its end. This blocks, so on an event loop it belongs in `asyncio.to_thread`.

    The program is looked for on the PATH of `variables`. None stands for this process's own.
    """
    name = Path(command[0]).name
    try:
        done = subprocess.run(  # noqa: TID251
            command, env=variables, cwd=cwd, input=os.fsencode(stdin), capture_output=True, timeout=timeout_sec
        )
    except OSError as error:
        raise ProgramFailed(f"{name} cannot be started: {error.strerror}. Check that it is installed.") from None
    except subprocess.TimeoutExpired:
        raise ProgramFailed(f"{name} did not end within {timeout_sec:g} s. Check that it works by hand.") from None
    complaint = " ".join(done.stderr.decode(errors="replace").split())
    return Finished(done.returncode, os.fsdecode(done.stdout).removesuffix("\n"), complaint[-500:])


def output_of(command: Command, variables: Mapping[str, str] | None, timeout_sec: float, cwd: Path | str = "/") -> str:
    """Like `run`, for a program that must succeed."""
    done = run(command, variables, timeout_sec, cwd)
    if done.code:
        raise ProgramFailed(f"{Path(command[0]).name} failed: {done.complaint or 'it gave no reason.'}")
    return done.output


def own_module(module: str, *arguments: object) -> list[str]:
    """The command that runs a module of this very natsbus. `-P` keeps the working directory off the import path."""
    return [sys.executable, "-P", "-m", module, *map(str, arguments)]


def start_detached(
    command: Command,
    variables: Mapping[str, str],
    *,
    output: IO[str] | None = None,
    lock: IO[str] | None = None,
    umask: int = -1,
) -> subprocess.Popen[bytes]:
    """Start a process that has no terminal and keeps no folder busy.

    It inherits `lock`, so the pid file that the lock belongs to is true for exactly as long as the process lives.
    It writes its pid there itself, because a caller that is killed just then would leave a holder that nobody can stop.
    """
    return subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=output or subprocess.DEVNULL,
        stderr=output or subprocess.DEVNULL,
        env=variables,
        cwd="/",
        pass_fds=[lock.fileno()] if lock else [],
        preexec_fn=partial(_write_own_pid, lock.fileno()) if lock else None,
        start_new_session=True,
        umask=umask,
    )


def _write_own_pid(descriptor: int) -> None:
    """This runs between fork and exec, where it must take no lock that another thread could have held."""
    os.write(descriptor, b"%d\n" % os.getpid())  # noqa: TID251 - The pid is the child's, and no caller's.


def start_failure(log: Path) -> str:
    """What a natsbus process printed before it gave up, ready to be shown as the caller's own error."""
    printed = log.read_text(errors="replace").strip()
    return printed.removeprefix("natsbus: ")
