"""The first and the last step of a run in a worktree, for jobs and workers alike. The plain functions block."""

import asyncio
from contextlib import suppress
from pathlib import Path

from natsbus.bus.concurrency import to_its_end
from natsbus.core.errors import Refused
from natsbus.core.task import NOTE
from natsbus.core.text import as_on_screen
from natsbus.home import projects, runs
from natsbus.home.folder import Home
from natsbus.home.runs import Run, Work, Worktree
from natsbus.runners import environment
from natsbus.runners.git import branches, provisions, worktrees
from natsbus.runners.git.command import Git
from natsbus.runners.git.provisions import Provisions
from natsbus.runners.git.worktrees import Removal
from natsbus.runners.jobs import words
from natsbus.runners.jobs.running.program import Log, running

PREPARE_MIN = 30


def check_out(home: Home, run: Run, planned: Worktree) -> Run:
    """Make a run's worktree. A kill leaves a record that is not `checked_out`, from which the rest can be undone."""
    run = run._replace(worktree=planned)
    runs.save(home, run)
    worktrees.make(home.caller, planned)
    run = run._replace(checked_out=True)
    runs.save(home, run)
    return run


async def prepare(home: Home, worktree: Worktree, project: str, log: Log = lambda _: None) -> None:
    """Run the project's `prepare` command in a new worktree. If it fails, the worktree counts as half made."""
    command = projects.commands(home, project).prepare
    if not command:
        return
    root = Path(worktree.root)
    Provisions.of(root)._replace(preparing=True).save(root)
    variables = environment.inside(worktree, home.caller.child_variables(PWD=str(worktree.folder)))
    try:
        started = running(words.split(command), worktree.folder, variables, log=log)
        async with asyncio.timeout(PREPARE_MIN * 60), started as program:
            pass  # Leaving the block waits for the program.
    except TimeoutError:
        raise Refused(f"the prepare command `{command}` did not end within {PREPARE_MIN} minutes") from None
    except Refused as error:
        raise Refused(f"the prepare command failed: {error}") from None
    if program.fault:
        raise Refused(f"the prepare command `{command}` {program.fault}:\n{as_on_screen(program.output)[-NOTE:]}")
    await to_its_end(provisions.note_prepared, Git(home.caller, root))


def put_away(home: Home, worktree: Worktree, *, commit_message: str = "", keep_because: str = "") -> Work:
    """Remove a worktree unless something would be lost, and say what it has left. With a message, commit first.

    Whatever git refuses, the work stays in the worktree.
    """
    caller = home.caller
    work = Work(worktree.branch)
    refusal = ""
    if commit_message:
        try:
            worktrees.commit_all(caller, worktree, commit_message)
        except Refused as error:
            refusal = str(error).rstrip(".")
    with suppress(Refused):  # The repository may be gone.
        work = worktrees.changes(caller, worktree)
    if refusal:
        work = work._replace(files=None)
    keep_because = keep_because or refusal
    removal = Removal(keep_because) if keep_because else worktrees.remove(caller, worktree)
    if not (work.branch and branches.tip(worktrees.shared_git(caller, worktree), work.branch)):
        work = work._replace(branch=None)
    if removal.kept_because:
        return work._replace(kept=worktree.root, kept_because=removal.kept_because, only_ignored=removal.only_ignored)
    return work._replace(deleted=removal.deleted)
