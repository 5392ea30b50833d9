"""Running someone's program in a process group that outlives neither the call nor this process."""

import asyncio
import os
import signal
import subprocess
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

from natsbus.clients.headless import Reading
from natsbus.clients.makes import CLIENTS
from natsbus.clients.makes.client import Answer
from natsbus.clients.usage import formats
from natsbus.core.errors import BusError, Refused
from natsbus.core.setback import Cause, Setback
from natsbus.core.usage import Usage
from natsbus.home import processes
from natsbus.home.pidfile import PidFile

KEPT_BYTES = 16 * 1024
_READ_BYTES = 256 * 1024
_GRACE_SEC = 2
_DRAIN_SEC = 0.5
_FIRST_POLL_SEC = 0.001
_LAST_POLL_SEC = 0.2
_REFUSES_WITHIN_SEC = 30

# The keeper leads the group, and reads a pipe that only this process can write to. The pipe closes however this
# process ends, even by kill -9, and the keeper then ends the whole group.
_KEEPER = ["/bin/sh", "-c", "trap '' TERM HUP INT; read _; kill -TERM 0; sleep 0.2; kill -KILL 0"]

Log = Callable[[bytes], None]


class CannotStart(Refused):
    """The program did not run at all."""


class State(NamedTuple):
    """All that this process holds of a program. It is still true after an upgrade has replaced the process's code."""

    pid: int
    group: int
    keepers_pipe: int
    stdout_pipe: int
    stderr_pipe: int
    stdout: str = ""
    output: str = ""
    """These two have a character for each byte."""
    code: int | None = None
    reading: Reading | None = None
    """For a client that prints JSON, what that has said. `stdout` and `output` then hold it as plain text."""


