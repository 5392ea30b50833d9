"""The library's ways of reaching the owner."""

from typing import TYPE_CHECKING

from natsbus.api.part import Part
from natsbus.core.views import Attention, Report

if TYPE_CHECKING:
    from natsbus.outbound.notify.notifications import Notifications


class Owner(Part):
    async def attention(self) -> Attention:
        """List what needs the owner, on every host. It marks nothing, and is the same for every session.

        Returns:
            Questions, tasks and urgent mail to the owner, blocked clients, stalls, failures, circles of waits, and
            stores that are damaged or nearly full. Each item has the ids that its actions take.
        """
        from natsbus.node.needs import everything  # Only now, since most calls have no use for it.

        session = await self._ready()
        return await everything(session.host)

    async def report(self, since: str = "24h") -> Report:
        """Give one account of the tasks of all hosts. It marks nothing, and is the same for every session.

        Args:
            since: A time ago such as `12h`, a time of day such as `20:00`, or a date.

        Returns:
            The tasks that have ended since then and all that are open, what needs the owner, the tokens of each
            model, and the hosts whose part is missing.

        Raises:
            Refused: The time is not valid, or is in the future.
        """
        from natsbus.report.account import report  # Only now, for the same reason.

        session = await self._ready()
        return await report(session.host, since)

    @property
    def notifications(self) -> "Notifications":
        """Where this host tells the owner of what needs them. It has `add`, `list`, `remove` and `test`."""
        from natsbus.outbound.notify.notifications import Notifications  # Only now, for the same reason.

        return Notifications(self.session.host.home)
