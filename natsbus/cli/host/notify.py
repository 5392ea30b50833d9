"""`natsbus notify`. A URL is a secret, so no output and no error repeats one."""

import asyncio
import getpass
import sys
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from natsbus.cli.common import Json, callers_home, text_of
from natsbus.cli.output import print_json, remark, say, table
from natsbus.core.views import NotifyTarget
from natsbus.outbound.notify import notes
from natsbus.outbound.notify.notifications import NONE_YET, Notifications
from natsbus.outbound.notify.targets import DESKTOP

_WHICH = "Its number in `natsbus notify list`, its URL, or - to read that from standard input."
# Typer's own complaint about a second argument would quote it.
_QUIET_ABOUT_EXTRAS = {"allow_extra_args": True}


class _QuietAboutUrls(TyperGroup):
    """Typer's own complaint about an unknown subcommand would quote it too."""

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        if ":" in args[0] and not ctx.resilient_parsing:
            ctx.fail("Say what to do with that URL, as in `natsbus notify add URL`.")
        return super().resolve_command(ctx, args)


commands = typer.Typer(
    cls=_QuietAboutUrls, help="Choose where you are told when something needs you.", no_args_is_help=True
)


@commands.command(context_settings=_QUIET_ABOUT_EXTRAS)
def add(
    context: typer.Context,
    url: Annotated[
        str, typer.Argument(metavar="URL", help="An Apprise URL, desktop, or - to read it from standard input.")
    ] = "-",
    no_text: Annotated[bool, typer.Option("--no-text", help="Say who needs you, and nothing that they wrote.")] = False,
    replies: Annotated[bool, typer.Option("--replies", help="With ntfy: choices become buttons that answer.")] = False,
    as_json: Json = False,
) -> None:
    """Add a target, or change the options of one that is there."""
    target = asyncio.run(_notifications().add(_given(context, url), text=not no_text, replies=replies))
    if as_json:
        print_json(target.model_dump())
        return
    say(f"added {target}")
    if target.text and target.url != DESKTOP:
        remark(f"The first {notes.TEXT} characters of a text go to that service. --no-text keeps them here.")
    if replies:
        remark("Whoever can read that topic can answer your agents' questions.")
    if target.caveat:
        remark(target.caveat)
    remark("Try it with `natsbus notify test`.")


@commands.command("list", context_settings=_QUIET_ABOUT_EXTRAS)
def list_(context: typer.Context, as_json: Json = False) -> None:
    """List the targets, without their secrets."""
    if context.args:
        context.fail("`natsbus notify list` takes no argument.")
    found = asyncio.run(_notifications().list())
    if as_json:
        _print_all(found)
        return
    rows = [(one.number, one.url, _options(one), one.fault or one.caveat) for one in found]
    table(("number", "target", "options", "fault"), rows, NONE_YET)


@commands.command(context_settings=_QUIET_ABOUT_EXTRAS)
def remove(
    context: typer.Context, which: Annotated[str, typer.Argument(metavar="NUMBER", help=_WHICH)], as_json: Json = False
) -> None:
    """Remove a target. The buttons that it has shown stop working."""
    target = asyncio.run(_notifications().remove(_given(context, which)))
    if as_json:
        print_json(target.model_dump())
    else:
        say(f"removed {target}")


@commands.command(context_settings=_QUIET_ABOUT_EXTRAS)
def test(
    context: typer.Context,
    which: Annotated[str | None, typer.Argument(metavar="[NUMBER]", help=f"{_WHICH} All by default.")] = None,
    as_json: Json = False,
) -> None:
    """Have the node send a notification now. It exits with 1 if a target does not take it."""
    tried = asyncio.run(_notifications().test(which and _given(context, which)))
    if as_json:
        _print_all(tried)
    else:
        for target in tried:
            say(f"{target}: {_outcome(target)}")
    has_failed = any(target.fault for target in tried)
    if not callers_home().node.held():
        remark("warning: The node sends the real ones, and is not running. Run `natsbus up`, and test again.")
    elif has_failed:
        remark("The node has the variables of its start. To give it yours, run `natsbus down` and `natsbus up`.")
    if has_failed:
        raise typer.Exit(1)


def _outcome(target: NotifyTarget) -> str:
    if target.fault:
        return target.fault
    if target.caveat:
        return f"not confirmed. {target.caveat}"
    return "sent"


def sender() -> None:
    """Deliver the one notification that standard input describes. The node runs this."""
    from natsbus.outbound.notify.sender import run

    raise typer.Exit(run())


def _notifications() -> Notifications:
    return Notifications(callers_home())


def _given(context: typer.Context, argument: str) -> str:
    if context.args:
        raise typer.BadParameter("give one target at a time, and put quotes around a URL.")
    if argument == "-" and sys.stdin.isatty():
        return getpass.getpass("URL (it is not shown): ")
    return asyncio.run(text_of(argument))


def _options(target: NotifyTarget) -> str:
    flags = {"no-text": not target.text, "replies": target.replies}
    return ", ".join(flag for flag, is_set in flags.items() if is_set)


def _print_all(targets: list[NotifyTarget]) -> None:
    print_json({"count": len(targets), "targets": [target.model_dump() for target in targets]})
