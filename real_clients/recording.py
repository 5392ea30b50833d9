"""Record what each client sends to natsbus, for the quick tests to replay.

make test-clients ARGS=real_clients/recording.py
"""

import json
import re
import shlex
from pathlib import Path

import pytest

from natsbus.clients.makes import CLIENTS
from natsbus.clients.setup.entries import HOOK_PROGRAM
from real_clients import install
from real_clients.desk import SCRIPT
from real_clients.makes import MAKES
from tests.rig import SAMPLES

# It takes the place of the `natsbus` script. With `exec`, natsbus keeps the pid and the parent that it would have had.
_TAP = """\
#!/bin/bash
call={folder}/$(date +%s%N)
echo "$@" > $call.words
env -0 > $call.variables
exec {script} "$@" < <(tee $call.input)
"""
_CLIENTS_VARIABLES = ("CLAUDE", "CODEX", "GEMINI", "OPENCODE")
_NOT_THE_CLIENTS_OWN = re.compile("KEY|TOKEN|DISABLE")


@pytest.mark.parametrize("name", MAKES)
async def test_record(desk, name):
    calls = await _set_up_with_tap(desk, name)
    client = await desk.start(name)
    await client.stays_idle()  # Codex does not wait for its MCP servers.
    await client.prompt("Look at the inbox")
    await client.takes(client.make.call("bus_inbox", {}))
    await client.takes(client.make.write(desk.folder / "notes.txt"))
    await client.takes(client.make.shell("touch made", asks=True))
    client.ends_turn()
    await client.stays_idle()

    await client.type(client.make.clear)
    await client.stays_idle()
    await client.prompt("Begin anew")
    client.ends_turn()
    await client.stays_idle()
    await client.quit()

    client = await desk.start(name, *client.make.resume)
    await client.prompt("Go on")
    client.ends_turn()
    await client.stays_idle()
    await client.quit()
    _save(desk, name, calls)


async def _set_up_with_tap(desk, name):
    calls = desk.root / "calls"
    calls.mkdir()
    tap = desk.root / "natsbus"
    tap.write_text(_TAP.format(folder=calls, script=SCRIPT))
    tap.chmod(0o755)
    for file in json.loads(await desk.natsbus("setup", name, "--global", "--json"))["files"]:
        path = Path(file["path"])
        if path.exists():
            text = path.read_text().replace(str(SCRIPT), str(tap))
            text = text.replace(shlex.join(HOOK_PROGRAM), str(tap))
            path.write_text(text.replace(json.dumps(HOOK_PROGRAM)[1:-1], json.dumps(str(tap))))
    return calls


def _save(desk, name, calls):
    hooks = []
    servers = []
    for file in sorted(calls.glob("*.words")):
        command, *words = file.read_text().split()
        variables = _variables(file.with_suffix(".variables"))
        sent = file.with_suffix(".input").read_text()
        if command == "mcp":
            servers.append({"variables": variables, "requests": [json.loads(line) for line in sent.splitlines()]})
        elif words[0] != "listen":  # It gets the same as the hook beside it.
            hooks.append({"hook": words[0], "variables": variables, "input": json.loads(sent)})

    version = install.PINNED[MAKES[name].package]
    recording = {"client": CLIENTS[name].title, "version": version, "hooks": hooks, "servers": servers}
    text = json.dumps(recording, indent=1, ensure_ascii=False)
    scratch = {desk.folder: "/project", desk.home: "/home/user", desk.root: "/scratch", install.cache_folder(): "/opt"}
    for path, stand_in in scratch.items():
        text = text.replace(str(path), stand_in)
    text = re.sub(r"-tmp-desk-[\w-]+?-shop", "-project", text)  # Claude Code names a folder after the project's path.
    (SAMPLES / "clients").mkdir(exist_ok=True)
    (SAMPLES / "clients" / f"{name}.json").write_text(text + "\n")


def _variables(file):
    pairs = [line.split("=", 1) for line in sorted(file.read_text().split("\0")) if line.startswith(_CLIENTS_VARIABLES)]
    return {name: value for name, value in pairs if not _NOT_THE_CLIENTS_OWN.search(name)}
