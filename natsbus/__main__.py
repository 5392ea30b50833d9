"""Where every start of `natsbus` begins. The node runs the call if it can, and otherwise this process does."""

import os
import sys

from natsbus.ipc.call import COMMANDS, Call


def main() -> None:
    call = Call(sys.argv[1:])
    try:
        code = _in_node(call)
        if code is not None:
            os._exit(code)  # All is printed, and the interpreter's teardown would take longer than the call did.
        call.restart_if_upgraded()
        _in_this_process(call)
    except KeyboardInterrupt:
        sys.exit(0 if call.arguments[:1] == ["hook"] else 130)


def _in_node(call: Call) -> int | None:
    has_streams = sys.stdin and sys.stdout and sys.stderr
    if os.environ.get("NATSBUS_DIRECT") or os.environ.get("NATSBUS_DEBUG") or not has_streams:
        return None
    command = call.arguments[0] if call.arguments else ""
    if command in COMMANDS:
        return call.in_node()
    if command == "mcp" and not {"-h", "--help"} & set(call.arguments) and not _serves_chat(call.arguments):
        from natsbus.ipc.relay import Relay

        return Relay(call.arguments).run()
    return None


def _serves_chat(arguments: list[str]) -> bool:
    """The chat tools go without the relay. Only the process at the client's pipe can see whether an answer was read."""
    _, _, after_the_option = " ".join(arguments).partition("--tools")
    tool_sets, _, _ = after_the_option.partition("--")
    return "chat" in tool_sets.lower()


def _in_this_process(call: Call) -> None:
    import gc

    gc.set_threshold(50_000)  # Imports make many objects and little garbage.
    if call.arguments[:1] == ["hook"]:  # It runs at every prompt, so it goes around typer.
        from natsbus.clients.hooks.main import run_directly

        run_directly(call)

    from natsbus.cli.main import run

    try:
        run(call)
    finally:
        gc.freeze()  # This spares the exit a collection of everything that was imported.


if __name__ == "__main__":
    main()
