"""What the node does for jobs: it calls the webhooks, keeps the dispatcher up, and says which projects take jobs."""

import asyncio
import logging
from functools import partial

from natsbus.bus.host import Host
from natsbus.core.errors import BusError
from natsbus.node.node import every
from natsbus.outbound import webhooks
from natsbus.runners.jobs import config, control
from natsbus.runners.jobs.files import DispatchFiles
from natsbus.store.change_signal import ChangeSignal

log = logging.getLogger(__name__)

_LOOK_SEC = 0.5
_AFTER_FAILED_START_SEC = 5
_EDITS_SEC = 30
"""How soon a change to `config.toml` by hand is noticed."""


async def keep_dispatcher(host: Host) -> None:
    """Have a dispatcher running between `dispatch start` and `dispatch stop`, and end it when the node ends.

    This lasts through restarts of the server, and so do the dispatcher and its agents.
    """
    home = host.home
    files = DispatchFiles(home)

    async def revive() -> None:
        if not files.wanted.exists() or not control.needs_start(home):
            return
        config.load(home)  # Without readable settings and a server, a dispatcher would only fail to start.
        await host.ready()
        try:
            await asyncio.to_thread(control.resume, home)
        except BusError as error:
            log.warning("the dispatcher did not start: %s", error)
            await asyncio.sleep(_AFTER_FAILED_START_SEC)

    try:
        await every(_LOOK_SEC, revive)
    finally:
        if files.wanted.exists():
            await asyncio.to_thread(control.stop, home, for_good=False)


async def tell_of_projects(host: Host) -> None:
    """Keep senders on all hosts told of the projects in which a running dispatcher takes jobs."""
    home = host.home
    told = await host.peers.job_projects(host.site.host)
    while True:
        projects = tuple(sorted(config.load(home).allow)) if home.dispatcher.held() else ()
        if projects != told:
            await host.peers.save_job_projects(projects)
            told = projects
        await asyncio.sleep(_LOOK_SEC)


async def serve(host: Host) -> None:
    """Call the webhooks."""
    callers: dict[str, asyncio.Task[None]] = {}
    try:
        await every(1, partial(_follow_config, host, callers))
    finally:
        for task in callers.values():
            task.cancel()


async def _follow_config(host: Host, callers: dict[str, asyncio.Task[None]]) -> None:
    """Keep one task in `callers` for each configured webhook, and forget the positions of removed ones."""
    state = host.store.state
    async with ChangeSignal(host.store.connection) as change_signal:
        while True:
            await change_signal.arm([state.changed(webhooks.EDITED)])
            # A new webhook enters the file before it gets a position. Reading them in the opposite order
            # ensures that its position is not taken for a leftover.
            positions = await state.all(webhooks.KEYS)
            configured = {repr(webhook): webhook for webhook in config.load(host.home).webhooks}

            for gone in callers.keys() - configured.keys():
                callers.pop(gone).cancel()
            for new in configured.keys() - callers.keys():
                deliver = partial(webhooks.serve, host, configured[new])
                callers[new] = asyncio.create_task(every(1, deliver))

            keys_in_use = {webhooks.key(webhook.url) for webhook in configured.values()}
            for position in positions:
                if position.key not in keys_in_use:
                    await state.delete(position)
            await change_signal.wait(_EDITS_SEC)
