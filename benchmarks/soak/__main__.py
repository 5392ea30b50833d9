import argparse
import asyncio
import compileall
import json
import os
import shutil
import signal
import sys
import tempfile
from pathlib import Path

import psutil

import natsbus
from benchmarks.soak.checker import check
from benchmarks.soak.plan import Plan
from benchmarks.soak.run import soak
from benchmarks.soak.summary import summary
from natsbus.home.surroundings import this_process
from natsbus.server.binary import find_server
from tests.rig import FOREIGN_VARIABLES

_SHORTEST_RETENTION_SEC = 60


def parse_options():
    parser = argparse.ArgumentParser("python -m benchmarks.soak", description=sys.modules[__package__].__doc__)
    option = parser.add_argument
    option("--seed", type=int, help="chooses the faults and the traffic")
    option("--seconds", type=int, help="how long the faults go on")
    option("--pace", type=float, help="multiplies the new mail; 1 makes about 13 sends a second, with the replies")
    option("--rate", type=float, help="the sends a second to ask for; notices make up what --pace leaves")
    option("--retention", type=int, dest="retention_sec", metavar="SECONDS", help="how long closed mail is kept")
    option("--lost-tails", action="store_true", help="hosts lose the end of their mail, as in a power cut")
    option("--wake-bound", type=float, dest="wake_bound_sec", metavar="SECONDS", help="how late a wake may be")
    option("--keep", type=Path, metavar="FOLDER", help="a new folder to leave the homes and history in")
    parser.set_defaults(**Plan()._asdict())
    options = parser.parse_args()
    if not 1 <= options.seconds <= 86_400:
        parser.error("--seconds must be from 1 to 86400.")
    if not 0 < options.pace <= 1000:
        parser.error("--pace must be above 0 and at most 1000.")
    if not 0 <= options.rate <= 20_000:
        parser.error("--rate must be from 0 to 20000.")
    if options.retention_sec and options.retention_sec < _SHORTEST_RETENTION_SEC:
        parser.error(f"--retention must be at least {_SHORTEST_RETENTION_SEC}, so that posts outlast the outages.")
    if not options.wake_bound_sec > 0:
        parser.error("--wake-bound must be above 0.")
    if options.keep and options.keep.exists():
        parser.error(f"{options.keep} exists. Name a new folder.")
    return options


def file_system(folder):
    """A sync costs nothing in memory, where some systems keep their temporary folder."""
    mounts = [mount for mount in psutil.disk_partitions(all=True) if folder.resolve().is_relative_to(mount.mountpoint)]
    return max(mounts, key=lambda mount: len(mount.mountpoint)).fstype


def main():
    options = parse_options()
    plan = Plan(*(getattr(options, field) for field in Plan._fields))
    compileall.compile_dir(Path(natsbus.__file__).parent, quiet=1)
    os.environ["NATSBUS_SERVER"] = str(find_server(this_process(), print))
    for key in [key for key in os.environ if key.startswith(FOREIGN_VARIABLES)]:
        del os.environ[key]
    folder = Path(options.keep or tempfile.mkdtemp(prefix="natsbus-soak-")).absolute()
    (folder / "user").mkdir(parents=True)
    os.environ["HOME"] = str(folder / "user")
    print(f"seed {options.seed}, {options.seconds} s, in {folder}, on {file_system(folder)}", flush=True)
    violations = []

    async def judge():
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):  # A cancelled run stops what it has started.
            asyncio.get_running_loop().add_signal_handler(number, asyncio.current_task().cancel)
        evidence = await soak(folder, plan)
        violations.extend(check(evidence))
        if violations:  # Retention has removed some of it from the homes.
            (folder / "stores.json").write_text(json.dumps(evidence.stores, default=list))
        print(*summary(evidence, violations), sep="\n")

    try:
        asyncio.run(judge())
    except asyncio.CancelledError:
        return "Stopped."
    if not (violations or options.keep):
        shutil.rmtree(folder)
    return 1 if violations else 0


sys.exit(main())
