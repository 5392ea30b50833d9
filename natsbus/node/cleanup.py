"""What somebody must do although nobody asks: bury dead clients, free their files, keep the overview fresh."""

from natsbus.bus import reservations
from natsbus.bus.host import Host
from natsbus.store.bucket import Follower


class Cleanup:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._presences = Follower(host.store.presence, f"{host.site.host}.*.*")

    async def run(self) -> None:
        await self._bury_clients()
        await reservations.sweep(self._host)

    async def _bury_clients(self) -> None:
        presences = self._host.presences
        for document in await self._presences.catch_up():
            if any(map(presences.dead, document.value.clients)):
                await presences.update(presences.address(document), lambda presence: presence)
