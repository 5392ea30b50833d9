"""The library's ways of reaching the owner."""

from typing import TYPE_CHECKING

from natsbus.api.part import Part
from natsbus.core.views import Attention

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

    @property
    def notifications(self) -> "Notifications":
        """Where this host tells the owner of what needs them. It has `add`, `list`, `remove` and `test`."""
        from natsbus.outbound.notify.notifications import Notifications  # Only now, for the same reason.

        return Notifications(self.session.host.home)
