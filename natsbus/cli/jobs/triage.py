"""`natsbus triage`: rating and routing reports. All of it works with the bus down."""

import asyncio
from typing import Annotated

import typer

from natsbus.cli.common import Json, text_of
from natsbus.cli.host import webhook
from natsbus.cli.output import print_json, say, table
from natsbus.core.errors import NotFound
from natsbus.core.message import require_text
from natsbus.core.text import quoted
from natsbus.home.folder import Home
from natsbus.home.surroundings import own_home
from natsbus.runners.jobs.triage import decisions

commands = typer.Typer(help="Rate and route reports.", no_args_is_help=True)

Report = Annotated[str, typer.Option("--message", "-m", metavar="TEXT", help="The report, or - for standard input.")]
NoLlm = Annotated[bool, typer.Option("--no-llm", help="Use the rules, even if a model is configured.")]


@commands.command()
def classify(message: Report, no_llm: NoLlm = False, as_json: Json = False) -> None:
    """Show the severity, priority and model that a report would get."""
    home = own_home()
    text = require_text(asyncio.run(text_of(message)))
    decision = asyncio.run(decisions.classify(home, text, ask_model=not no_llm))
    _report(home, decision, text, as_json)


@commands.command()
def route(message: Report, no_llm: NoLlm = False, as_json: Json = False) -> None:
    """Show the project that a report's file paths lead to. No model is ever asked for this."""
    home = own_home()
    text = require_text(asyncio.run(text_of(message)))
    _report(home, asyncio.run(decisions.route(home, text)), text, as_json)


def _report(home: Home, decision: decisions.Decision, text: str, as_json: bool) -> None:
    asyncio.run(decisions.record(home, decision, text))
    if as_json:
        print_json(decision)
    else:
        say(_described(decision))


@commands.command()
def log(
    msg_id: Annotated[
        str | None, typer.Option(metavar="ID", help="Only this message's, by its id or the start.")
    ] = None,
    limit: Annotated[int, typer.Option(min=1, help="Show at most this many.")] = 20,
    as_json: Json = False,
) -> None:
    """Show the latest decisions that were made on this host."""
    start = (msg_id or "").strip().lower()
    matching = [one for one in decisions.recorded(own_home()) if one.get("id", "").startswith(start)]
    found = matching[-limit:]
    if start and not found:
        raise NotFound(f"No decision on {quoted(msg_id)} was made here. The sender's host logs those of `send`.")
    if as_json:
        print_json({"count": len(found), "decisions": found})
    else:
        rows = ((f"{one['ts'][:19]}Z", one.get("id"), _described(one), one.get("text")) for one in found)
        table(("time", "id", "decision", "text"), rows, "No decisions yet.")


def _described(decision: decisions.Decision) -> str:
    parts = []
    if "project" in decision:
        paths = ", ".join(decision["paths"][:3])
        parts.append(f"{decision['project']} (it holds {paths})")
    if "severity" in decision:
        parts.append("{severity}: priority {priority}, model {model} ({by}: {reason})".format(**decision))
    parts += [decision[key] for key in ("refused", "fallback") if decision.get(key)]
    return "; ".join(parts)


# Agent Inbox has the webhooks here.
commands.command("webhook-add", hidden=True)(webhook.add)
commands.command("webhook-remove", hidden=True)(webhook.remove)
commands.command("webhook-list", hidden=True)(webhook.list_)
