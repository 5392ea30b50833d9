"""Being this host's one dispatcher, in the caller's own process. `control` starts such a process from outside."""

import asyncio
from collections.abc import Callable

from natsbus.bus.host import Host
from natsbus.core.errors import Refused
from natsbus.home.folder import Home, write_file
from natsbus.node.renewal import Renewal
from natsbus.runners.jobs import config
from natsbus.runners.jobs.dispatcher import Dispatcher
from natsbus.runners.jobs.files import DispatchFiles
from natsbus.store.migration import home_files


async def dispatch(home: Home, on_ready: Callable[[], None]) -> None:
    """Take jobs until cancelled. Raises `Refused` if another dispatcher is running."""
    home = home.impersonal()
    files = DispatchFiles(home)
    files.create()
    renewal = Renewal(home, files.dispatcher, "dispatch", "start", "--foreground")
    lock = renewal.take_lock()
    if lock is None:
        raise Refused(f"A dispatcher is running (pid {files.dispatcher.pid()}). Stop it: natsbus dispatch stop")

    def announce() -> None:
        write_file(files.ready, str(home.caller.pid))
        on_ready()

    with lock:
        home_files.migrate_jobs(home)
        if not renewal.note:  # One that has jobs running waits for faulty settings to be corrected.
            config.load(home)
        host = Host(home)
        dispatcher = Dispatcher(host)

        async def renew_at_upgrade() -> None:
            await renewal.upgraded()
            dispatcher.renew_soon(renewal.renew)

        watching = asyncio.create_task(renew_at_upgrade())
        try:
            await dispatcher.run(announce, renewal.note)
        finally:
            watching.cancel()
            files.ready.unlink(missing_ok=True)
            await host.close()
