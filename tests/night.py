"""A night's tasks with every kind of ending, done by hand. It takes no dispatcher and no agent."""

from natsbus.core.inbox import Entry
from natsbus.core.usage import Usage
from natsbus.home import projects
from tests.repositories import commit, git, repository
from tests.tasks import checked_result, delegate, reaches


def _work(clone, branch, name, text):
    """Commit a file on a new branch, and give the details that a result has for it."""
    base = git(clone, "rev-parse", "HEAD")
    git(clone, "switch", "--quiet", "--create", branch)
    commit(clone, name, text)
    git(clone, "switch", "--quiet", "main")
    return {"base": base, "commit": git(clone, "rev-parse", branch), "branch": branch, "commits": 1, "changed": [name]}


async def night(rig, delegator, executor):
    """Give the project's clone, and the tasks by what became of them."""
    clone = repository(rig.cwd / "the shop")
    projects.register(rig.home, executor.session.me.agent, clone)
    names = ("landed", "ready", "done", "failed", "failed too", "open")
    sent = {name: await delegate(delegator, executor, f"The task that is {name}") for name in names}
    sent["after"] = await delegator.send(executor.address, "The task that comes after", after=[sent["failed"].task_id])

    mail = executor.session.host.mail
    for name, usage in (("landed", Usage("big", 1200, 50_000, 300, 0.25)), ("failed", Usage("small", 10, 0, 5))):
        entry = Entry.of(await mail.find(sent[name].id))
        await mail.mark(entry, lambda mark, usage=usage: mark.with_usage([usage], "turn"))
    checks = (
        {"step": "test", "passed": False, "at": 1, "output": "50%\r\x1b[31m1 failed\x1b[0m <b>"},
        {"step": "test", "passed": True, "at": 2, "output": "1 passed"},
        {"step": "landing", "passed": True, "at": 3, "output": ""},
    )
    await mail.mark(Entry.of(await mail.find(sent["landed"].id)), lambda mark: mark._replace(checks=checks))

    landed = _work(clone, "night", "prefix.py", 'PREFIX = 1\nprint("<img src=x onerror=1>")\n') | {"landed": "night"}
    await checked_result(executor, sent["landed"], "Added.", landed)
    await executor.reply(
        sent["ready"].id, "Written.", details=_work(clone, "natsbus/notes", "notes.md", "Notes\n" * 400)
    )
    await executor.reply(sent["done"].id, "Nothing to change.", details={"verified": False})
    for name in ("failed", "failed too"):
        await executor.reply(
            sent[name].id, f"`pytest` still fails. Its branch is {name}.\n\n1 of 2 failed", status="failed"
        )
    await reaches(delegator, sent["after"], "cancelled")
    return clone, sent
