"""`natsbus --help`, and the table of commands behind it."""

import os
import pty
import re
import subprocess
import sys
from contextlib import suppress

from natsbus.cli.main import COMMANDS
from tests.rig import NATSBUS


async def test_piped_help_lists_each_command_under_its_heading_with_the_everyday_ones_first(cold):
    text = (await cold.cli("--help")).stdout
    listed = []
    for section in text.split("\n\n"):
        heading, *rows = section.splitlines()
        if heading.removesuffix(":") in COMMANDS:
            listed.append((heading.removesuffix(":"), [row.split()[0] for row in rows]))
    assert listed == [(heading, list(names)) for heading, names in COMMANDS.items()]
    assert listed[0][0] == "Every day" and len(listed[0][1]) <= 15
    assert {"check", "triage"} <= set(listed[-1][1])
    assert "Commands:" not in text


def test_help_at_a_terminal_has_the_same_headings_in_the_same_order():
    ours, theirs = pty.openpty()
    variables = os.environ | {"COLUMNS": "120", "TERM": "dumb", "PYTHONUTF8": "1"}
    with subprocess.Popen([*NATSBUS, "--help"], stdout=theirs, env=variables):
        os.close(theirs)
        screen = b""
        with suppress(OSError):  # Linux reports the end of a terminal's output as an error
            while chunk := os.read(ours, 10_000):
                screen += chunk
    os.close(ours)
    plain = re.sub(r"\x1b\[[\d;]*m", "", screen.decode())
    assert re.findall(r"╭─ (.+?) ─", plain) == ["Options", *COMMANDS]


async def test_a_command_loads_no_other_commands_module(cold):
    script = "import sys; from natsbus.cli.main import build; build('up'); print(*sys.modules)"
    loaded = (await cold.cli("-c", script, program=[sys.executable])).stdout.split()
    assert "natsbus.cli.host.node" in loaded
    assert not [name for name in loaded if name.startswith(("natsbus.cli.mail", "natsbus.cli.jobs"))]
