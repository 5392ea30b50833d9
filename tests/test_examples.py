"""What the README shows really runs."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.hosts import another_host, link
from tests.rig import Tools, finished, free_port, texts

EXAMPLES = Path(__file__).parents[1] / "examples"
NATS_JS = "@nats-io/transport-node@^3.0.0"
BROKEN_SERVER = """#!/bin/sh
case "$1" in
  --config) echo "no room for the store"; exit 1 ;;
  *) echo "nats-server: v2.15.0" ;;
esac
"""


async def test_delegate(rig):
    done = await rig.cli(EXAMPLES / "delegate.py", program=[sys.executable])
    assert done.stdout == "kai/noi-calendar: The sum is 42.\n"


async def test_plain_nats(rig, kai):
    done = await rig.cli(EXAMPLES / "plain_nats.py", program=[sys.executable], env={"NATS_URL": rig.home.url()})
    assert done.stdout == "bus.kai.noi-calendar: The nightly build failed.\n"
    assert await texts(kai) == ["The nightly build failed."]


@pytest.fixture(scope="session")
def node_project(pytestconfig, tmp_path_factory):
    """A folder with nats.js in it. Its scope lets npm run before the scratch HOME hides the user's registry."""
    if not (shutil.which("node") and shutil.which("npm")):
        pytest.skip("the nats.js example needs Node.js and npm on the PATH")
    cache = getattr(pytestconfig, "cache", None)
    folder = cache.mkdir("nats.js") if cache else tmp_path_factory.mktemp("nats.js")
    installed = folder / "installed"
    if not installed.exists() or installed.read_text() != NATS_JS:
        options = ["--no-save", "--no-package-lock", "--ignore-scripts", "--no-audit", "--no-fund"]
        subprocess.run(["npm", "install", "--prefix", folder, "--cache", folder / "npm", *options, NATS_JS], check=True)
        installed.write_text(NATS_JS)
    return folder


async def test_nats_js_connects_with_either_form_of_the_address(node_project, rig, kai):
    example = Path(shutil.copy(EXAMPLES / "plain_nats.mjs", node_project))
    documented = re.search(r"```js\n(.*?)```", (EXAMPLES.parent / "subjects.md").read_text(), re.DOTALL)[1]
    assert documented in example.read_text()

    async def run_example():
        url = (await rig.cli("url")).stdout.strip()
        done = await rig.cli(example, program=["node"], env={"NATS_URL": url})
        assert done.stdout == "bus.kai.noi-calendar: The nightly build failed.\n"
        return url

    assert not (await run_example()).startswith("nats://natsbus:")
    await rig.cli("link", "add", "mini", "--accept", f"127.0.0.1:{free_port()}", "--out", rig.cwd / "invite")
    assert (await run_example()).startswith("nats://natsbus:")
    assert await texts(kai) == ["The nightly build failed."] * 2


async def test_the_demo_plays_the_whole_exchange_and_cleans_up(cold, tmp_path):
    (scratch := tmp_path / "tmp").mkdir()
    done = await cold.cli("demo", env={"TMPDIR": str(scratch), "AB_HOST": "elsewhere"})
    assert done.stdout.count(" wakes in ") == 4
    assert not list(scratch.iterdir()) and not cold.files.store.exists()


async def test_the_demo_fails_without_a_server(cold):
    done = await cold.cli("demo", env={"NATSBUS_SERVER": "/bin/false"}, code=1)
    assert "NATSBUS_SERVER is /bin/false, which does not run as nats-server" in done.stderr


async def test_the_demo_fails_when_a_step_does(cold, tmp_path):
    server = tmp_path / "nats-server"
    server.write_text(BROKEN_SERVER)
    server.chmod(0o755)
    done = await cold.cli("demo", env={"NATSBUS_SERVER": str(server)}, code=1)
    assert done.stderr == "natsbus: nats-server did not start: no room for the store\n"


async def test_the_demo_on_two_hosts_completes_a_delegation_after_an_outage(cold):
    story = (await cold.cli("demo", "--two-hosts")).stdout
    assert story.index("queued") < story.index("kai@mini/noi-calendar wakes") < story.index("Both inboxes are empty")


async def test_the_auth_story_across_two_hosts(pair):
    story = (await pair.hub.cli(EXAMPLES / "auth_story.py", pair.mini.home.path, program=[sys.executable])).stdout
    assert re.search(r"pin #auth#\d+ @architect: Plan", story)
    assert re.search(r"api wakes: \w+ chat from architect/chat in #auth: @api the schema is in[^\n]*\napi send", story)
    assert re.search(r"#auth#\d+↩#\d+ @qa: expired challenge returns 500", story)
    assert re.search(r"dm#\d+ @api: Fixed", story) and story.endswith("left #auth\n")


async def test_the_endpoint_can_be_mounted_in_another_server(rig):
    from fastmcp import Client

    server = await rig.spawn(
        EXAMPLES / "own_server.py", port := free_port(), program=[sys.executable], env={"CHAT_TOKEN": "t"}
    )
    await server.stderr.readuntil(b"Uvicorn running")
    async with Client(f"http://127.0.0.1:{port}/agents/mcp", auth="t") as client:
        assert await Tools(client).who(agent="api") == "@api [online]"


async def test_the_team_story_wakes_its_lead_only_to_decide(cold):
    cold.configure(gone_grace_sec=1)
    pair = await link(await cold.up(), await another_host(cold, "mini"))
    story = (await cold.cli(EXAMPLES / "team_story.py", pair.mini.home.path, program=[sys.executable])).stdout
    wakes = re.findall(r"lead wakes: (.*)", story)
    assert wakes[:2] == ["question", "stalled"]
    assert wakes[2:] in (["done, done, done", "done"], ["done, done, done, done"])
    assert "worker/db dies" in story and "worker@mini/ui hands its task to worker@mini/spare" in story
    assert story.endswith("worker@mini/spare: Released, on 3 results.\nEvery task has ended.\n")


async def test_the_nights_script_sends_each_line_as_a_task(rig, kai, alita):
    backlog = rig.cwd / "backlog.txt"
    backlog.write_bytes(b"\xef\xbb\xbf# Tonight\r\n--help is $(wrong)\r\n \r\nThen Say so\r\n  # Or not\r\nLast")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    script = {"program": [EXAMPLES / "night.sh"], "env": {"PATH": path}}
    await rig.cli(kai.address, backlog, "--as", alita.address, **script)
    waits = [(wait.description, wait.status) for wait in (await alita.waits()).waits]
    assert waits == [("--help is $(wrong)", "sent"), ("Say so", "held"), ("Last", "sent")]

    missing = await finished(await rig.spawn(kai.address, "no-such-file", **script))
    assert missing.returncode != 0 and "no-such-file" in missing.stderr and missing.stdout == ""
