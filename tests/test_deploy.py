"""The files in `deploy/` are what the product writes."""

import plistlib
import sys
from pathlib import Path

import pytest

from natsbus.core.link_state import Tuning
from natsbus.home.links import Link, Links
from natsbus.home.settings import Settings
from natsbus.node import login_unit
from natsbus.server.config import server_config

DEPLOY = Path(__file__).parents[1] / "deploy"
HOME = Path("/home/you/.natsbus")


def configuration(host, peer, listen):
    link = Link(peer, "mini.local:7422", listen, "LINK-PASSWORD", "", "", "")
    links = Links(host, "laptop", (link,))
    return server_config(host, Settings(port=9422), "TOKEN", HOME / "store", HOME / "node", links, Tuning())


def unit(write, *more):
    command = ["/opt/natsbus/bin/python", *login_unit.ARGUMENTS]
    return write(command, {"NATSBUS_HOME": str(HOME), "PATH": "/usr/local/bin:/usr/bin:/bin"}, *more)


GENERATED = {
    "hub.conf": configuration("laptop", "mini", ""),
    "leaf.conf": configuration("mini", "laptop", "0.0.0.0:7422"),
    "natsbus.node.plist": unit(login_unit.launchd, HOME / "node" / "service.log"),
    "natsbus.service": unit(login_unit.systemd),
}


@pytest.mark.parametrize("name", GENERATED)
def test_the_sample_is_what_the_product_generates(name):
    assert (DEPLOY / name).read_text() == GENERATED[name], "rewrite them with: python -m tests.test_deploy"


async def test_service_install_writes_a_unit_and_uninstall_removes_it(cold, scratch_home):
    path = Path((await cold.json("service", "install"))["path"])
    assert path.is_relative_to(scratch_home)
    assert all(word in path.read_text() for word in (sys.executable, "--foreground", str(cold.home.path)))
    assert (await cold.json("service", "uninstall"))["removed"] and not path.exists()


def test_units_keep_odd_paths_whole():
    odd = '/a b/100%/"q"/<x>'
    assert plistlib.loads(login_unit.launchd([odd], {}, HOME).encode())["ProgramArguments"] == [odd]
    assert 'ExecStart="/a b/100%%/\\"q\\"/<x>"' in login_unit.systemd([odd], {})


if __name__ == "__main__":
    for name, content in GENERATED.items():
        (DEPLOY / name).write_text(content)
