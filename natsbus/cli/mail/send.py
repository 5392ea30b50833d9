"""`natsbus send`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from natsbus.cli import render
from natsbus.cli.common import As, Base, Choices, Json, NoTest, Onto, Review, Test, Text, sending, text_of
from natsbus.cli.mail.waits import wait_and_exit
from natsbus.core.errors import Misused
from natsbus.core.terms import JOB_TYPES, KINDS, PRIORITIES, TYPES
from natsbus.core.times import duration
from natsbus.home.attachments import attach


async def send(
    text: Text,
    to: Annotated[
        list[str] | None,
        typer.Option(
            metavar="ADDRESS",
            help="agent/session, agent for its shared box, agent/* for all its live sessions, or owner. Repeats. "
            "Without it, file paths in the text choose the project.",
        ),
    ] = None,
    type_: Annotated[
        str, typer.Option("--type", help=f"{', '.join(TYPES.words)}.", autocompletion=lambda: TYPES.words)
    ] = "info",
    kind: Annotated[
        str | None,
        typer.Option(help="delegation or notice. A bug or request is a delegation unless you say."),
    ] = None,
    choices: Choices = None,
    intent: Annotated[str | None, typer.Option(help="A short label for the purpose.")] = None,
    priority: Annotated[
        str | None,
        typer.Option(help=f"{', '.join(PRIORITIES.words)}.", autocompletion=lambda: PRIORITIES.words),
    ] = None,
    key: Annotated[str | None, typer.Option(help="Sends with the same key are stored once.")] = None,
    task_id: Annotated[str | None, typer.Option(help="The wait that this starts, or reports to.")] = None,
    by: Annotated[str | None, typer.Option(metavar="DEADLINE", help="2h, or a date.")] = None,
    after: Annotated[
        list[str] | None, typer.Option(metavar="TASK", help="Hold this task until that one is done. Repeats.")
    ] = None,
    gather: Annotated[bool, typer.Option("--gather", help="Good results wake you once, with the last.")] = False,
    wait: Annotated[
        str | None, typer.Option(metavar="DURATION", help="Delegate, then wait this long as `natsbus wait` does.")
    ] = None,
    thread: Annotated[str | None, typer.Option(help="Add it to this thread.")] = None,
    pin: Annotated[bool, typer.Option("--pin", help="Make the post its channel's pin.")] = False,
    context_file: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="Attach a text file's content. Repeats.")
    ] = None,
    model: Annotated[
        str | None, typer.Option(metavar="A,B", help="The job's models in order of preference, instead of triage's.")
    ] = None,
    timeout: Annotated[
        float | None, typer.Option(metavar="MINUTES", help="The job's time in all; 30 by default.")
    ] = None,
    test: Test = None,
    no_test: NoTest = False,
    review: Review = None,
    onto: Onto = None,
    base: Base = None,
    no_dispatch: Annotated[bool, typer.Option("--no-dispatch", help="Never run it as a job.")] = False,
    no_triage: Annotated[bool, typer.Option("--no-triage", help="Do not rate a bug or request.")] = False,
    allow_unknown: Annotated[
        bool, typer.Option("--allow-unknown", help="Send although the agent or host is unknown.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check everything and store nothing.")] = False,
    as_: As = None,
    as_json: Json = False,
) -> None:
    """Send a message. A bug or request to a project that allows it becomes a job."""
    summary = await text_of(text)
    files = [attach(path, str(path)) for path in context_file or ()]
    wait_sec = None if wait is None else duration(wait)
    if wait is not None and kind is not None and KINDS.parse(kind) != "delegation":
        raise Misused("--wait waits for a task, and a notice is none. Leave out --kind.")
    options = {"model": model, "timeout_min": timeout}
    job: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    if job or TYPES.get(type_) in JOB_TYPES:
        job |= {"dispatch": not no_dispatch, "triage": not no_triage}

    async with sending(as_, key) as bus:
        sent = await bus.send(
            to[0] if to and len(to) == 1 else to or None,
            summary,
            type=type_,
            kind="delegation" if wait is not None else kind,
            intent=intent,
            priority=priority,
            key=key,
            task_id=task_id,
            response_by=by,
            thread_id=thread,
            files=files,
            job=job,
            allow_unknown=allow_unknown,
            dry_run=dry_run,
            wait_sec=0,
            after=after or (),
            gather=gather,
            pin=pin,
            choices=choices or (),
            triage=bool(job),
            test=test,
            no_test=no_test,
            review=review,
            onto=onto,
            base=base,
        )

    if wait_sec is None or dry_run:
        render.sent(sent, as_json)
    else:
        tasks = [str(one.task_id) for one in sent.sent or [sent]]
        await wait_and_exit(as_, tasks, any_one=False, timeout=wait_sec, as_json=as_json, sent=sent)
