import asyncio
import compileall
import os
import pkgutil
import platform
import sys
import tempfile
from importlib import import_module
from pathlib import Path

import benchmarks
import natsbus
from benchmarks.harness import Report
from natsbus.home.surroundings import this_process
from natsbus.server.binary import find_server, version_of
from tests.rig import FOREIGN_VARIABLES


def main(names):
    compileall.compile_dir(Path(natsbus.__file__).parent, quiet=1)  # as an installed package is
    server = os.environ["NATSBUS_SERVER"] = str(find_server(this_process(), print))
    for key in [key for key in os.environ if key.startswith(FOREIGN_VARIABLES)]:
        del os.environ[key]
    version = ".".join(map(str, version_of(server)))
    print(f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}, nats-server {version}\n")
    known = [module.name for module in pkgutil.iter_modules(benchmarks.__path__) if module.name != "__main__"]
    if unknown := set(names) - set(known):
        sys.exit(f"No benchmark {', '.join(unknown)}. There are: {', '.join(known)}.")
    report = Report()
    for name in names or known:
        if measure := getattr(import_module(f"benchmarks.{name}"), "measure", None):
            with tempfile.TemporaryDirectory() as home:
                os.environ["HOME"] = home
                asyncio.run(measure(report))


main(sys.argv[1:])
