"""Keeping the server from giving up on the copying while a large message is on its way.

The server abandons a source that has been silent for 10 seconds, and asks for the same message again on a new
subject. A message that needs longer on the wire would then arrive where nobody listens, time after time. No setting
changes this, but a heartbeat from this host counts as much as one of those that wait behind the message.
"""

import json
from contextlib import suppress

from nats.aio.msg import Msg

from natsbus.store.connection import Connection
from natsbus.store.sources import copy_subject


class Feeds:
    """The subjects on which this host's streams receive what they copy from one neighbour."""

    def __init__(self, connection: Connection, neighbour: str, leaf: str) -> None:
        self._connection = connection
        self._neighbour = neighbour
        self._leaf = leaf
        self._subjects: dict[tuple[str, str], str] = {}
        """The subject of each stream and filter."""

    async def learn(self) -> None:
        """Listen to the server as it sets up its sources, since it names each subject only then."""
        await self._connection.subscribe(f"{copy_subject(self._neighbour)}.>", self._note)

    async def _note(self, request: Msg) -> None:
        with suppress(ValueError, LookupError, TypeError, AttributeError):  # Any client may publish here.
            asked = json.loads(request.data)
            config = asked["config"]
            subject = config["deliver_subject"]
            if subject.startswith(f"feed.{self._leaf}.") and subject.split() == [subject]:
                self._subjects[asked["stream_name"], config["filter_subject"]] = subject

    async def keep_alive(self) -> None:
        """Give each source a heartbeat."""
        client = await self._connection.ready()
        for subject in list(self._subjects.values()):
            await client.send_heartbeat(subject)
