"""One client in a tmux window, with the test in the places of its user and its model."""

import asyncio
import os
import re
import signal
from contextlib import suppress
from itertools import count

import psutil

from natsbus.clients.waking.tty import tty_of
from real_clients.dialects import Step
from tests.rig import PATIENCE, until

_tasks = count(1)


def id_in(heard, summary):
    """The id in the heading under which a hook gave a message."""
    found = re.search(rf"- (\w+) .*\n\| {re.escape(summary)}", heard)
    assert found, heard
    return found[1]


class Terminal:
    def __init__(self, desk, make):
        self.make = make
        self.requests = asyncio.Queue()
        self.request = None
        """The model's latest call."""
        self.last_line = ""
        self.has_quit = False
        self._desk = desk
        self._pane = None

    # The user's side.

    async def start(self, model_url, *arguments):
        """Start the client and accept its first-run dialogs."""
        variables = [f"{name}={value}" for name, value in self.make.variables(model_url).items()]
        window = ["new-session", "-d", "-P", "-F", "#{pane_id}", "-x", "200", "-y", "60", "-c", self._desk.folder]
        self._pane = await self._desk.tmux(*window, "env", *variables, *self.make.command(), *arguments)
        await until(self._past_dialogs)

    def follow(self, spawned):
        """Be the terminal of a worker, in the window that `natsbus spawn` has named."""
        self._pane = spawned["attach"].split()[-1]

    async def accept_dialogs(self):
        """Answer a worker's first-run dialogs, until it calls its model."""

        async def has_begun():
            await self._answer_dialog()
            return not self.requests.empty()

        await until(has_begun)

    async def _answer_dialog(self):
        screen = await self.screen()
        for text, keys in self.make.dialogs:
            if text in screen:
                await asyncio.sleep(1)  # A dialog ignores the keys that come as it opens.
                await self.press(*keys)
                return True
        return False

    async def _past_dialogs(self):
        if not self.requests.empty():  # Mail that was waiting has woken it.
            return True
        if await self._answer_dialog() or self.make.ready not in await self.screen():
            return False
        await asyncio.sleep(2)  # A dialog may open over the prompt.
        screen = await self.screen()
        return self.make.ready in screen and not any(text in screen for text, _ in self.make.dialogs)

    async def screen(self):
        return await self._desk.tmux("capture-pane", "-p", "-t", self._pane)

    async def shows(self, text):
        async def is_shown():
            return text in await self.screen()

        await until(is_shown)

    async def press(self, *keys):
        for key in keys:
            await self._desk.tmux("send-keys", "-t", self._pane, key)
            await asyncio.sleep(0.3)

    async def type(self, line):
        self.last_line = line
        await self._desk.tmux("send-keys", "-t", self._pane, "-l", line)
        await self.shows(line)
        await asyncio.sleep(0.5)  # A client takes an Enter that comes sooner for a pasted newline.
        await self.press("Enter")

    async def prompt(self, line):
        await self.type(line)
        return await self.hears()

    async def quit(self):
        async def has_ended():
            return await self._ask_tmux("pane_dead") == "1"

        await self.type(self.make.quit)
        await until(has_ended)
        self.has_quit = True

    async def kill(self):
        """Send SIGKILL to the terminal's process and to those that it has relaunched itself as."""
        first = psutil.Process(int(await self._ask_tmux("pane_pid")))
        for process in [first, *first.children(recursive=True)]:
            with suppress(psutil.Error):
                if tty_of(process.pid, os.environ) and process.name() != "natsbus":
                    os.kill(process.pid, signal.SIGKILL)

    async def _ask_tmux(self, fact):
        return await self._desk.tmux("display-message", "-p", "-t", self._pane, f"#{{{fact}}}")

    # The model's side.

    async def hears(self):
        """Wait for the client to call its model, and give the text that is new in that call."""
        self.request = await asyncio.wait_for(self.requests.get(), PATIENCE)
        return self.request.news

    def answers(self, step):
        self.request.step.set_result(step)

    async def calls(self, tool, **arguments):
        """Call one of natsbus's tools, and give what the model hears next."""
        self.answers(self.make.call(tool, arguments))
        return await self.hears()

    async def runs(self, command):
        self.answers(self.make.shell(command))
        return await self.hears()

    async def takes(self, step):
        """Take a step for which the client may ask its user, who agrees. Gives what the model hears next."""

        async def goes_on():
            if self.requests.empty() and self.make.asking in await self.screen():
                await asyncio.sleep(1)
                await self.press("Enter")
            return not self.requests.empty()

        self.answers(step)
        await until(goes_on)
        return await self.hears()

    def ends_turn(self):
        self.answers(Step("That is all."))

    async def stays_idle(self, seconds=5):
        await asyncio.sleep(seconds)
        assert self.requests.empty(), self.requests.get_nowait().news

    async def delegates(self, executor, to, sender=""):
        """Play a whole delegation, in which each of the two clients is woken once and makes one call."""
        summary = f"Task {next(_tasks)} of the day"
        await self.prompt(f"Hand out {summary.lower()}")
        await self.calls("bus_send", to=to, kind="delegation", summary=summary)
        self.ends_turn()
        heard = await executor.hears()
        assert f"from {sender} " in heard or not sender
        await self.stays_idle(1)
        await executor.calls("bus_reply", message_id=id_in(heard, summary), summary="It is done")
        executor.ends_turn()
        heard = await self.hears()
        assert f"result from {to} " in heard and "| It is done" in heard
        self.ends_turn()
        await self.stays_idle(2)
        await executor.stays_idle(0)
