"""Every command, flag, tool, argument and library name that the user docs show exists."""

import re
from pathlib import Path
from unittest.mock import Mock

import typer

import natsbus
from natsbus.cli.main import build
from natsbus.clients.hooks.call import USAGE
from natsbus.mcp import bus_tools, channel_tools, chat_tools, legacy_tools
from natsbus.outbound.notify.notifications import Notifications

ROOT = Path(__file__).parents[1]
FOR_DEVELOPERS = ("design.md", "performance.md")
PAGES = [ROOT / "README.md", ROOT / "deploy/README.md", *ROOT.glob("docs/**/*.md")]
DOCS = "\n".join(page.read_text() for page in PAGES if page.name not in FOR_DEVELOPERS)
UNEXPORTED = "Reservations"
"""The docs name it only as a result, which nobody has to import."""
COMMANDS = typer.main.get_command(build())
TOOLS = {
    tool.name: tool.parameters["properties"]
    for module in (bus_tools, channel_tools, chat_tools, legacy_tools)
    for tool in module.tools(Mock())  # Only a call needs a session.
}


def spans(text):
    return re.findall(r"`([^`\n]+)`", text)


def table(*headings):
    """The cells of each row in the tables whose first columns have these headings."""
    head = re.escape(f"| {' | '.join(headings)} |")
    bodies = re.findall(rf"^{head}.*\n.*\n((?:\|.*\n)+)", DOCS, re.MULTILINE)
    assert bodies, f"no table of {headings}"
    return [row.split(" | ") for body in bodies for row in body.splitlines()]


def command_lines():
    """What follows `natsbus` in code, without quoted text, and up to where the shell would end the command."""
    blocks = re.findall(r"^ *```(?:sh|console)\n(.*?)```", DOCS, re.MULTILINE | re.DOTALL)
    code = "\n".join([*blocks, *spans(DOCS)]).replace("\\\n", " ")
    for line in re.findall(r"(?:^ *(?:\$ )?|[(;&] ?|\| )natsbus (?!is )(.*)", code, re.MULTILINE):
        unquoted = re.sub(r"\"[^\"]*\"|'[^']*'", "TEXT", line)
        yield re.split(r" # | \| | -- |[;&)]", unquoted)[0]
    for _, commands in table("Group", "Commands"):
        yield from spans(commands)


def command_exists(line):
    command = COMMANDS
    words = line.split()
    if words[0] == "hook":  # Hooks go around typer, so only their help knows them.
        return all(word in USAGE for word in re.findall(r"^hook ([a-z-]+)", line) + flags(line))
    while words and hasattr(command, "commands") and re.fullmatch(r"[a-z][a-z-]*", words[0]):
        command = command.commands.get(words.pop(0))
        if command is None:
            return False
    known = [flag for option in command.params for flag in option.opts + option.secondary_opts]
    return set(flags(line)) <= {*known, "--help"}


def flags(line):
    return re.findall(r"--[a-z][a-z-]*", line)


def tool_names():
    """Each tool, alone and with each of its arguments. `bus_home` is a key of the roster."""
    for tool in re.findall(r"`(bus_(?!home)[a-z]+)\b", DOCS):
        yield tool, None
    for tool, arguments in re.findall(r"`(bus_[a-z]+)\(([a-z_, ]+)\)`", DOCS):
        yield from ((tool, argument) for argument in arguments.split(", "))
    for tools, arguments, *_ in table("Tool", "Arguments"):
        without_remarks = re.sub(r"\(.*?\)|^As .*", "", arguments)
        yield from ((tool, argument) for tool in spans(tools) for argument in [None, *spans(without_remarks)])


def library_names():
    """The object that has each name, and the name."""
    for methods, results in table("Methods of `Bus`"):
        owner = Notifications if "notifications." in methods else natsbus.Bus
        yield from ((owner, method.rpartition(".")[2]) for method in spans(methods))
        yield from ((natsbus, result) for result in spans(results) if result[0].isupper() and result != UNEXPORTED)
    for errors, _ in table("Error", "When"):
        yield from ((natsbus, error) for error in spans(errors))
    yield from ((natsbus.Bus, method) for method in re.findall(r"await bus\.(\w+)", DOCS))


def test_every_name_that_the_user_docs_show_exists():
    missing = [f"natsbus {line}" for line in command_lines() if not command_exists(line)]
    missing += [(tool, name) for tool, name in tool_names() if tool not in TOOLS or name not in (None, *TOOLS[tool])]
    missing += [name for owner, name in library_names() if not hasattr(owner, name)]
    assert missing == []
    assert not command_exists("send --never-shown") and len(list(command_lines())) > 100
