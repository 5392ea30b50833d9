"""The entry point of the process that attends a Codex daemon. `wake/codex/watcher.py` does the work."""

import asyncio
import logging
import sys
from functools import partial

import psutil

from natsbus.bus.host import Host
from natsbus.clients.makes import CLIENTS
from natsbus.clients.setup.entries import flag_value, hook_words
from natsbus.clients.waking.codex.watcher import CodexWatcher, Hooks
from natsbus.clients.waking.standby import while_running
from natsbus.home import processes
from natsbus.home.folder import Home
from natsbus.home.surroundings import this_process
from natsbus.ipc.local_call import until_signal
from natsbus.model.client_registry import Process


def _our_hooks(home: Home, commands: list[str]) -> Hooks | None:
    for command in commands:
        words = hook_words({"command": command})
        if words and Home(home.caller, flag_value(words, "--home")).path.resolve() == home.path.resolve():
            return Hooks(typed=flag_value(words, "--as"))
    return None


async def main() -> None:
    folder, pid, started = sys.argv[1:]
    daemon = Process(int(pid), float(started))
    if not processes.runs(daemon):
        return
    # With the daemon's variables it finds the sessions that the hooks find. An MCP server is given too few of them.
    caller = this_process()._replace(variables=psutil.Process(daemon.pid).environ())
    home = Home(caller, folder)
    host = Host(home)
    attendant = CodexWatcher(host, daemon, CLIENTS["codex"].folder(caller, None), partial(_our_hooks, home))
    try:
        await until_signal(while_running(daemon, attendant.run()))
    finally:
        await host.close()


if __name__ == "__main__":
    logging.basicConfig(format="%(asctime)s %(message)s")
    asyncio.run(main())
