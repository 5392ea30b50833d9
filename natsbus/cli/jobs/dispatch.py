"""`natsbus dispatch`: the dispatcher, and what it may run."""

import logging
import os
import shlex
import time
from logging.handlers import RotatingFileHandler
from pathlib import Path
from typing import Annotated

import typer

from natsbus.bus.host import Host
from natsbus.cli.common import Json, on_host, until_stopped
from natsbus.cli.jobs.tasks import show
from natsbus.cli.output import print_json, remark, say, table
from natsbus.core import times
from natsbus.core.address import name
from natsbus.core.errors import Unreachable
from natsbus.core.views import TaskRow
from natsbus.home.folder import Home
from natsbus.home.surroundings import own_home
from natsbus.runners import answers
from natsbus.runners.jobs import config, control, edits, limits, overview
from natsbus.runners.jobs.config import Allowance
from natsbus.runners.jobs.files import DispatchFiles
from natsbus.runners.jobs.job import STEPS

commands = typer.Typer(help="Hand bugs and requests to headless agents.", no_args_is_help=True)

Remove = Annotated[bool, typer.Option("--remove", help="Take it away instead.")]


@commands.command()
def start(
    foreground: Annotated[bool, typer.Option("--foreground", help="Stay in this terminal.")] = False,
    as_json: Json = False,
) -> None:
    """Start the dispatcher, and return when it takes jobs. Safe to repeat."""
    home = own_home()
    if foreground:
        from natsbus.runners.jobs.foreground import dispatch

        _start_logging(home)
        until_stopped(dispatch(home, on_ready=lambda: _report(home, True, as_json)))
    else:
        config.load(home)  # a faulty file is reported here, and not in the dispatcher's log
        on_host(lambda host: host.ready())  # fails at once if the bus is down
        started = control.start(home)
        _report(home, started, as_json)


def _start_logging(home: Home) -> None:
    files = DispatchFiles(home)
    files.create()
    handlers: list[logging.Handler] = [RotatingFileHandler(files.log, maxBytes=1_000_000, backupCount=1)]
    if os.isatty(2):
        handlers.append(logging.StreamHandler())
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s", handlers=handlers)


def _report(home: Home, started: bool, as_json: bool) -> None:
    pid = DispatchFiles(home).dispatcher.pid()
    if as_json:
        print_json({"started": started, "pid": pid})
        return
    state = "running" if started else "already running"
    say(f"the dispatcher is {state}: pid {pid}")
    if not config.load(home).allow:
        remark("No project allows jobs yet: natsbus dispatch allow PROJECT --from AGENT --test PREFIX")


@commands.command()
def stop(as_json: Json = False) -> None:
    """Stop the dispatcher and its agents. Their jobs resume at the next start."""
    stopped = control.stop(own_home())
    if as_json:
        print_json({"stopped": stopped})
    else:
        say("the dispatcher is stopped" if stopped else "the dispatcher was not running")


async def _open_jobs(host: Host) -> list[TaskRow]:
    rows = await overview.every_task(host, only_jobs=True, since=host.clock.now())
    return [row for row in rows if row.host == host.site.host and row.step in STEPS and not row.ended]


@commands.command()
def status(as_json: Json = False) -> None:
    """Show whether the dispatcher runs, what it may run, and this host's open jobs."""
    home = own_home()
    settings = config.load(home)
    pid = DispatchFiles(home).dispatcher.pid()
    try:
        open_jobs = on_host(_open_jobs)
    except Unreachable as error:
        state = "waits for it" if pid else "is not running"
        raise Unreachable(f"{error} The dispatcher {state}.") from None

    if as_json:
        print_json(
            {
                "running": pid is not None,
                "pid": pid,
                "max_jobs": settings.max_jobs,
                "allow": {project: edits.as_table(allowance) for project, allowance in settings.allow.items()},
                "models": settings.commands(),
                "jobs": [job.model_dump() for job in open_jobs],
            }
        )
        return
    if pid:
        say(f"running: pid {pid}, up to {settings.max_jobs} at once")
    else:
        say("not running: natsbus dispatch start")
    for project, allowance in settings.allow.items():
        say(edits.described(project, allowance))
    show(open_jobs, "No open jobs.")


@commands.command()
def log(job_id: Annotated[str, typer.Argument(metavar="ID", help="A job's id.")], as_json: Json = False) -> None:
    """Print what a job's agent and its test wrote, on whichever host it ran."""

    async def find(host: Host) -> tuple[TaskRow, str]:
        job = await overview.find(host, job_id)
        return job, await answers.job_log(host, job.host, job.id)

    job, text = on_host(find)
    if as_json:
        print_json({**job.model_dump(), "log": text})
    else:
        say(text.rstrip("\n") or f"{job.status}: {job.note or 'nothing has run yet'}")


@commands.command()
def allow(
    project: Annotated[str, typer.Argument(help="A project that is registered on this host.")],
    senders: Annotated[
        list[str] | None,
        typer.Option("--from", metavar="AGENT", help="Who may start jobs; agent@host for another host. Repeats."),
    ] = None,
    tests: Annotated[
        list[str] | None, typer.Option("--test", metavar="PREFIX", help="The first words of a test command. Repeats.")
    ] = None,
    folder: Annotated[Path | None, typer.Option(help="Where its jobs run, if the project has several.")] = None,
    worktree: Annotated[
        bool | None,
        typer.Option("--worktree/--no-worktree", help="Give each job a git worktree and a branch of its own."),
    ] = None,
    remove: Remove = False,
    as_json: Json = False,
) -> None:
    """Let senders start jobs in a project. They can then run code as you, so name only those you trust."""
    home = own_home()
    project = name(project, "project")
    named = [config.sender_name(one) for typed in senders or () for one in typed.split(",")]
    prefixes = [config.command_prefix(typed) for typed in tests or ()]
    if remove:
        allowance = edits.disallow(home, project, named, prefixes, worktree=worktree is not None)
    else:
        allowance = edits.allow(home, project, named, prefixes, folder, worktree)

    if as_json:
        print_json({"project": project, **edits.as_table(allowance or Allowance())})
    elif allowance:
        say(edits.described(project, allowance))
    else:
        say(f"{project} allows no jobs")


@commands.command()
def model(
    model: Annotated[str | None, typer.Argument(metavar="[NAME]", help="Without it, list the models.")] = None,
    command: Annotated[
        list[str] | None, typer.Argument(metavar="[-- COMMAND...]", help="It reads the prompt on standard input.")
    ] = None,
    remove: Remove = False,
    reset: Annotated[bool, typer.Option("--reset", help="Forget its usage limit, so that jobs try it again.")] = False,
    as_json: Json = False,
) -> None:
    """Add a model, or replace a preset, with the command that runs it."""
    home = own_home()
    if model:
        model = config.model_name(model)
    settings = config.load(home)
    if model and remove:
        settings = edits.remove_model(home, model)
    elif model and command:
        settings = edits.set_model(home, model, command, lambda warning: remark(f"warning: {warning}"))

    shown = settings.commands()
    if model and not remove:
        shown = {model: settings.command(model)}
    for one in shown if reset else ():
        limits.put_back(home, one)
    ends = {one: limits.ends_at(home, limit) for one in shown if (limit := limits.last_of(home, one))}
    limited = {one: times.stamp(end) for one, end in ends.items() if end > time.time()}
    if as_json:
        print_json({"models": shown, "limited": limited})
        return
    table(("model", "command"), [(one, shlex.join(words)) for one, words in shown.items()])
    for one, until in limited.items():
        say(f"A limit has taken {one} out until {until}. To try it sooner: natsbus dispatch model {one} --reset")
