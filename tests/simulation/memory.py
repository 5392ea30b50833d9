"""JetStream in memory. `tests/test_store_contract.py` holds it to what nats-server does."""

from functools import lru_cache

from natsbus.core.times import stamp
from natsbus.core.wire import Stored
from natsbus.store.mail_stream import MailStream
from natsbus.store.store import FORMAT, Meta, Store
from natsbus.store.stream import EXPECTED, Batch


@lru_cache(maxsize=4096)
def _matcher(pattern):
    """Tells whether a subject matches the pattern."""
    wanted = pattern.split(".")
    has_tail = wanted[-1] == ">"
    fixed = [(place, token) for place, token in enumerate(wanted) if token not in ("*", ">")][::-1]
    surest = fixed[0][1] if fixed else ""

    def matches(subject):
        if surest not in subject:  # This is only a shortcut.
            return False
        tokens = subject.split(".")
        fits = len(tokens) >= len(wanted) if has_tail else len(tokens) == len(wanted)
        return fits and all(tokens[place] == token for place, token in fixed)

    return matches


class Log:
    """What one stream holds."""

    def __init__(self, now):
        self.messages = {}
        self.last_seq = 0
        self.on_write = lambda _: None
        self._ids = set()
        self._now = now

    def matching(self, pattern, after=0):
        matches = _matcher(pattern)
        return [stored for stored in self.messages.values() if stored.seq > after and matches(stored.subject)]

    def last(self, pattern):
        matches = _matcher(pattern)
        return next((stored for stored in reversed(self.messages.values()) if matches(stored.subject)), None)

    def write(self, subject, data, headers):
        if headers.get("Nats-Msg-Id") in self._ids:
            return None
        if EXPECTED in headers:
            last = self.last(headers.get(f"{EXPECTED}-Subject", subject))
            if int(headers[EXPECTED]) != (last.seq if last else 0):
                return None
        if "Nats-Msg-Id" in headers:
            self._ids.add(headers["Nats-Msg-Id"])
        if "Nats-Rollup" in headers:
            self.purge(subject)
        self.last_seq += 1
        stored = self.messages[self.last_seq] = Stored(subject, self.last_seq, stamp(self._now()), data)
        self.on_write(stored)
        return stored.seq

    def purge(self, pattern):
        for stored in self.matching(pattern):
            del self.messages[stored.seq]


class MemoryStream(MailStream):
    """It replaces only the requests. All that `Stream` builds on them is the real code."""

    def __init__(self, connection, name, log, process):
        super().__init__(connection, name)
        self._log = log
        self._process = process

    async def _write(self, subject, data, headers):
        await self._process.turn()
        seq = self._log.write(subject, data, headers)
        if seq:
            self._process.has_written()
        return seq

    async def last_seq(self):
        await self._process.turn()
        return self._log.last_seq

    async def touch(self):
        await self._process.turn()

    async def _get(self, query):
        await self._process.turn()
        if "start_time" in query:
            return next((stored for stored in self._log.messages.values() if stored.time >= query["start_time"]), None)
        return self._log.messages.get(query["seq"]) if "seq" in query else self._log.last(query["last_by_subj"])

    async def count(self, pattern):
        await self._process.turn()
        return len(self._log.matching(pattern))

    async def _batch(self, query):
        await self._process.turn()
        return Batch(self._log.matching(query["next_by_subj"], query["seq"] - 1), more=False)

    async def _latest_at_once(self, pattern, max_bytes):
        await self._process.turn()
        return sorted({stored.subject: stored for stored in self._log.matching(pattern)}.values(), key=lambda s: s.seq)

    async def purge(self, pattern):
        await self._process.turn()
        self._log.purge(pattern)

    async def delete(self, seq):
        await self._process.turn()
        return self._log.messages.pop(seq, None) is not None


class MemoryStore(Store):
    """One process's view of a host's logs. The `process` decides when each request runs."""

    def __init__(self, host, hub, logs, process):
        super().__init__(url=lambda: "")
        self.adopt(Meta(FORMAT, host, hub, secret="", linked=True))
        self.generation = self.connection.generation = 1
        self.connection.clustered = True  # As in a cluster, nothing then relies on the server's announcements.
        self.mail = MemoryStream(self.connection, "mail", logs["mail"], process)
        for bucket in (*self.buckets, self.host_reports, self.settings):
            bucket.stream = MemoryStream(self.connection, bucket.name, logs[bucket.name], process)

    async def ready(self):
        pass
