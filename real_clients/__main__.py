"""`make test-clients`: install the clients, and run pytest on this folder in isolation. Arguments go to pytest."""

import os
import shutil
import sys
from pathlib import Path

from natsbus.home.surroundings import this_process
from natsbus.server.binary import find_server
from real_clients import install, isolation

_FOLDER = Path(__file__).parent


def main() -> None:
    unshare = isolation.unshare_command()
    cache = install.cache_folder()
    install.install(cache)
    caller = this_process()
    server = find_server(caller._replace(variables={**caller.variables, "XDG_CACHE_HOME": str(cache)}), print)

    # The PATH has the system's tools and Node.js. The clients are always named by their paths.
    folders = [str(Path(shutil.which(program)).parent) for program in ("node", "tmux", "git", "ip", "unshare")]
    variables = {
        "PATH": os.pathsep.join(dict.fromkeys([*folders, "/usr/bin", "/bin"])),
        "LANG": "C.UTF-8",
        "HOME": "/nonexistent",
        "NATSBUS_SERVER": str(server),
        "NATSBUS_TEST_PATIENCE": os.environ.get("NATSBUS_TEST_PATIENCE", "90"),
        install.VARIABLE: str(cache),
    }
    pytest = [sys.executable, "-m", "pytest", "-o", f"testpaths={_FOLDER.name}", *sys.argv[1:]]
    os.chdir(_FOLDER.parent)
    os.execvpe(unshare[0], [*unshare, sys.executable, "-m", isolation.__name__, *pytest], variables)


if __name__ == "__main__":
    main()