class Program:
    """A program that was started, with the end of what it has printed.

    Asyncio's own processes would not outlast an upgrade. And they are waited for until their pipes close, which a
    child in the background can put off for ever.
    """

    def __init__(self, state: State, log: Log) -> None:
        self.exited = asyncio.Event()
        self.has_all_input = True
        self._state = state
        self._log = log
        self._loop = asyncio.get_running_loop()
        self._stdout = state.stdout.encode("latin-1")
        self._output = state.output.encode("latin-1")
        self._code = state.code
        self._reading = state.reading
        self._drained = asyncio.Event()
        self._open_pipes = {state.stdout_pipe, state.stderr_pipe}
        for pipe in self._open_pipes:
            self._loop.add_reader(pipe, self._read, pipe)
        self._set_inheritable(False)
        self._poll(_LAST_POLL_SEC)

    @property
    def _pipes(self) -> tuple[int, ...]:
        return self._state.keepers_pipe, self._state.stdout_pipe, self._state.stderr_pipe

    def _set_inheritable(self, inheritable: bool) -> None:
        for pipe in self._pipes:
            os.set_inheritable(pipe, inheritable)

    def hand_over(self) -> State:
        """Call this just before the process becomes another program, which can then make a `Program` of the result."""
        self._set_inheritable(True)
        stdout = self._stdout.decode("latin-1")
        output = self._output.decode("latin-1")
        return self._state._replace(stdout=stdout, output=output, code=self._code, reading=self._reading)

    def _read(self, pipe: int) -> None:
        data = os.read(pipe, _READ_BYTES)
        shown = data
        if pipe == self._state.stdout_pipe:
            if self._reading:
                self._reading, shown = self._reading.fed(data)
            self._stdout = (self._stdout + shown)[-KEPT_BYTES:]
        if shown:
            self._output = (self._output + shown)[-KEPT_BYTES:]
            self._log(shown)
        if data:
            return
        self._loop.remove_reader(pipe)
        self._open_pipes.remove(pipe)
        if not self._open_pipes:
            self._drained.set()
            self._poll(_FIRST_POLL_SEC)  # Its exit is most likely a moment away.

    def _poll(self, pause_sec: float) -> None:
        if self._code is None:
            pid, status = os.waitpid(self._state.pid, os.WNOHANG)
            if not pid:
                self._loop.call_later(pause_sec, self._poll, min(2 * pause_sec, _LAST_POLL_SEC))
                return
            self._code = os.waitstatus_to_exitcode(status)
        self.exited.set()

    @property
    def answer(self) -> Answer | None:
        """What a client's JSON has said."""
        return self._reading.answer if self._reading else None

    @property
    def usage(self) -> list[Usage]:
        """The tokens that a client has counted. If it names no model, its own name stands in."""
        if not (self._reading and self.answer):
            return formats.in_own_output(self.output)
        return [one._replace(model=one.model or self._reading.client) for one in self.answer.usage if one.total]

    @property
    def limit(self) -> Setback | None:
        """For a model's command that has ended, the usage or rate limit that stopped it."""
        answer = self.answer or Answer()
        code = CLIENTS[self._reading.client].limit_exit_code if self._reading else os.EX_TEMPFAIL
        if not (answer.limit or (self._code and self._code == code)):
            return None
        last_line = self.output.rpartition("\n")[2]
        return Setback(Cause.LIMIT, answer.limit or last_line or str(self.fault), answer.resumes_at)

    async def answers(self) -> bool:
        """Wait until it is known whether its model takes the work. Only a client's JSON says so before the end."""
        is_late_at = self._loop.time() + _REFUSES_WITHIN_SEC
        while not self.exited.is_set():
            answer = self.answer or Answer()
            has_answered = answer.has_begun if self._reading else self._loop.time() > is_late_at
            if has_answered:
                return True
            await briefly(self.exited, _LAST_POLL_SEC)
        await briefly(self._drained, _DRAIN_SEC)
        return self.limit is None

    @property
    def stdout(self) -> str:
        """The end of its standard output, or of a client's last words."""
        if self.answer:
            return self.answer.text.strip()
        return self._stdout.decode(errors="replace").strip()

    @property
    def output(self) -> str:
        """The end of its standard output and standard error together."""
        return self._output.decode(errors="replace").strip()

    @property
    def fault(self) -> str | None:
        """How it failed, in words that follow its name, or None if it has not."""
        if not self._code:
            return None
        if self._code < 0:
            return f"was ended by signal {-self._code}"
        return f"exited with {self._code}"

    @asynccontextmanager
    async def awaited(self, pid_file: PidFile | None) -> AsyncIterator["Program"]:
        """Leaving the block waits for the program, or on an error ends it. Either way its group ends too."""
        try:
            yield self
            await self.exited.wait()
        finally:
            await self.end(pid_file)

    async def end(self, pid_file: PidFile | None) -> None:
        state = self._state
        try:
            _signal(state.group, signal.SIGTERM)
            await briefly(self.exited, _GRACE_SEC)
            _signal(state.group, signal.SIGKILL)
            await briefly(self._drained, _DRAIN_SEC)
        finally:
            if self._code is None:  # It may have left its group.
                os.kill(state.pid, signal.SIGKILL)
            _end_group(state.group, pid_file)
            for pipe in self._pipes:
                self._loop.remove_reader(pipe)
                os.close(pipe)


@asynccontextmanager
async def running(
    words: Sequence[str],
    folder: Path,
    environment: Mapping[str, str],
    stdin: AsyncIterator[str] | str = "",
    *,
    log: Log = lambda _: None,
    pid_file: PidFile | None = None,
    client: str = "",
) -> AsyncIterator[Program]:
    """Start a program. Leaving the block waits for it, or on an error ends it; either way its group ends too.

    `client` names the agent client whose JSON it prints.
    """
    try:
        state, input_pipe = _start(words, folder, environment, pid_file)
    except OSError as error:
        raise CannotStart(f"cannot run {words[0]}: {error.strerror}. Check the command and the PATH") from None
    program = Program(state._replace(reading=Reading(client) if client else None), log)
    program.has_all_input = False
    with open(input_pipe, "wb", buffering=0) as file:  # noqa: PTH123
        feeder = asyncio.create_task(_feed(program, file, stdin))
        try:
            async with program.awaited(pid_file):
                yield program
        finally:
            feeder.cancel()
            await asyncio.wait([feeder])


