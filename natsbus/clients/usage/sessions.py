"""The node's count of its sessions' tokens. It follows their transcripts, which a client may write after its hooks."""

import asyncio
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

from natsbus.bus.host import Host
from natsbus.bus.outages import persist
from natsbus.bus.tasks import usage
from natsbus.clients.usage import formats
from natsbus.core.address import Address
from natsbus.core.client_registry import ClientRecord
from natsbus.core.usage import Call, Usage
from natsbus.home import client_registry

_LOOK_SEC = 1
_MOST_BYTES = 32 * 1024 * 1024
"""Of a transcript that has grown by more since the last look, only the end is counted."""
_IDS_KEPT = 500

_Key = tuple[str, str]
"""A session's address, and the path of its transcript."""


async def count_tokens(host: Host) -> None:
    await persist(host.ready)
    followed: dict[_Key, Calls] = {}
    while True:
        records = client_registry.read(host.home).records
        present = {(one.address, one.transcript): one for one in records if one.transcript and not one.ended}
        first_looks = {key: Calls(record) for key, record in present.items() if key not in followed}
        followed = first_looks | followed
        news = await asyncio.to_thread(_look_at, followed)  # Those that have just ended get a last look.
        for key, calls in news.items():
            session = host.site.here(Address.exact(key[0]))
            await persist(partial(usage.count, host, session, calls, again=key in first_looks))
        followed = {key: calls for key, calls in followed.items() if key in present}
        await asyncio.sleep(_LOOK_SEC)


def _look_at(followed: Mapping[_Key, "Calls"]) -> dict[_Key, list[Call]]:
    return {key: new for key, calls in followed.items() if (new := calls.new())}


class Calls:
    """The calls of the model in one conversation."""

    def __init__(self, record: ClientRecord) -> None:
        self._client = record.app
        self._path = Path(record.transcript)
        self._read_to: dict[Path, int] = {}
        self._outputs: dict[str, int] = {}
        """What the latest calls were last seen to have written, by their ids."""

    def new(self) -> list[Call]:
        found = []
        # Claude Code gives each subagent a file of its own.
        for path in (self._path, *(self._path.parent / self._path.stem).glob("subagents/**/*.jsonl")):
            with suppress(OSError):
                found += formats.in_transcript(self._client, self._new_lines(path))
        return [unseen for call in found if (unseen := self._unseen(call))]

    def _new_lines(self, path: Path) -> Iterator[bytes]:
        size = path.stat().st_size
        read_to = self._read_to.get(path, 0)
        if size == read_to or not path.is_file():
            return
        with path.open("rb") as file:
            file.seek(max(read_to if read_to < size else 0, size - _MOST_BYTES))
            while (line := file.readline(_MOST_BYTES)).endswith(b"\n"):
                self._read_to[path] = file.tell()
                yield line

    def _unseen(self, call: Call) -> Call | None:
        """A call has a line for each part of its answer, and a later one may count more output."""
        before = self._outputs.get(call.id)
        self._outputs[call.id] = max(call.usage.output, before or 0)
        if len(self._outputs) > _IDS_KEPT:
            del self._outputs[next(iter(self._outputs))]
        if before is None:
            return call
        more = call.usage.output - before
        return call._replace(usage=Usage(call.usage.model, output=more)) if more > 0 else None
