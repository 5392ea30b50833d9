"""The stream of mail, which stores each message once."""

from natsbus.store.connection import Connection
from natsbus.store.stream import EXPECTED, Stream

_ID = "Nats-Msg-Id"


class MailStream(Stream):
    def __init__(self, connection: Connection, name: str) -> None:
        super().__init__(connection, name, large=True)

    @property
    def announces_in_time(self) -> bool:
        """Whether a write is announced before the reply to any later request. A cluster is a moment late."""
        return not self._connection.clustered

    async def append_once(self, subject: str, data: bytes) -> int | None:
        """Store a message whose subject is its own, and give its sequence, or None if it is there already.

        By its id, a linked host turns away a repeat that was stored here after damage had cost the first.
        """
        seq = await self._write(subject, data, {EXPECTED: "0", _ID: subject})
        if seq or await self.last(subject):
            return seq
        return await self.append(subject, data, after=0)  # The server also remembers the ids of deleted messages.

    async def append_copy(self, subject: str, data: bytes) -> int | None:
        """Store a copy of a message that `append_once` has stored elsewhere. It is one request, to keep its turn."""
        return await self._write(subject, data, {_ID: subject})
