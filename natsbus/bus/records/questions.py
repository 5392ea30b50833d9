"""The last questions that each session has asked outside a task. While one is open, the session may idle."""

from typing import Any, NamedTuple

from natsbus.core import records, times
from natsbus.core.address import Address
from natsbus.core.message import Envelope
from natsbus.store.store import Store

_KEPT = 10


class Question(NamedTuple):
    id: str
    to: str
    asked_at: float


class _Asked(NamedTuple):
    questions: tuple[Question, ...] = ()


def _load(document: dict[str, Any]) -> tuple[Question, ...]:
    return records.load(_Asked, document, questions=Question).questions


class Questions:
    def __init__(self, store: Store) -> None:
        self._store = store

    async def of(self, session: Address) -> tuple[Question, ...]:
        return _load(await self._store.state.get(f"asked.{session.key}") or {})

    async def add(self, message: Envelope) -> None:
        question = Question(message.id, str(message.to), times.unstamp(message.ts))

        def append(document: dict[str, Any]) -> Any:
            others = [one for one in _load(document) if one.id != question.id]
            return records.dump(_Asked((*others, question)[-_KEPT:]))

        await self._store.state.update(f"asked.{message.sender.key}", append, {})
