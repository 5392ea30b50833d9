"""How a worker's client is started: with the bus, its own session, a fixed first prompt, and the user's permissions."""

import json
import os
import shutil
import sys
from pathlib import Path

from natsbus.clients.makes import CLIENTS, Client
from natsbus.clients.setup import per_run
from natsbus.clients.setup.audit import Registration, audit
from natsbus.clients.setup.entries import flag_value
from natsbus.clients.setup.options import Options
from natsbus.core.caller import SPAWN_VARIABLE, WORKER_VARIABLE, Caller
from natsbus.core.errors import Refused
from natsbus.home import runs
from natsbus.home.folder import Home, write_file
from natsbus.home.runs import Run
from natsbus.runners import environment

# These arrive as the user's own input, so they hold nothing of the task.
_PROMPT = (
    "You were started as a worker by natsbus. Your task is in your natsbus inbox. "
    "Read it with bus_read, do it, and send its result or a question with bus_reply."
)
_IN_WORKTREE = "This folder is a git worktree of your own: stay on its branch. natsbus commits your work there."
_NEVER_WOKEN = "Nothing can wake you, so after a question, call bus_inbox with wait_sec until it is answered."


def program_of(client: Client, caller: Caller) -> Path:
    name = client.terminal_program or client.name
    found = shutil.which(name, path=caller.search_path)
    if not found:
        raise Refused(f"{client.title} is not installed: there is no `{name}` on the PATH. Install it.")
    return caller.path(found)


class Invocation:
    """The file from which the launcher starts a client."""

    def __init__(self, home: Home, worker: Run, program: Path, project: Path) -> None:
        """`project` is the folder that the worker was spawned from. This writes the files that its client will read."""
        client = CLIENTS[worker.client]
        scratch = runs.worker_folder(home, worker)
        options = _options(home, client, worker, project)
        run_config = client.configure_run(per_run.Run(client, options, scratch))
        variables = home.caller.child_variables(
            NATSBUS_HOME=str(home.path),
            AB_AGENT=worker.session.agent,
            AB_SESSION_SLUG=worker.session.slug,
            PWD=worker.folder,
            **run_config.variables,
        )
        variables[SPAWN_VARIABLE] = worker.task_id
        if options.worker:
            variables[WORKER_VARIABLE] = "1"

        model = ["--model", worker.model] if worker.model else []
        command = [str(program), *run_config.arguments, *model, *client.start_words, _prompt(client, worker)]
        self._worker = worker
        self._command = command
        self._variables = variables
        self._lock = runs.busy_file(home, worker).path
        self._file = scratch / f"start-{os.urandom(4).hex()}.json"

    @property
    def launcher(self) -> list[str]:
        """The command for the window. With -I, the tmux server's variables have no say in what Python runs."""
        script = Path(__file__).with_name("launcher.py")
        return [sys.executable, "-I", "-S", str(script), str(self._lock), str(self._file)]

    def allow(self) -> None:
        """Have the launcher start the client, as soon as the worker's lock is let go."""
        variables = environment.inside(self._worker.worktree, self._variables)  # The worktree is prepared by now.
        content = {"command": self._command, "folder": self._worker.folder, "variables": variables}
        write_file(self._file, json.dumps(content))


def _prompt(client: Client, worker: Run) -> str:
    sentences = [_PROMPT]
    if worker.worktree:
        sentences.append(_IN_WORKTREE)
    if not client.has_hooks:
        sentences.append(_NEVER_WOKEN)
    return " ".join(sentences)


def _options(home: Home, client: Client, worker: Run, project: Path) -> Options:
    """What the user chose at `setup` holds for a worker too."""
    everywhere = audit(client, home, None)
    in_project = audit(client, home, project)
    flags = [flag for found in (in_project, everywhere) if found for flag in found.flags]
    if "--http" in flags and client.merges_servers:
        raise Refused(
            f"{client.title} is set up with --http, which serves only the chat tools, and a worker needs the others. "
            f"Run `natsbus setup {client.name}` again without it, or spawn another client."
        )
    tools = dict.fromkeys(["bus", *(flag_value(flags, "--tools") or "bus").split(",")])

    in_force = [everywhere] if worker.worktree else [everywhere, in_project]
    has_trusted_hooks = client.reviews_hooks and _serve_a_worker([found for found in in_force if found])
    return Options(
        home,
        Path(worker.folder),
        tools=",".join(tools),
        address=worker.name,
        allow="--no-allow" not in flags,
        worker=not has_trusted_hooks,
    )


def _serve_a_worker(registrations: list[Registration]) -> bool:
    """Whether the hooks that `setup` wrote are whole, lead to this bus, and leave the session to the variables."""
    if len(registrations) != 1:
        return False
    found = registrations[0]
    return not (found.faults or found.gaps or "--as" in found.flags)
