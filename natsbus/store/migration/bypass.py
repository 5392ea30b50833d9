"""Format 1 sent round a flood through a stream in memory, which the stream of mail copied and renamed."""

from natsbus.store.store import Store
from natsbus.store.stream import api


async def remove(store: Store) -> None:
    """Call it while the stream of mail still has its old settings, so that no copy is stored without renaming."""
    name = f"BYPASS_{store.site.host}"
    existing = (await api(store.connection, "STREAM.NAMES"))["streams"]
    if store.mail.name in existing:
        config = (await store.mail.info())["config"]
        sources = [source for source in config.get("sources") or [] if source["name"] != name]
        await api(store.connection, f"STREAM.UPDATE.{store.mail.name}", config | {"sources": sources})
    if name in existing:
        await api(store.connection, f"STREAM.DELETE.{name}")
