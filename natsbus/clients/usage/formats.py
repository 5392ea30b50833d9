"""How each client records its tokens. None of this is documented, so a line of another shape counts for nothing."""

import json
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any, TypeVar

from natsbus.core.text import cut, one_line
from natsbus.core.times import unstamp
from natsbus.core.usage import Call, Usage, by_model

T = TypeVar("T")
Line = Mapping[str, Any]

_OTHER_SHAPE = (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError)


def _usage(model: str, fresh: int, cached: int, output: int, cost_usd: float | None = None) -> Usage:
    counts = [max(int(count), 0) for count in (fresh, cached, output)]
    is_known = isinstance(cost_usd, int | float) and 0 < cost_usd < 1e9
    return Usage(one_line(cut(model, 100)), counts[0], counts[1], counts[2], cost_usd if is_known else None)


def _of_codex(model: str, counts: Line) -> Usage:
    cached = counts.get("cached_input_tokens", 0)
    return _usage(model, counts["input_tokens"] - cached, cached, counts["output_tokens"])


def _of_gemini(model: str, prompt: int, cached: int, total: int) -> Usage:
    """Its count of the output leaves out the reasoning, which the total has."""
    return _usage(model, prompt - cached, cached, total - prompt)


def _of_opencode(model: str, step: Line) -> Usage:
    counts = step["tokens"]
    fresh = counts["input"] + counts["cache"]["write"]
    return _usage(model, fresh, counts["cache"]["read"], counts["output"] + counts["reasoning"], step.get("cost"))


def _claudes_call(line: Line) -> Call:
    message = line["message"]
    counts = message["usage"]
    fresh = counts["input_tokens"] + (counts.get("cache_creation_input_tokens") or 0)
    usage = _usage(message["model"], fresh, counts.get("cache_read_input_tokens") or 0, counts["output_tokens"])
    return Call(str(message["id"]), unstamp(line["timestamp"]), usage)


def _codexs_call(line: Line) -> Call:
    record = line["payload"]
    return Call(str(record["response_id"]), unstamp(line["timestamp"]), _of_codex(record["model"], record["usage"]))


def _geminis_call(line: Line) -> Call:
    counts = line["tokens"]
    usage = _of_gemini(line["model"], counts["input"] + counts.get("tool", 0), counts["cached"], counts["total"])
    return Call(str(line["id"]), unstamp(line["timestamp"]), usage)


def _opencodes_call(message: Line) -> Call:
    return Call(str(message["id"]), message["time"]["completed"] / 1000, _of_opencode(message["modelID"], message))


_IN_TRANSCRIPTS = {
    "claude": (b'"usage"', _claudes_call),
    "codex": (b'"token_usage_record"', _codexs_call),
    "gemini": (b'"tokens"', _geminis_call),
}
"""For each client, a word without which a line is not worth parsing, and how to read the line."""


def _readable(read: Callable[[T], Call], records: Iterable[T]) -> list[Call]:
    calls = []
    for record in records:
        with suppress(*_OTHER_SHAPE):
            calls.append(read(record))
    return [call for call in calls if call.usage.total]


def in_transcript(client: str, lines: Iterable[bytes]) -> list[Call]:
    """The calls that a session's transcript records. It may have several lines for one."""
    if client not in _IN_TRANSCRIPTS:
        return []
    word, read = _IN_TRANSCRIPTS[client]
    return _readable(lambda line: read(json.loads(line)), (line for line in lines if word in line))


def in_messages(messages: object) -> list[Call]:
    """OpenCode has no transcript. Its plugin passes on its records of the model's messages."""
    return _readable(_opencodes_call, messages) if isinstance(messages, list) else []


def in_output(so_far: tuple[Usage, ...], line: Line) -> tuple[Usage, ...]:
    """What a headless client has used, after one more line of its JSON. Codex and OpenCode name no model there."""
    with suppress(*_OTHER_SHAPE):
        match line:
            case {"type": "result", "modelUsage": models}:  # These are running totals.
                return tuple(_claudes_total(name, counts) for name, counts in models.items())
            case {"type": "result", "stats": {"models": models}}:
                return tuple(_geminis_total(name, counts) for name, counts in models.items())
            case {"type": "turn.completed", "usage": counts}:
                return by_model([*so_far, _of_codex("", counts)])
            case {"type": "step_finish", "part": step}:
                return by_model([*so_far, _of_opencode("", step)])
    return so_far


def in_own_output(output: str) -> list[Usage]:
    """A model that is the owner's own command may end its output with a line that has its totals."""
    _, mark, rest = f"\n{output}".rpartition("\nnatsbus-tokens:")
    with suppress(*_OTHER_SHAPE):
        told = json.loads(rest.partition("\n")[0] if mark else "")
        return [_usage(told["model"], told["input"], told.get("cached", 0), told["output"], told.get("cost_usd"))]
    return []


def _geminis_total(model: str, counts: Line) -> Usage:
    return _of_gemini(model, counts["input_tokens"], counts["cached"], counts["total_tokens"])


def _claudes_total(model: str, counts: Line) -> Usage:
    fresh = counts["inputTokens"] + counts["cacheCreationInputTokens"]
    return _usage(model, fresh, counts["cacheReadInputTokens"], counts["outputTokens"], counts.get("costUSD"))
