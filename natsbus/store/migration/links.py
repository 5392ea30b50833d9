"""A host copies only from hosts of its own format, and by subjects that name the format."""

from natsbus.store import sources
from natsbus.store.store import ROUTES_KEY, Store


async def stop_copying(store: Store) -> None:
    """Once a neighbour is upgraded too, the two agree anew on where the copying resumes."""
    await sources.set_sources(store, {})
    await store.state.put(ROUTES_KEY, {})
