"""The sender's side: the commit that a task is to start from, and what its sender should know about that."""

import asyncio
from contextlib import suppress
from pathlib import Path

from natsbus.bus import calls
from natsbus.bus.session import Session
from natsbus.core.address import Address, fold
from natsbus.core.code import Code
from natsbus.core.errors import BusError, Refused, Unreachable
from natsbus.core.text import quoted
from natsbus.core.views import Sent
from natsbus.home import checkouts
from natsbus.home.folder import Home
from natsbus.home.identity import named_folder
from natsbus.runners.commits import clones
from natsbus.runners.git import bundles
from natsbus.runners.git.command import Git
from natsbus.runners.git.contents import some
from natsbus.runners.jobs import config

_ARRIVAL_SEC = 5


def _repository(session: Session) -> Path | None:
    """The checkout of the sender's workspace, or else the one that it calls from."""
    caller = session.caller
    home = Home(caller, session.host.home.path)
    folder = next(iter(clones.workspace_of(home, session.me)), None) or named_folder(caller) or caller.folder
    return checkouts.root_of(folder) if folder else None


def settle(session: Session, code: Code, project: Path | None, *, is_own: bool = False) -> Code:
    """The options with their base as a commit. `project` is the executor's folder, if that is on this host.

    With `is_own`, that folder is also the sender's. This call blocks.
    """
    if code.clone:  # The task has been sent before.
        return code
    root = checkouts.root_of(project) if project and is_own else _repository(session)
    commit = None
    if root:
        git = Git(session.caller, root)
        with suppress(Refused):  # git may be missing.
            commit = git.commit_of(code.base or "HEAD")
    if code.base_named and root is None:
        raise Refused("base names a commit of your repository, and you are in none. Send it from the project's clone.")
    if code.base_named and commit is None:
        raise Refused(
            f"There is no commit {quoted(code.base)} in {root}. Name a branch, a tag or a commit as the base."
        )
    if root is None or commit is None:
        return code
    if project and not clones.are_one(root, project):
        try:
            bundles.shared(git, commit, bundles.sample(git._replace(folder=project)))
        except Refused as error:
            if code.base_named:
                raise Refused(f"The base cannot be used in {project}. {error}") from None
            return code
    origin = checkouts.origin_of(root)  # A worktree may be gone by the time of the result.
    clone = origin if origin and (origin / ".git").exists() else root
    return code._replace(base=commit, clone=str(clone) if str(clone).isprintable() else "")


async def of_task(session: Session, to: Address, code: Code) -> Code:
    """`settle`, for a task that is sent to a project or a session."""
    home = session.host.home
    if not (code.base_named or (to.shared and _repository(session))):
        return code
    if not session.host.site.holds(to):
        return await asyncio.to_thread(settle, session, code, None)
    with suppress(Refused):  # The send warns of settings with which no job runs.
        if not (code.needs_worktree or config.load(home).wants_worktree(to.agent)):
            return code
    folders = clones.of_task(home, session.host.site, None, to)
    return await asyncio.to_thread(settle, session, code, folders[0] if folders else None)


async def warnings(session: Session, code: Code, sent: Sent) -> list[str]:
    """This waits a moment for the base to reach its executor's host, since this one may be closed right after."""
    host = session.host
    to = Address.exact(sent.to)
    if not code.base or sent.duplicate:
        return []
    if host.site.holds(to):
        return await asyncio.to_thread(_left_behind, session, code.base)
    name = host.site.host_of(to)
    if to.shared and not code.needs_worktree and to.agent not in await host.peers.job_projects(name):
        return []
    seems_a_clone = to.agent in (session.me.agent, fold(Path(code.clone).name))
    answer: calls.Fields = {"used": seems_a_clone or code.needs_worktree}
    late = []
    try:
        if not sent.dry_run:
            async with asyncio.timeout(_ARRIVAL_SEC):
                answer = await calls.call(host, session.me, name, "base", {"task_id": sent.task_id})
    except (TimeoutError, Unreachable):
        late = [f"Its base may not have reached {name} yet. Keep this host awake until the task has started."]
    except BusError as error:
        return [f"The task will fail, since its base cannot get there. {error}"]
    if answer.get("unrelated") and seems_a_clone:
        return [f"It starts from the HEAD of {to.owner}, and not from yours. {bundles.Unrelated()}"]
    if not answer.get("used"):
        return []
    return [*await asyncio.to_thread(_left_behind, session, code.base), *late]


def _left_behind(session: Session, base: str) -> list[str]:
    git = Git(session.caller, _repository(session) or "/")
    with suppress(Refused):
        entries = git.names("status", "--porcelain", "--no-renames") if git.commit_of("HEAD") == base else []
        if entries:
            files = some([entry[3:] for entry in entries])
            return [f"Your uncommitted edits do not travel with the task: {files}. It starts from {base[:12]}."]
    return []
