"""`natsbus spawn`, `dismiss` and `workers`."""

from typing import Annotated

import typer

from natsbus.cli.common import As, Base, Json, NoTest, Onto, Review, Test, Text, acting, looking, stoppable, text_of
from natsbus.cli.output import print_json, remark, say, table
from natsbus.core.text import counted, listed
from natsbus.core.views import Dismissed, Spawned, WorkerView

_NAMED = 10


async def spawn(
    client: Annotated[str, typer.Argument(metavar="CLIENT", help="claude, codex, gemini, opencode or cursor.")],
    text: Text,
    name: Annotated[
        str | None, typer.Option(metavar="SLUG", help="Its session's name; codex-1 and so on by default.")
    ] = None,
    worktree: Annotated[
        str | None,
        typer.Option(metavar="[BRANCH]", help="Give it a git worktree on a new branch; natsbus/SLUG by default."),
    ] = None,
    by: Annotated[str | None, typer.Option(metavar="DEADLINE", help="2h, or a date.")] = None,
    test: Test = None,
    no_test: NoTest = False,
    review: Review = None,
    onto: Onto = None,
    base: Base = None,
    host: Annotated[str | None, typer.Option(metavar="NAME", help="Start it on that host, if it allows you.")] = None,
    after: Annotated[
        list[str] | None, typer.Option(metavar="TASK", help="Start it when that task is done. Repeats.")
    ] = None,
    model: Annotated[str | None, typer.Option(metavar="NAME", help="The model, as its client names it.")] = None,
    as_: As = None,
    as_json: Json = False,
) -> None:
    """Start a client in a new tmux window, and delegate a task to it."""
    task = await text_of(text)
    branch_or_flag = worktree or worktree is not None

    async def start() -> None:
        async with acting(as_) as bus:
            spawned = await bus.spawn(
                client,
                task,
                name=name,
                worktree=branch_or_flag,
                response_by=by,
                test=test,
                no_test=no_test,
                review=review,
                onto=onto,
                base=base,
                host=host,
                after=after or (),
                model=model,
            )
        if as_json:
            print_json(spawned)
        else:
            _show_spawned(spawned, is_elsewhere=host is not None)

    await stoppable(start())


def _show_spawned(spawned: Spawned, *, is_elsewhere: bool) -> None:
    say(f"spawned {spawned.address}, task {spawned.task_id}")
    if spawned.worktree:
        say(f"worktree: {spawned.worktree}, on the branch {spawned.branch}")
    if spawned.waiting:
        say("It has not started yet. `natsbus workers` shows its window when it has.")
    else:
        say(f"attach, on {spawned.host}: {spawned.attach}" if is_elsewhere else f"attach: {spawned.attach}")
    for warning in spawned.warnings:
        remark(f"warning: {warning}")
    remark(f"`natsbus wait {spawned.task_id}` waits for its result, and `natsbus dismiss {spawned.address}` ends it.")


async def dismiss(
    address: Annotated[str, typer.Argument(metavar="ADDRESS", help="A worker of any host.")],
    leave_worktree: Annotated[
        bool, typer.Option("--leave-worktree", help="Leave its worktree as it is, and forget the worker all the same.")
    ] = False,
    as_: As = None,
    as_json: Json = False,
) -> None:
    """End a spawned client, and remove its worktree unless something would be lost."""
    async with acting(as_) as bus:
        dismissed = await bus.dismiss(address, leave_worktree=leave_worktree)
    if as_json:
        print_json(dismissed)
    else:
        _show_dismissed(dismissed)
        if dismissed.kept_because and not leave_worktree:
            remark("Deal with that, and dismiss it again from its project's folder. Or pass --leave-worktree.")


def _show_dismissed(dismissed: Dismissed) -> None:
    say(f"dismissed {dismissed.address}")
    if dismissed.kept_because:
        say(f"kept the worktree {dismissed.worktree}: {dismissed.kept_because}")
    elif dismissed.worktree:
        say(f"removed the worktree {dismissed.worktree}")
    if dismissed.deleted:
        say(f"deleted with it: {listed(dismissed.deleted, _NAMED)}")
    if dismissed.branch:
        say(f"kept the branch {dismissed.branch}, with {counted(dismissed.commits or 0, 'new commit')}")
    if dismissed.cancelled:
        remark(f"These tasks of yours were open, and are cancelled: {', '.join(dismissed.cancelled)}.")
    if dismissed.declined:
        remark(f"Their delegators are told that these tasks are declined: {', '.join(dismissed.declined)}.")


def _state(worker: WorkerView) -> str:
    if worker.waiting:
        return "waiting"
    return "running" if worker.running else "ended"


async def workers(as_json: Json = False) -> None:
    """List the clients that were spawned on any host and are not dismissed."""
    async with looking(None) as bus:
        found = await bus.workers()
    if as_json:
        print_json({"workers": [worker.model_dump(mode="json", exclude_none=True) for worker in found]})
        return
    rows = [(one.address, one.client, _state(one), one.task_id, one.branch, one.attach) for one in found]
    table(("worker", "client", "state", "task", "branch", "attach"), rows, "No workers.")
