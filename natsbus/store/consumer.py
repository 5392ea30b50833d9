"""A session's durable consumer, which delivers new mail to its listener."""

import os
from collections.abc import Callable, Sequence

from nats.aio.msg import Msg
from nats.aio.subscription import Subscription

from natsbus.model.address import Address
from natsbus.model.times import stamp
from natsbus.model.wire import Stored
from natsbus.store.doorbell import unsubscribe
from natsbus.store.store import Store
from natsbus.store.stream import CONSUMER_NOT_FOUND, ApiError, api

_NAME_TAKEN = (10012, 10013, 10148)


class Consumer:
    def __init__(self, store: Store, session: Address, deliver: Callable[[Stored], None]) -> None:
        self._store = store
        self._session = session
        self._deliver = deliver
        self._bound: tuple[int, Sequence[str]] | None = None
        self._subscription: Subscription | None = None
        self.position = ""
        """Stands for all that has been delivered so far, in `ack`."""

    async def bind(self, filters: Sequence[str]) -> None:
        """Deliver here whatever is stored from now on. The caller finds older mail in the inbox."""
        connection, stream = self._store.connection, self._store.mail.name
        binding = (connection.generation, filters)
        if self._bound == binding:
            return
        await self.release()
        inbox = f"_INBOX.{os.urandom(8).hex()}"
        self._subscription = await connection.subscribe(inbox, self._on_message)
        config = {
            "durable_name": self._store.consumer_name(self._session),
            "filter_subjects": filters,
            "deliver_subject": inbox,
            "deliver_policy": "new",
            "ack_policy": "all",
            "max_ack_pending": 1000,
        }
        # Made anew, so that it holds nothing back for a dead listener and feeds no earlier one.
        while True:
            await delete_consumer(self._store, self._session)
            try:
                verb = f"CONSUMER.CREATE.{stream}.{config['durable_name']}"
                await api(connection, verb, {"stream_name": stream, "config": config, "action": "create"})
                break
            except ApiError as error:
                if error.code not in _NAME_TAKEN:
                    raise
        self._bound = binding

    async def ack(self, position: str) -> None:
        if position:
            await self._store.connection.publish(position, b"+ACK")
            if self.position == position:
                self.position = ""

    async def release(self) -> None:
        if self._subscription:
            await unsubscribe(self._subscription)
        self._bound, self._subscription, self.position = None, None, ""

    async def _on_message(self, message: Msg) -> None:
        if message.reply:
            self.position = message.reply
            about = message.metadata
            time = stamp(about.timestamp.timestamp())
            self._deliver(Stored(message.subject, about.sequence.stream, time, message.data))


async def delete_consumer(store: Store, session: Address) -> None:
    try:
        await api(store.connection, f"CONSUMER.DELETE.{store.mail.name}.{store.consumer_name(session)}")
    except ApiError as error:
        if error.code != CONSUMER_NOT_FOUND:
            raise
