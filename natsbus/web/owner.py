"""The session that the page acts as."""

from natsbus.bus.channels.mentions import OwnersMentions
from natsbus.bus.host import Host
from natsbus.bus.session import Session
from natsbus.core.address import OWNER


class Owner(Session):
    def __init__(self, host: Host) -> None:
        super().__init__(host, OWNER, person=True)
        self.mentions = OwnersMentions(host)
