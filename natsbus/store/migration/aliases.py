"""An older tool gave one id to the copies in several inboxes. The first release's alias led to only one of them."""

from natsbus.core import ids, wire
from natsbus.core.message import Envelope
from natsbus.store.store import Store


async def add_other_copies(store: Store) -> None:
    """The other copies are in the thread of the one that is known."""
    for document in await store.state.all("alias.*"):
        alias = document.value
        known = [alias["id"], *alias.get("others", ())]
        missing = []
        async for page in store.mail.pages(wire.thread_filter(ids.thread_of(alias["id"]))):
            for stored in page:
                message = wire.decode(stored, store.site)
                if _alias_key(message) == document.key and message.id not in known:
                    missing.append(message.id)
        if missing:
            await store.state.put(document.key, alias | {"others": [*known[1:], *missing]})


def _alias_key(message: Envelope) -> str | None:
    if not message.imported or not message.details:
        return None
    origin = message.details.get("imported")
    if not isinstance(origin, dict):
        return None
    return f"alias.{ids.key_token(str(origin.get('id')))}"
