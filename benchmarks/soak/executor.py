"""What a session does with the tasks that it is given."""

from benchmarks.soak import cast
from benchmarks.soak.calls import insist
from natsbus import Refused

_IGNORED = 0.03
_TURNS = {"progress": 3, "ask": 4, "reply": 7, "close": 7, "fail": 1, "decline": 1, "hand over": 2, "file": 1}


class Executor:
    def __init__(self, actor):
        self._actor = actor
        self._random = actor.random
        self._history = actor.history
        self._ignored = set()
        self._begun = set()

    async def work_on(self, row):
        """Take one step with a delegation. True if that has closed it."""
        if self._ignores(row):
            return False
        message = await self._actor.read(row)
        if message.outcome or message.claimed_by not in (None, self._actor.bus.address):
            return False
        delegator = message.summary.split()[0]
        turn = self._choose(row)
        self._begun.add(row.id)
        try:
            await self._take(turn, row, delegator)
        except Refused:  # The task was taken away. If it was not, the checker finds that it is never closed.
            return False
        if turn in ("progress", "ask"):
            return False
        self._begun.remove(row.id)
        return True

    def _ignores(self, row):
        """Some delegations are never read. Their delegators take them back."""
        actor = self._actor
        is_new = row.id not in self._ignored and not (row.read or row.to)
        if is_new and actor.careless and self._random.random() < _IGNORED:
            self._ignored.add(row.id)
            self._history.write("abandon", session=actor.me, id=row.id)
        return row.id in self._ignored

    def _choose(self, row):
        actor = self._actor
        turns = dict(_TURNS)
        if row.id in self._begun:
            del turns["progress"], turns["ask"]
        elif cast.is_mortal(actor.me):  # It holds each task for a while, so that it dies with some.
            turns = {"progress": 3, "ask": 1}
        if not actor.careless:
            turns.pop("file", None)
        return self._random.choices(list(turns), list(turns.values()))[0]

    async def _take(self, turn, row, delegator):
        actor = self._actor
        bus = actor.bus
        if turn == "progress":
            await insist(bus.update_status, row.id, "in_progress", "at work")
        elif turn == "file":
            await insist(bus.close, row.id, outcome="read")
            self._history.write("abandon", session=actor.me, id=row.id)
        elif turn == "ask":
            text = actor.announce(delegator, "question")
            await insist(bus.reply, row.id, text, type="question", key=None)
            self._history.write("sent", text=text)
        elif turn == "hand over":
            able = [one for one in cast.SESSIONS if one not in (actor.me, delegator)]
            to = self._random.choice(able)
            text = actor.announce(to, "request", hand_over=True)
            await insist(bus.reply, row.id, text, hand_to=to)
            self._history.write("sent", text=text)
        else:
            await self._finish(turn, row, delegator)

    async def _finish(self, turn, row, delegator):
        bus = self._actor.bus
        verdict = {"fail": "failed", "decline": "declined"}.get(turn, "done")
        text = self._actor.announce(delegator, "response", awaited=True, result=verdict)
        if turn == "reply":
            result_id = (await insist(bus.reply, row.id, text, key=None)).id
        elif turn == "decline":
            result_id = (await insist(bus.reply, row.id, text, status="declined", key=None)).id
        elif turn == "fail":
            result_id = (await insist(bus.update_status, row.id, "failed", text)).result_id
        else:
            result_id = (await insist(bus.close, row.id, note=text)).result_id
        if result_id:  # Otherwise it was closed before: by its delegator, or by a try that seemed to fail.
            self._history.write("sent", text=text)
