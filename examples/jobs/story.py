"""A bug goes from the laptop to a project on the mini, and comes back fixed. Then the ways in which a job goes wrong.

Both hosts are scratch homes on this machine, and the agent is a script. It needs pytest.
"""

import json
import os
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

HERE = Path(__file__).resolve().parent
TEST = "pytest tests/test_providers.py -x"
heard = []


class Receiver(BaseHTTPRequestHandler):
    """The webhook's receiver and the task monitor in one."""

    def do_POST(self):
        heard.append((self.path, json.loads(self.rfile.read(int(self.headers["Content-Length"])))))
        self.send_response(204)
        self.end_headers()

    def log_message(self, *_):
        pass


class Host:
    def __init__(self, name, folder, **environment):
        self.name, self.folder = name, folder
        self.environment = {key: value for key, value in os.environ.items() if not key.startswith("AB_")} | {
            "NATSBUS_HOME": str(folder / name),
            "AB_AGENT": "memory/notes",
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            **environment,
        }
        self.environment.pop("NATSBUS_URL", None)

    def __call__(self, *words):
        print(f"{self.name}$ natsbus {shlex.join(words)}", flush=True)
        command = [sys.executable, "-m", "natsbus", *words]
        command.insert(command.index("--") if "--" in command else len(command), "--json")
        done = subprocess.run(command, env=self.environment, cwd=self.folder, stdout=subprocess.PIPE, check=True)
        return json.loads(done.stdout)

    def send(self, text, *options):
        return self("send", "--to", "scillm", "--type", "bug", *options, text)["id"]

    def wake(self):
        row = self("watch", "--wait", "2m")
        print("  woken:", row["summary"].replace("\n\n", " ").splitlines()[0], flush=True)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return str(probe.getsockname()[1])


def until(condition):
    give_up = time.monotonic() + 60
    while not condition():
        if time.monotonic() > give_up:
            sys.exit("The story got stuck.")
        time.sleep(0.05)


def set_up(stack):
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    receiver = stack.enter_context(HTTPServer(("127.0.0.1", 0), Receiver))
    threading.Thread(target=receiver.serve_forever, daemon=True).start()
    url, link = f"http://127.0.0.1:{receiver.server_port}", f"127.0.0.1:{free_port()}"
    laptop, mini = Host("laptop", folder), Host("mini", folder, TASK_MONITOR_API_URL=url)
    shutil.copytree(HERE / "scillm", folder / "scillm")
    mini("register", "scillm", "scillm")
    for host in (laptop, mini):
        stack.callback(host, "down")
        host("up", "--host", host.name, "--port", free_port(), "--http-port", free_port())
    laptop("link", "add", "mini", "--dial", link, "--out", "invite")
    mini("link", "join", "invite", "--listen", link)
    mini("dispatch", "allow", "scillm", "--from", "memory@laptop", "--test", "pytest")
    for model, manner in (("opus", "learner"), ("stubborn", "stubborn"), ("slow", "slow")):
        mini("dispatch", "model", model, "--", sys.executable, str(HERE / "agent.py"), manner)
    laptop("webhook", "add", f"{url}/hook")
    return laptop, mini, mini("dispatch", "start")["pid"]


def fixed_at_the_second_attempt(laptop):
    job = laptop.send("provider start-up fails: a race starts one twice", "--test", TEST)
    laptop.wake()

    def webhook():
        events = [body for path, body in heard if path == "/hook" and body["data"]["id"] == job]
        return [body["data"].get("status", body["event"]) for body in events]

    def monitor():
        return [
            f"{body['completed']}/4" if "completed" in body else "registered" for path, body in heard if path != "/hook"
        ]

    until(lambda: "message_acked" in webhook() and "4/4" in monitor())
    print("  webhook:", *webhook())
    print("  monitor:", *monitor())


def dispatcher_killed(laptop, mini, pid):
    (started := mini.folder / "scillm" / "agent.pid").unlink(missing_ok=True)
    laptop.send("it starts twice again", "--model", "slow", "--test", TEST)
    until(started.exists)
    print(f"mini$ kill -9 {pid}")
    os.kill(pid, signal.SIGKILL)
    laptop.wake()


def main():
    with ExitStack() as stack:
        laptop, mini, pid = set_up(stack)

        print("\n# The first fix fails its test, and the second passes")
        fixed_at_the_second_attempt(laptop)

        print("\n# A timeout")
        laptop.send("start-up is slow", "--model", "slow", "--timeout", "0.01")
        laptop.wake()

        print("\n# Three failed attempts")
        laptop.send("the remote provider is missing", "--model", "stubborn", "--test", TEST)
        laptop.wake()

        print("\n# The dispatcher is killed in mid-job, and the node starts another")
        dispatcher_killed(laptop, mini, pid)

        print("\n# A test command and a sender that the mini's owner has not allowed")
        laptop.send("please tidy up", "--test", "make clean")
        laptop.wake()
        laptop.environment["AB_AGENT"] = "stranger/notes"
        laptop.send("please tidy up")
        laptop.wake()

        print("\n# Seen from the laptop")
        print("  tasks:", *(job["step"] for job in laptop("tasks", "--jobs")["tasks"]))


main()
