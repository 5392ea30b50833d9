"""Warm starts (see tests/warm) behave as ordinary ones do, and hide no fault in the imports."""

import signal
import sys

import pytest

from tests.rig import finished, session_of, until

# The warm parent imports everything in one order. A cycle of imports may show only in another.
IMPORT_EACH_FIRST = """
import importlib, pkgutil, sys
import natsbus.cli

BELOW = ("natsbus.core", "natsbus.core.errors")  # They are slow to import, and can import nothing above them.
for entry in [module.name for module in pkgutil.walk_packages(natsbus.cli.__path__, "natsbus.cli.")]:
    for name in [name for name in sys.modules if name.startswith("natsbus") and not name.startswith(BELOW)]:
        del sys.modules[name]
    importlib.import_module(entry)
"""


async def test_each_command_can_be_the_first_thing_imported(cold):
    await cold.cli("-c", IMPORT_EACH_FIRST, program=[sys.executable])


@pytest.mark.parametrize("command", [["whoami", "--json"], ["inbox"], ["send", "--no-such-flag"]], ids=" ".join)
async def test_a_warm_start_prints_and_exits_as_an_ordinary_one(cold, command):
    variables = {"AB_AGENT": "kai"}
    warm = await finished(await cold.spawn(*command, env=variables, warm=True))
    ordinary = await finished(await cold.spawn(*command, env=variables))
    assert vars(warm) == vars(ordinary)


@pytest.mark.parametrize(("number", "code"), [(signal.SIGTERM, 0), (signal.SIGKILL, -signal.SIGKILL)])
async def test_a_signal_reaches_a_warm_process(rig, alita, number, code):
    async def state():
        session = await session_of(alita, "kai/x")
        return session.state if session else None

    async def gone():
        return await state() == "gone"

    server = await rig.spawn("mcp", "--as", "kai/x", warm=True)
    assert await until(state) == "online"
    server.send_signal(number)
    await until(gone)
    assert (await finished(server)).returncode == code