def _start(
    words: Sequence[str], folder: Path, environment: Mapping[str, str], pid_file: PidFile | None
) -> tuple[State, int]:
    """Start a keeper, and then the program in its group. Gives the pipe to the program's standard input too."""
    with ExitStack() as afterwards, ExitStack() as on_failure:

        def pipe(*, we_write: bool) -> tuple[int, int]:
            """Our end, and the child's."""
            reading, writing = os.pipe()
            ours, theirs = (writing, reading) if we_write else (reading, writing)
            on_failure.callback(os.close, ours)
            afterwards.callback(os.close, theirs)
            return ours, theirs

        lock = pid_file.acquire() if pid_file else None
        if pid_file and lock is None:
            raise CannotStart("a process of an earlier run is still alive, and a second agent must not join it")
        locks = [afterwards.enter_context(lock).fileno()] if lock else []
        to_keeper, keepers_input = pipe(we_write=True)
        quiet = subprocess.DEVNULL
        group = _spawn(_KEEPER, stdin=keepers_input, stdout=quiet, stderr=quiet, process_group=0, pass_fds=locks)
        on_failure.callback(_end_group, group, pid_file)
        if lock:  # The id is on disk before any member runs, so that the next dispatcher can always find them.
            print(group, file=lock, flush=True)

        to_stdin, stdin = pipe(we_write=True)
        from_stdout, stdout = pipe(we_write=False)
        from_stderr, stderr = pipe(we_write=False)
        streams = {"stdin": stdin, "stdout": stdout, "stderr": stderr}
        pid = _spawn(words, **streams, cwd=folder, env=environment, process_group=group, pass_fds=locks)
        on_failure.pop_all()
        return State(pid, group, to_keeper, from_stdout, from_stderr), to_stdin


def _spawn(words: Sequence[str], **options: Any) -> int:
    """Start a child that the caller will wait for by its pid."""
    child = subprocess.Popen(words, **options)
    child.returncode = 0  # Otherwise `subprocess` would take its exit code away.
    return child.pid


def _end_group(keeper: int, pid_file: PidFile | None) -> None:
    _signal(keeper, signal.SIGKILL)
    os.waitpid(keeper, 0)
    if pid_file:
        pid_file.path.unlink(missing_ok=True)


async def _feed(program: Program, file: IO[bytes], parts: AsyncIterator[str] | str) -> None:
    """Write to a program's standard input, and then close that."""
    pipe, _ = await asyncio.get_running_loop().connect_write_pipe(asyncio.BaseProtocol, file)
    try:
        if isinstance(parts, str):
            pipe.write(parts.encode(errors="replace"))
        else:
            async for part in parts:
                pipe.write(part.encode(errors="replace"))
        while pipe.get_write_buffer_size():
            await asyncio.sleep(_LAST_POLL_SEC / 10)
    finally:
        program.has_all_input = True
        if not pipe.is_closing():
            pipe.abort()


async def output_of(
    words: Sequence[str], folder: Path, environment: Mapping[str, str], stdin: str, timeout: float, client: str = ""
) -> str:
    """What a configured program prints. Any failure is a `BusError` that says which."""
    try:
        async with asyncio.timeout(timeout), running(words, folder, environment, stdin, client=client) as program:
            pass  # Leaving the block waits for the program.
    except TimeoutError:
        raise BusError(f"{words[0]} ran for over {timeout:g} s") from None
    if program.fault:
        raise BusError(f"{words[0]} {program.fault}")
    return program.stdout


async def end_survivors(pid_file: PidFile) -> None:
    """End the group that a killed dispatcher left, if its keeper has not."""
    group = pid_file.pid()
    # A process that has left the group can hold the lock for so long that the group's id goes to a stranger.
    if group and (not processes.find(group) or _KEEPER[-1] in processes.command_line(group)):
        _signal(group, signal.SIGKILL)
    with suppress(TimeoutError):
        async with asyncio.timeout(_GRACE_SEC):
            while pid_file.held():
                await asyncio.sleep(0.02)
        pid_file.path.unlink(missing_ok=True)


def _signal(group: int, number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):  # macOS raises the second for a group of zombies.
        os.killpg(group, number)


async def briefly(event: asyncio.Event, seconds: float) -> None:
    """Wait for an event, but only so long. `wait_for` would not do: on Python 3.11 it can swallow a cancellation."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
