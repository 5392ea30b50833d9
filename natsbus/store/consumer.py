"""A session's durable consumer, which delivers new mail to its listener."""

import os
from collections.abc import Callable, Sequence

from nats.aio.msg import Msg
from nats.aio.subscription import Subscription

from natsbus.core.address import Address
from natsbus.core.times import stamp
from natsbus.core.wire import Stored
from natsbus.store.change_signal import unsubscribe
from natsbus.store.store import Store
from natsbus.store.stream import CONSUMER_NOT_FOUND, ApiError, api

_NAME_TAKEN = (10012, 10013, 10148)
"""JetStream's error numbers for a consumer that exists already."""


class Consumer:
    def __init__(self, store: Store, session: Address, deliver: Callable[[Stored], None]) -> None:
        self._store = store
        self._session = session
        self._deliver = deliver
        self._bound: tuple[int, Sequence[str]] | None = None
        """The connection's generation and the filters for which the consumer was made."""
        self._subscription: Subscription | None = None
        self.position = ""
        """Pass this to `ack` to acknowledge all that has been delivered so far."""

    async def bind(self, filters: Sequence[str]) -> None:
        """Deliver here whatever is stored from now on. The caller finds older mail in the inbox."""
        connection = self._store.connection
        binding = (connection.generation, filters)
        if self._bound == binding:
            return
        await self.release()
        inbox = f"_INBOX.{os.urandom(8).hex()}"
        self._subscription = await connection.subscribe(inbox, self._on_message)
        await self._recreate(filters, inbox)
        self._bound = binding

    async def _recreate(self, filters: Sequence[str], inbox: str) -> None:
        """Make the consumer anew. The old one would hold mail back for a dead listener, or feed an earlier one."""
        stream = self._store.mail.name
        name = self._store.consumer_name(self._session)
        config = {
            "durable_name": name,
            "filter_subjects": filters,
            "deliver_subject": inbox,
            "deliver_policy": "new",
            "ack_policy": "all",
            "max_ack_pending": 1000,
        }
        request = {"stream_name": stream, "config": config, "action": "create"}
        while True:
            await delete_consumer(self._store, self._session)
            try:
                await api(self._store.connection, f"CONSUMER.CREATE.{stream}.{name}", request)
                return
            except ApiError as error:
                # If the name is taken, another listener made its consumer since the deletion.
                if error.code not in _NAME_TAKEN:
                    raise

    async def ack(self, position: str) -> None:
        if not position:
            return
        await self._store.connection.publish(position, b"+ACK")
        if self.position == position:
            self.position = ""

    async def release(self) -> None:
        """Stop the deliveries to this process. The consumer stays on the server."""
        if self._subscription:
            await unsubscribe(self._subscription)
        self._bound = None
        self._subscription = None
        self.position = ""

    async def _on_message(self, message: Msg) -> None:
        if not message.reply:
            return
        self.position = message.reply
        metadata = message.metadata
        time = stamp(metadata.timestamp.timestamp())
        self._deliver(Stored(message.subject, metadata.sequence.stream, time, message.data))


async def delete_consumer(store: Store, session: Address) -> None:
    """Delete a session's consumer, if it has one."""
    try:
        await api(store.connection, f"CONSUMER.DELETE.{store.mail.name}.{store.consumer_name(session)}")
    except ApiError as error:
        if error.code != CONSUMER_NOT_FOUND:
            raise
