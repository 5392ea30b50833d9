"""Choosing where the owner is told: what `natsbus notify` and `Bus.notifications` do."""

import asyncio
import builtins
from typing import Any

from natsbus.core.errors import NotFound, Refused
from natsbus.core.views import NotifyTarget
from natsbus.home.folder import Home
from natsbus.outbound.notify import deliveries, desktop, faults, ntfy, targets, trials
from natsbus.outbound.notify.targets import DESKTOP, Target

NONE_YET = "Nothing notifies you yet. Run `natsbus notify add desktop`, or add a URL."


class Notifications:
    """This host's targets. A URL is a secret, so no result and no error repeats one."""

    def __init__(self, home: Home) -> None:
        self._home = home

    async def add(self, url: str, *, text: bool = True, replies: bool = False) -> NotifyTarget:
        """Add a target, or change the options of one that is there.

        Args:
            url: An Apprise URL, or `desktop`.
            text: False sends nothing that an agent wrote.
            replies: With ntfy, a question's choices become buttons that answer it.

        Returns:
            The target.

        Raises:
            Refused: The URL cannot be used, or cannot take answers, or the host has 20 targets.
        """
        url = _tidy(url)
        description: dict[str, Any] = {"label": DESKTOP}
        if url == DESKTOP:
            desktop.command(self._home.caller, "", "")  # This refuses if there is no program for it.
        else:
            description = await deliveries.describe(self._home, url)
        topic = ntfy.reply_topic(description.get("ntfy")) if replies else None
        return self._view(targets.add(self._home, url, description["label"], text=text, replies=topic))

    async def list(self) -> builtins.list[NotifyTarget]:
        """List the targets.

        Returns:
            Each with its `fault`, if its last try failed.
        """
        return [self._view(target) for target in targets.load(self._home)]

    async def remove(self, which: int | str) -> NotifyTarget:
        """Remove a target. The buttons that it has shown stop working.

        Args:
            which: Its number or its URL.

        Returns:
            The target.

        Raises:
            NotFound: There is no such target.
        """
        return self._view(targets.remove(self._home, _tidy(which)))

    async def test(self, which: int | str | None = None) -> builtins.list[NotifyTarget]:
        """Have the node send a notification now. While no node runs, this process sends it.

        Args:
            which: A target's number or URL. By default all get one.

        Returns:
            The targets. Those that have failed have a `fault`, and those that cannot say so have a `caveat`.

        Raises:
            NotFound: There is no such target, or none at all.
            Unreachable: The node runs, and did not finish the test.
        """
        chosen = targets.load(self._home) if which is None else [targets.find(self._home, _tidy(which))]
        if not chosen:
            raise NotFound(NONE_YET)
        return await asyncio.gather(*map(self._try, chosen))

    async def _try(self, target: Target) -> NotifyTarget:
        if self._home.node.held():
            fault = await trials.ask_node(self._home, target)
        else:
            fault = await trials.run(self._home, target)
        return self._view(target).model_copy(update={"fault": fault})

    def _view(self, target: Target) -> NotifyTarget:
        return NotifyTarget(
            number=target.number,
            url=target.label,
            text=target.text,
            replies=target.replies is not None,
            fault=faults.of(self._home, target),
            caveat=faults.caveat(self._home, target),
        )


def _tidy(typed: int | str) -> str:
    given = str(typed).strip()
    if not given:
        raise Refused("No URL was given. Give it as the argument, or on standard input.")
    return DESKTOP if given.lower() == DESKTOP else given
