import compileall
import gc
import os
import signal
import sys
import tempfile
from contextlib import ExitStack

import pytest
from hypothesis import settings, strategies

from natsbus.home.surroundings import this_process
from natsbus.server.binary import find_server
from natsbus.store.layout import mapping
from tests import old_releases
from tests.hosts import another_host, link
from tests.rig import FOREIGN_VARIABLES, Rig
from tests.warm import warm_starts
from tests.yard import Yard

IN_MEMORY = "/dev/shm"

gc.set_threshold(50_000)  # as natsbus does: imports make many objects and little garbage
sys.dont_write_bytecode = False  # otherwise every worker of every run rewrites the asserts of every test

settings.register_profile("seeded", derandomize=True, max_examples=100, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--nats",
        choices=("local", "docker"),
        default="local",
        help="docker runs just the tests marked any_server, each against the official image",
    )
    parser.addoption("--direct", action="store_true", help="run every call in its own process, and none in the node")
    parser.addoption("--fresh", action="store_true", help="start every process the ordinary, slower way")


def pytest_collection_modifyitems(config, items):
    items.sort(key=lambda item: item.get_closest_marker("long") is None)
    if config.getoption("nats") == "docker":
        wanted = [item for item in items if item.get_closest_marker("any_server")]
        wanted = [item for item in wanted if not item.get_closest_marker("own_server")]
        config.hook.pytest_deselected(items=[item for item in items if item not in wanted])
        items[:] = wanted


def pytest_collection_finish():
    gc.freeze()  # spares every later collection, and the exit, a walk through all that was imported


def pytest_configure(config):
    """Prepare what all workers share. They inherit the variables that are set here."""
    # A run in the background ignores Ctrl-C, and the processes that the tests interrupt would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if hasattr(config, "workerinput"):
        # Linux shares the cores out by session, and each node and server has its own. In one session the workers
        # would starve, while the nodes of their tests poll.
        os.setsid()
        return
    if has_disk_in_memory():  # Every write is synced, and a process that is killed loses nothing there either.
        os.environ.setdefault("PYTEST_DEBUG_TEMPROOT", IN_MEMORY)
    compileall.compile_dir(config.rootpath / "natsbus", quiet=1)  # hundreds of processes import it
    if config.getoption("nats") == "local":
        os.environ["NATSBUS_SERVER"] = str(cached_server(config))
    if not config.getoption("fresh"):
        variables = {name: value for name, value in os.environ.items() if not name.startswith(FOREIGN_VARIABLES)}
        stack = ExitStack()
        config.add_cleanup(stack.close)
        os.environ.update(stack.enter_context(warm_starts(variables, old_releases.WARM)))
    strategies.text().validate()  # caches the tables of Unicode, which each worker would spend seconds building


def has_disk_in_memory():
    if not os.access(IN_MEMORY, os.W_OK):
        return False
    disk = os.statvfs(IN_MEMORY)
    return disk.f_bavail * disk.f_frsize > 8 * 1024**3 and not disk.f_flag & os.ST_NOEXEC


def cached_server(config):
    """The nats-server to test with. If it has to be fetched, it is kept in pytest's cache."""
    with pytest.MonkeyPatch.context() as patch:
        cache = config.cache.mkdir("server") if hasattr(config, "cache") else tempfile.mkdtemp()
        patch.setenv("HOME", str(cache))
        patch.delenv("XDG_CACHE_HOME", raising=False)
        return find_server(this_process(), print)


@pytest.fixture(autouse=True)
def scratch_home(tmp_path, monkeypatch):
    for key in [key for key in os.environ if key.startswith(FOREIGN_VARIABLES)]:
        monkeypatch.delenv(key)
    (home := tmp_path / "user").mkdir()
    monkeypatch.setenv("HOME", str(home))
    return home


@pytest.fixture(autouse=True)
def path_of_calls(request, monkeypatch):
    """A test marked `both_paths` runs once with the node's help, and once without."""
    is_direct = getattr(request, "param", None) == "direct" or request.config.getoption("direct")
    if is_direct:
        monkeypatch.setenv("NATSBUS_DIRECT", "1")
    else:
        monkeypatch.delenv("NATSBUS_DIRECT", raising=False)


def pytest_generate_tests(metafunc):
    if metafunc.definition.get_closest_marker("both_paths"):
        metafunc.parametrize("path_of_calls", ["node", "direct"], indirect=True)


@pytest.fixture
def container(request, monkeypatch):
    """With --nats=docker, a server of the official image at NATSBUS_URL."""
    if request.config.getoption("nats") == "docker":
        from testcontainers.community.nats import NatsContainer

        settings = 'max_payload: 8MB\njetstream {{ }}\nmappings {{ "{}": "{}" }}\n'.format(*mapping("laptop"))
        server = NatsContainer(image="nats:2.15").with_copy_into_container(settings.encode(), "/natsbus.conf")
        request.addfinalizer(server.with_command("-c /natsbus.conf -m 8222").start().stop)
        monkeypatch.setenv("NATSBUS_URL", server.nats_uri())


@pytest.fixture
async def cold(tmp_path, container):
    """A home whose node has never run."""
    rig = Rig(tmp_path)
    yield rig
    await rig.close()


@pytest.fixture
async def rig(cold):
    return await cold.up()


@pytest.fixture
async def alita(rig):
    return await rig.bus("alita/work-hub")


@pytest.fixture
async def kai(rig):
    return await rig.bus("kai/noi-calendar")


@pytest.fixture
async def kai2(rig):
    return await rig.bus("kai/microsoft-mcp")


@pytest.fixture
async def pair(rig):
    """The `rig` fixture as the hub `laptop`, which dials the leaf `mini`."""
    return await link(rig, await another_host(rig, "mini"))


@pytest.fixture
async def yard(rig, alita):
    yard = Yard(rig, alita)
    yield yard
    await yard.stop()
