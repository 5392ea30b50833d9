"""Usage: python -m benchmarks.trial start|count|stop FOLDER

start  Makes a scratch bus in a new FOLDER, a repository FOLDER/shop, and the commands FOLDER/lead, api and qa.
count  Prints the tool calls so far, and how many that is for each task.
stop   Ends the sessions and the bus. They also end by themselves after an hour.

Each of the three commands acts as one session's client:

guide           Prints the skill, the tools and the greeting, and begins the first turn.
call TOOL JSON  Calls a tool. With - for JSON, the arguments are read from standard input.
end             Ends the turn, waits for mail, and prints what the hooks give the model.
"""

import json
import os
import shlex
import socket
import subprocess
import sys
from collections import Counter
from pathlib import Path

ROLES = {"lead": "alita/lead", "api": "kai/api", "qa": "kai/qa"}
_ROOT = Path(__file__).parents[2]
_PROGRAM = ["env", f"PYTHONPATH={_ROOT}", sys.executable, "-P", "-m", "benchmarks.trial"]


def start(folder):
    if folder.exists():
        sys.exit(f"{folder} exists. Name a new folder.")
    (folder / "user").mkdir(parents=True)
    for role in ROLES:
        command = shlex.join([*_PROGRAM, "act", str(folder), role])
        (folder / role).write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        (folder / role).chmod(0o755)
    variables = {name: os.environ[name] for name in ("PATH", "LANG", "NATSBUS_SERVER") if name in os.environ}
    with (folder / "log").open("w") as log:
        stage = subprocess.Popen(
            [*_PROGRAM, "serve", folder],
            env=variables | {"HOME": str(folder / "user")},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=log,
            start_new_session=True,
        )
    if not stage.stdout.readline():
        sys.exit(f"The trial did not start. See {folder / 'log'}.")
    print(f"Process {stage.pid} serves", ", ".join(f"{folder / role} as {to}" for role, to in ROLES.items()))


def ask(folder, *words):
    with socket.socket(socket.AF_UNIX) as connection:
        try:
            connection.connect(str(folder / "socket"))
        except OSError:
            sys.exit("The trial is over.")
        connection.sendall(json.dumps(words).encode() + b"\n")
        print(connection.makefile(encoding="utf-8").read())


def count(folder):
    calls = [json.loads(line) for line in (folder / "calls.jsonl").read_text().splitlines()]
    receipts = [json.loads(call["result"]) for call in calls if call["tool"] == "bus_send" and not call["failed"]]
    tasks = {one["task_id"] for receipt in receipts for one in receipt.get("sent", [receipt]) if "task_id" in one}
    reworks = sum(call["arguments"].get("status") == "rework" and not call["failed"] for call in calls)
    for (role, tool), number in sorted(Counter((call["role"], call["tool"]) for call in calls).items()):
        print(f"{role:5} {tool:12} {number}")
    for call in calls:
        if call["failed"]:
            print(f"refused: {call['role']} {call['tool']} {json.dumps(call['arguments'])[:200]}: {call['result']}")
    print(f"{len(calls)} calls for {len(tasks)} tasks and {reworks} reworks")
    if tasks:
        print(f"{len(calls) / len(tasks):.1f} calls a task")


def main():
    match sys.argv[1:]:
        case ["start", folder]:
            start(Path(folder).resolve())
        case ["count", folder]:
            count(Path(folder))
        case ["stop", folder]:
            ask(Path(folder), "", "stop")
        case ["act", folder, role, "call", tool, arguments]:
            ask(Path(folder), role, "call", tool, sys.stdin.read() if arguments == "-" else arguments)
        case ["act", folder, role, "guide" | "end" as verb]:
            ask(Path(folder), role, verb)
        case ["serve", folder]:
            from benchmarks.trial.stage import serve  # Only now, since the other commands must start fast.

            serve(Path(folder), ROLES)
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    main()
