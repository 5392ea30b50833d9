"""No name that a release gave to its users may go. New names are welcome.

Each `tests/released/names-*.txt` lists one release's names, one to a line, beginning with the face that has it.
"""

import inspect
import re
from pathlib import Path
from typing import get_args

import httpx2
import pytest
import typer
from pydantic import BaseModel

import natsbus
from natsbus.bus.channels import membership
from natsbus.bus.host import Host
from natsbus.cli.host.node_parts import http_app
from natsbus.cli.main import build
from natsbus.clients.hooks.call import USAGE
from natsbus.mcp import bus_tools, channel_tools, chat_tools, legacy_tools
from natsbus.mcp.http import ChatApp
from natsbus.model.channel import parse_channel
from tests.rig import PATIENCE

LISTS = sorted((Path(__file__).parent / "released").glob("names-*.txt"))
TOOL_SETS = {"bus": [bus_tools, channel_tools], "chat": [chat_tools], "legacy": [legacy_tools]}


def released(face):
    lines = [line for path in LISTS for line in path.read_text().splitlines()]
    names = [line.removeprefix(f"{face}: ") for line in lines if line.startswith(f"{face}: ")]
    assert names, f"no released names for {face}"
    return names


def command_names(command=None, typed="natsbus"):
    """A command, its flags and its numbered arguments, and then the same for each command below it."""
    command = command or typer.main.get_command(build())
    yield typed
    arguments = [parameter for parameter in command.params if parameter.param_type_name == "argument"]
    for position, argument in enumerate(arguments, 1):
        yield f"{typed} <{position}:{argument.name.strip('_')}>"
    for option in command.params:
        if option not in arguments:
            yield from (f"{typed} {flag}" for flag in option.opts + option.secondary_opts)
    for name, below in getattr(command, "commands", {}).items():
        yield from command_names(below, f"{typed} {name}")


def hook_names():
    """The events and flags in the hooks' help. Hooks go around typer, so it does not know them."""
    tables = USAGE.partition("Events:")[2]
    return re.findall(r"^  (\S+)", tables, re.MULTILINE)


def tool_names():
    for tool_set, modules in TOOL_SETS.items():
        for module in modules:
            for tool in module.tools(None):  # only a call needs a session
                yield f"{tool_set} {tool.name}"
                yield from (f"{tool_set} {tool.name} {argument}" for argument in tool.parameters["properties"])


def library_names():
    yield from call_names("mcp.http.ChatApp", ChatApp)
    for name in natsbus.__all__:
        yield name
        yield from model_names(getattr(natsbus, name))
    for name, member in inspect.getmembers(natsbus.Bus):
        if name.startswith("_"):
            continue
        yield f"Bus.{name}"
        if callable(member):
            yield from call_names(f"Bus.{name}", member)


def call_names(name, function):
    """Each parameter by its keyword, and also by its position if it has one."""
    yield name
    parameters = [one for one in inspect.signature(function).parameters.values() if one.name != "self"]
    for position, parameter in enumerate(parameters, 1):
        yield f"{name}({parameter.name})"
        if parameter.kind != parameter.KEYWORD_ONLY:
            yield f"{name}({position}:{parameter.name})"


def model_names(annotation, path=""):
    """The attributes and JSON keys of a result, and of the results inside it. Other types have none."""
    for inner in get_args(annotation):
        yield from model_names(inner, path)
    if not (inspect.isclass(annotation) and issubclass(annotation, BaseModel)):
        return
    if path and annotation.__name__ in natsbus.__all__:
        return  # it is listed under its own name
    path = path or annotation.__name__
    for attribute, field in annotation.model_fields.items():
        yield f"{path}.{attribute}"
        yield f'{path}["{field.serialization_alias or attribute}"]'
        yield from model_names(field.annotation, f"{path}.{attribute}")


FACES = {"command": command_names, "hook": hook_names, "tool": tool_names, "library": library_names}


@pytest.mark.parametrize("face", FACES)
def test_no_released_name_is_gone(face):
    present = set(FACES[face]())
    assert [name for name in released(face) if name not in present] == []


async def test_no_released_http_route_is_gone(rig):
    """A route that exists answers, or refuses for want of a token. It does not say 404 or 405."""
    async with Host.open(rig.home) as host:
        client = httpx2.AsyncClient(transport=httpx2.ASGITransport(http_app(host)), base_url="http://127.0.0.1")

        async def exists(route):
            response = await client.request(*route.split())
            return response.status_code not in (404, 405)

        assert not await exists("GET /api/never-released")
        assert [route for route in released("http") if not await exists(route)] == []


def key_paths(document, path):
    """The path of every key in a JSON document. All items of a list share one."""
    if isinstance(document, list):
        for item in document:
            yield from key_paths(item, path)
    elif isinstance(document, dict):
        for key, value in document.items():
            yield f"{path}.{key}"
            yield from key_paths(value, f"{path}.{key}")


async def page_keys(rig, alita, kai):
    """Make each of the page's released calls on a bus that has something for it, and give the keys of the answers."""
    await kai.join(["#auth"], topic="Signing in")
    await membership.pin(kai.session.host, parse_channel("#auth"), await kai.send("#auth", "rules", type="chat"))
    await rig.cli("reserve", "src/", "--note", "mine", "--as", kai.address)
    await kai.send("owner/page", "hello", type="info", allow_unknown=True)
    task = await alita.send(kai.address, "work", type="request", details={"step": 1})
    question = await alita.send(kai.address, "why?", type="question")
    notice = await alita.send(kai.address, "news", type="info")
    queries = {
        "changes": {},
        "overview": {},
        "messages": {},
        "posts": {"name": "#auth"},
        "inbox": {"address": kai.address},
        "thread": {"id": task.id},
        "message": {"id": task.id},
        "text": {"id": task.id},
        "search": {"query": "work"},
        "jobs": {},
        "reservations": {},
    }
    actions = {
        "send": {"to": kai.address, "text": "hello"},
        "reply": {"id": question.id, "text": "because"},
        "read": {"id": notice.id},
        "close": {"id": notice.id},
        "cancel": {"id": task.id},
    }
    url = f"http://127.0.0.1:{rig.home.settings.http_port}/api/"
    headers = {"Authorization": f"Bearer {rig.files.http_token()}"}
    async with httpx2.AsyncClient(base_url=url, headers=headers, timeout=PATIENCE, trust_env=False) as api:
        answers = {name: await api.get(name, params=values) for name, values in queries.items()}
        answers |= {name: await api.post(name, json=values) for name, values in actions.items()}
    return {path for name, answer in answers.items() for path in key_paths(answer.raise_for_status().json(), name)}


async def test_no_released_key_of_the_pages_json_is_gone(rig, alita, kai):
    present = await page_keys(rig, alita, kai)
    assert [key for key in released("page") if key not in present] == []
