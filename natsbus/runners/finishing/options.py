"""The sender's side of a task's options for its code: refusing those that could never hold."""

import asyncio
from pathlib import Path

from natsbus.bus.mail.drafts import Draft
from natsbus.bus.session import Session
from natsbus.bus.tasks import delegating
from natsbus.core.address import EXTERNAL, Address
from natsbus.core.code import Code
from natsbus.core.errors import Refused
from natsbus.core.terms import JOB_TYPES, TYPES
from natsbus.home import runs
from natsbus.runners.finishing import plans
from natsbus.runners.git import branches
from natsbus.runners.jobs import config, words
from natsbus.runners.workers import directory


def parse(code: Code) -> Code:
    """The options as they are stored, from those that were typed."""
    if code.test and code.no_test:
        raise Refused("test and no_test contradict each other. Give only one of them.")
    if code.test:
        words.split(code.test)
    if code.onto:
        branches.check_name(code.onto)
    review = ",".join(config.model_names(code.review)) if code.review else ""
    return code._replace(test=code.test.strip(), review=review)


def warnings(code: Code) -> list[str]:
    operators = words.SHELL_OPERATORS.intersection(words.split(code.test)) if code.test else None
    if not operators:
        return []
    return [f"No shell runs the test, so {min(operators)} is a plain argument. Use a script."]


async def check(session: Session, to: Address, draft: Draft) -> None:
    """What only another host can know, that host judges."""
    host = session.host
    home = host.home
    code = draft.code
    if not draft.delegation or to.channel:
        raise Refused(
            "Only a task has a base, a test, a review or a branch to land on. Send it as a request to an agent."
        )
    if code.is_gate and (to.is_owners or to == EXTERNAL):
        raise Refused(f"{to} has no folder to test. Send the task to an agent, or leave the option out.")
    is_job = to.shared and TYPES.parse(draft.type) in JOB_TYPES and (draft.job or {}).get("dispatch") is not False
    if code.needs_worktree and to.shared and not is_job:
        raise Refused("base, review and onto need a worktree, so this must be a job. Send it as a request or a bug.")
    await delegating.require_one_host(host, to, code.onto, moving=draft.task_id or "")
    if not host.site.holds(to):
        if code.needs_worktree and not to.shared:
            workers = await directory.elsewhere(host)
            if not any(worker.address == str(to) and (worker.worktree or worker.waiting) for worker in workers):
                raise plans.lacks_worktree(to)
        return
    if is_job:
        settings = config.load(home)
        if to.agent in settings.allow:
            await asyncio.to_thread(plans.require_possible, home, code, config.jobs_folder(home, settings, to.agent))
        elif code.needs_worktree:  # Otherwise the send warns that the job will be refused.
            raise Refused(
                f"base, review and onto need a worktree, and {to.agent} takes no jobs. Spawn a worker, "
                f"or allow jobs: natsbus dispatch allow {to.agent} --from {session.me.agent}"
            )
        return
    worker = None if to.shared else runs.worker_at(home, to)
    await asyncio.to_thread(plans.require_allowed, home, host.site, session.me, to, code, worker)
    if worker:
        await asyncio.to_thread(plans.require_possible, home, code, Path(worker.folder))
