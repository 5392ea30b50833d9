"""What a task's work has to pass on this host, and whether its sender may ask for that. These calls block."""

from pathlib import Path

from natsbus.core.address import Address, Site
from natsbus.core.code import Code
from natsbus.core.errors import Refused
from natsbus.core.finishing import Plan
from natsbus.core.message import Envelope
from natsbus.home import projects
from natsbus.home.folder import Home
from natsbus.home.runs import Run
from natsbus.runners.git import branches
from natsbus.runners.git.command import Git
from natsbus.runners.jobs import admission, config, words


def of_runner(delegation: Envelope, test: str) -> Plan:
    """For a job or a worker, whose test is the `test_for` its options."""
    code = delegation.options
    return Plan(test, bool(code.test), code.review, code.onto, is_bug=delegation.type == "bug")


def test_for(home: Home, project: str, code: Code) -> str:
    return code.test or ("" if code.no_test else projects.commands(home, project).test)


def of_session(delegation: Envelope) -> Plan:
    """An ordinary session's work has only the test that its task names."""
    return Plan(delegation.options.test, test_is_named=True)


def require_allowed(home: Home, site: Site, sender: Address, to: Address, code: Code, worker: Run | None) -> None:
    """For a session. A job has its own admission."""
    if code.needs_worktree and not (worker and worker.gets_worktree):
        raise lacks_worktree(to)
    granted = worker.code if worker else Code()
    test = None if code.test == granted.test else other_test(home, to.agent, code)
    asks_for_more = code.review not in ("", granted.review) or code.onto not in ("", granted.onto)
    if test or (asks_for_more and not site.holds(sender)):
        try:
            admission.check(config.load(home), site, to.agent, sender, test)
        except Refused as error:
            what = "A test other than the project's" if test else "A review or a landing"
            raise Refused(f"{what} must be allowed, as a job is. {error}") from None


def lacks_worktree(session: Address) -> Refused:
    return Refused(
        f"base, review and onto need a worktree, and {session} has none. "
        f"Send the task as a job to {session.owner}, or spawn a worker for it."
    )


def other_test(home: Home, project: str, code: Code) -> str | None:
    """The task's test, unless it is the one that the owner has set for the project, which needs no further leave."""
    own = projects.commands(home, project).test
    if not code.test or (own and words.split(own) == words.split(code.test)):
        return None
    return code.test


def require_possible(home: Home, code: Code, folder: Path) -> None:
    """Refuse a review or a landing that could not be done as things stand."""
    if code.review:
        config.load(home).require(code.review)
    git = Git(home.caller, folder)
    if (code.review or code.onto) and git.attempt("rev-parse", "--git-dir") is None:
        raise Refused(f"{folder} is in no git repository, which review and onto need. Run `git init` there.")
    if code.onto:
        branches.require_free(git, code.onto, by_tool=code.by_tool)
