"""What this host's node does when another host calls: it orders or dismisses a worker, or gives a job's log."""

import asyncio
from contextlib import suppress

from natsbus.bus import calls
from natsbus.bus.calls import Fields
from natsbus.bus.host import Host
from natsbus.bus.session import Session
from natsbus.core import ids
from natsbus.core.address import OWNER, Address, name
from natsbus.core.code import Code
from natsbus.core.errors import NotFound
from natsbus.home.runs import Order
from natsbus.runners.commits import giving, service
from natsbus.runners.finishing import options
from natsbus.runners.jobs import admission, config, control
from natsbus.runners.jobs.files import DispatchFiles
from natsbus.runners.workers import directory, dismissing, orders
from natsbus.runners.workers.spec import WorkerSpec

_LOG_CHARACTERS = 256 * 1024
_CANCELS_COME_WITHIN_SEC = 5
_POLL_SEC = 0.05


async def serve(host: Host) -> None:
    await calls.serve(
        host,
        {
            "spawn": _spawn,
            "may_dismiss": _may_dismiss,
            "dismiss": _dismiss,
            "log": _log,
            "commits": giving.offer,
            "base": service.fetch_base,
        },
    )


async def _spawn(host: Host, by: Address, arguments: Fields) -> Fields:
    agent = name(arguments["agent"], "project")
    code = options.parse(Code.load(arguments["code"]))
    spec = orders.admitted(host, by, agent, WorkerSpec.load(arguments["spec"]).checked(), code)
    task = arguments["task"]
    order = Order(str(task["task_id"]), str(task["message_id"]), bool(task.get("is_held")))
    worker = await orders.place(host, control.for_agents(host.home), by, agent, spec, order, code)
    await directory.announce(host)
    return directory.view(host, worker).compact()


async def _may_dismiss(host: Host, by: Address, arguments: Fields) -> Fields:
    """The owner may, and so may whoever could have spawned it."""
    worker = await dismissing.worker_named(host, arguments["worker"])
    if not by.is_the_owner:
        admission.check(config.load(host.home), host.site, worker.session.agent, by, None)
    return {}


async def _dismiss(host: Host, by: Address, arguments: Fields) -> Fields:
    await _may_dismiss(host, by, arguments)
    worker = await dismissing.worker_named(host, arguments["worker"])
    session = Session(host, worker.session, caller=control.for_agents(host.home).caller)
    cancelled = arguments["cancelled"]
    with suppress(TimeoutError):  # The tasks that the caller has just cancelled are not to be declined.
        async with asyncio.timeout(_CANCELS_COME_WITHIN_SEC):
            while any(one.delegation and one.task_id in cancelled for one in await session.inbox.entries()):
                await asyncio.sleep(_POLL_SEC)
    dismissed = await dismissing.dismiss_here(session, worker, leave_worktree=bool(arguments["leave_worktree"]))
    await directory.announce(host)
    return dismissed.compact()


async def job_log(host: Host, on_host: str, job_id: str) -> str:
    """What a job's programs wrote. Another host is asked for it."""
    if on_host == host.site.host:
        return await asyncio.to_thread(DispatchFiles(host.home).job_log(job_id).read)
    return str((await calls.call(host, OWNER, on_host, "log", {"job": job_id}))["log"])


async def _log(host: Host, by: Address, arguments: Fields) -> Fields:
    if not ids.is_id(arguments["job"]):
        raise NotFound("There is no such job.")
    text = await job_log(host, host.site.host, arguments["job"])
    return {"log": text[-_LOG_CHARACTERS:]}
