"""The command line, as real processes."""

import os
import pty
import subprocess
import sys

import pytest

from tests.rig import DIRECT, NATSBUS, texts


@pytest.mark.both_paths
async def test_a_bug_goes_from_one_project_to_another_and_back(rig):
    scillm, memory = rig.cwd / "litellm", rig.cwd / "memory"
    for name, folder in (("scillm", scillm), ("memory", memory)):
        folder.mkdir()
        await rig.cli("register", name, folder)
    assert (await rig.cli("projects")).stdout == f"memory\t{memory}\nscillm\t{scillm}\n"
    assert (await rig.json("whoami", cwd=scillm))["address"] == "scillm/litellm"

    (memory / "trace.txt").write_bytes(b"\xef\xbb\xbfKeyError\r\n")
    send = ("send", "--to", "scillm", "--type", "Bug", "--context-file", "trace.txt", "--by", "2h", "-")
    assert (await rig.json(*send, "--dry-run", cwd=memory, stdin=b"x"))["dry_run"]
    sent = await rig.json(*send, cwd=memory, stdin=b"it crashes\n")
    assert (await rig.cli("check", "--quiet", cwd=scillm)).stdout == "1\n"
    assert (await rig.cli("check", "--quiet", cwd=memory)).stdout == "0\n"
    assert (await rig.json("check", "--all"))["messages"][0]["id"] == sent["id"]
    message = await rig.json("read", sent["id"][:5], cwd=scillm)
    assert (message["summary"], message["files"]) == ("it crashes", [{"name": "trace.txt", "content": "KeyError\n"}])

    assert "--result" in (await rig.cli("reply", sent["id"], "which version?", cwd=scillm)).stderr
    await rig.cli("update-status", sent["id"], "in_progress", cwd=scillm)
    assert (await rig.json("list", "--project", "scillm", "--status", "in_progress"))["count"] == 1
    assert (await rig.json("waits", cwd=memory))["waits"][0]["waiting_on_you"]
    await rig.cli("ack", sent["id"], "--note", "fixed", cwd=scillm)
    assert (await rig.cli("list", "--status", "done")).stdout.startswith(sent["id"])
    thread = await rig.json("thread", sent["id"])
    assert [entry["type"] for entry in thread["entries"]] == ["bug", "question", "response"]
    assert (await rig.json("close", sent["task_id"], cwd=memory))["wait"] == "closed"


@pytest.mark.both_paths
async def test_exit_codes_tell_the_faults_apart(rig):
    assert "Did you mean kai" in (await rig.cli("send", "--to", "kia", "x", code=1)).stderr
    assert "Cannot attach" in (await rig.cli("send", "--to", "kai", "x", "--context-file", "no", code=1)).stderr
    assert "UTF-8" in (await rig.cli("send", "--to", "kai", "-", stdin=b"\xff", code=1)).stderr
    assert "4 MiB" in (await rig.cli("send", "--to", "kai", "-", stdin=b"x" * (2**22 + 1), code=1)).stderr
    assert "duration" in (await rig.cli("watch", "--wait", "long", code=1)).stderr
    await rig.cli("close", "nonesuch", code=1)
    await rig.cli("reply", "x", "y", "--question", "--result", code=2)
    assert (await rig.json("check", "--all"))["count"] == 0
    await rig.down()
    failed = await rig.cli("send", "--to", "kai", "x", code=3)
    assert "natsbus up" in failed.stderr and "safe to repeat" in failed.stderr


@pytest.mark.both_paths
async def test_text_stays_text_in_a_pipe_and_at_a_terminal(rig, alita, kai):
    text = "[red]a[/red]\tb\n\x1b]0;x\x07$(id)"
    await rig.cli("send", "--as", alita.address, "--to", kai.address, text)
    assert await texts(kai) == [text]
    (row,) = (await rig.cli("inbox", "--as", kai.address)).stdout.splitlines()
    assert row.split("\t")[-1] == r"[red]a[/red] b\n\x1b]0;x\x07$(id)"
    assert "\x1b" not in (await rig.cli("read", row.split("\t")[0])).stdout

    ours, theirs = pty.openpty()
    subprocess.run([*NATSBUS, "inbox", "--as", kai.address], stdout=theirs, env=rig.env(COLUMNS="160"), check=True)
    screen = os.read(ours, 10_000).decode()
    for end in (ours, theirs):
        os.close(end)
    assert "─" in screen and "[red]a[/red]" in screen and "\x07" not in screen


async def test_help_and_completion_know_every_command(cold):
    assert "update-status" in (await cold.cli("--help")).stdout
    asking = {"_NATSBUS_COMPLETE": "complete_bash", "COMP_WORDS": "natsbus send --type b", "COMP_CWORD": "3"}
    assert (await cold.cli(env=asking)).stdout.split() == ["brief", "bug"]


async def test_short_commands_do_not_import_the_heavy_libraries(rig):
    for command, unwanted in [(["inbox"], "fastmcp"), (["watch", "--wait", "0"], "natsbus.core.views")]:
        done = await rig.cli(*command, program=[sys.executable, "-X", "importtime", "-m", "natsbus"], env=DIRECT)
        assert "natsbus.bus.host" in done.stderr
        assert unwanted not in done.stderr


async def test_a_project_that_was_once_registered_stays_known(rig):
    await rig.cli("register", "shop", rig.cwd)
    await rig.cli("unregister", "shop")
    assert (await rig.json("send", "--to", "shop", "x"))["to"] == "shop"
