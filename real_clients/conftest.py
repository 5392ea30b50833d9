import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from real_clients.desk import Desk
from real_clients.isolation import is_isolated
from tests.rig import Rig


@pytest.fixture
async def desk(monkeypatch, request):
    if not is_isolated():
        pytest.exit("The real clients run only in isolation. Use `make test-clients`.", returncode=1)
    root = Path(tempfile.mkdtemp(prefix="desk-", dir="/tmp"))  # A socket's path must be short.
    for variable, name in (("HOME", "home"), ("TMPDIR", "tmp"), ("XDG_RUNTIME_DIR", "run")):
        (root / name).mkdir(mode=0o700)
        monkeypatch.setenv(variable, str(root / name))

    rig = Rig(root)
    rig.configure(gone_grace_sec=5)
    await rig.up()
    desk = await Desk(rig, root).open()
    failures = request.session.testsfailed
    yield desk

    for terminal in desk.terminals:  # pytest shows this if the test has failed.
        with suppress(AssertionError):  # A worker's window goes when it is dismissed.
            print(f"--- {terminal.make.name}\n{await terminal.screen()}")
    logged = rig.files.node_log.read_text()
    print(logged, await desk.natsbus("status"))
    await rig.close()
    _end_processes(root)
    if request.session.testsfailed > failures:
        print(f"The clients' files and the model's requests are kept in {root}.")
    else:
        shutil.rmtree(root, ignore_errors=True)
    assert "Traceback" not in logged


@pytest.fixture
async def alita(desk):
    """Somebody else on the bus."""
    return await desk.rig.bus("alita/work-hub")


def _end_processes(root):
    """End all that this test has started. The pid namespace holds nobody else's processes."""
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.pid != os.getpid() and process.environ().get("HOME") == str(root / "home"):
                process.kill()
