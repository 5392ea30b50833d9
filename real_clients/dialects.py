"""The three APIs in which the clients talk to a model: what a request holds, and how a step is answered."""

import json
import time
from itertools import count
from typing import NamedTuple

_ids = count(1)


class Step(NamedTuple):
    """What the model does next: it calls a tool, or else it says a text and so ends its turn."""

    text: str = ""
    tool: str = ""
    arguments: dict | None = None
    namespace: str = ""
    patch: str = ""
    """Codex's editing tool takes plain text in place of arguments."""


class Refusal(NamedTuple):
    """The API's answer in place of a step: `LIMIT`, `SERVER_ERROR` or `NO_LOG_IN`."""

    status: int
    resets_at: int = 0
    """For a limit, in Unix seconds."""
    pause: int = 0
    """The seconds for which the client is asked not to try again."""


class Tokens(NamedTuple):
    """What the model says that a call has taken. The counts do not overlap, and each API sums them up its own way."""

    fresh: int
    stored: int
    """Read afresh, and written to the cache."""
    cached: int
    written: int
    thought: int

    @property
    def prompt(self):
        return self.fresh + self.stored + self.cached

    @property
    def output(self):
        return self.written + self.thought


LIMIT = 429
SERVER_ERROR = 500
NO_LOG_IN = 401


def _events(*events):
    return "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)


class Messages:
    """Anthropic's API, which Claude Code and OpenCode are given."""

    path = "/v1/messages"
    history_key = "messages"
    system_key = "system"

    def stream(self, step, tokens):
        number = next(_ids)
        if step.tool:
            block = {"type": "tool_use", "id": f"toolu_{number:020}", "name": step.tool, "input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(step.arguments)}
        else:
            block = {"type": "text", "text": ""}
            delta = {"type": "text_delta", "text": step.text}
        usage = {"input_tokens": tokens.fresh, "output_tokens": tokens.output}
        usage |= {"cache_creation_input_tokens": tokens.stored, "cache_read_input_tokens": tokens.cached}
        message = {"id": f"msg_{number}", "type": "message", "role": "assistant", "model": "scripted", "content": []}
        reason = "tool_use" if step.tool else "end_turn"
        return _events(
            {"type": "message_start", "message": message | {"usage": usage | {"output_tokens": 1}}},
            {"type": "content_block_start", "index": 0, "content_block": block},
            {"type": "content_block_delta", "index": 0, "delta": delta},
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage},
            {"type": "message_stop"},
        )

    def refuse(self, refusal):
        """The headers and the body."""
        kind = {LIMIT: "rate_limit_error", NO_LOG_IN: "authentication_error"}.get(refusal.status, "api_error")
        headers = {"x-should-retry": "false"}
        if refusal.pause:
            headers["retry-after"] = refusal.pause
        if refusal.status == SERVER_ERROR:
            headers["retry-after-ms"] = 10  # OpenCode would otherwise spend a minute on its own tries.
        if refusal.resets_at:
            headers["retry-after"] = refusal.resets_at - int(time.time())
            headers["anthropic-ratelimit-unified-status"] = "rejected"
            headers["anthropic-ratelimit-unified-reset"] = refusal.resets_at
            headers["anthropic-ratelimit-unified-representative-claim"] = "five_hour"
        return headers, {"type": "error", "error": {"type": kind, "message": "The script says no"}}

    def is_models(self, item):
        return item["role"] == "assistant"


class Responses:
    """OpenAI's API, for Codex."""

    path = "/v1/responses"
    history_key = "input"
    system_key = "instructions"

    def stream(self, step, tokens):
        number = next(_ids)
        if step.patch:
            item = {"type": "custom_tool_call", "call_id": f"call_{number}", "name": step.tool, "input": step.patch}
        elif step.tool:
            item = {"type": "function_call", "call_id": f"call_{number}", "name": step.tool}
            item["arguments"] = json.dumps(step.arguments)
            if step.namespace:
                item["namespace"] = step.namespace
        else:
            item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": step.text}]}
        response = {"id": f"resp_{number}"}
        usage = {
            "input_tokens": tokens.prompt,
            "input_tokens_details": {"cached_tokens": tokens.cached},
            "output_tokens": tokens.output,
            "output_tokens_details": {"reasoning_tokens": tokens.thought},
            "total_tokens": sum(tokens),
        }
        return _events(
            {"type": "response.created", "response": response},
            {"type": "response.output_item.done", "item": item},
            {"type": "response.completed", "response": response | {"usage": usage}},
        )

    def refuse(self, refusal):
        if refusal.status != LIMIT:
            return {}, {"error": {"type": "server_error", "message": "The script says no"}}
        error = {"type": "usage_limit_reached", "plan_type": "plus"}
        if not refusal.resets_at:
            return {}, {"error": error}
        window = {"used-percent": 100, "window-minutes": 300, "reset-at": refusal.resets_at}
        headers = {f"x-codex-primary-{name}": value for name, value in window.items()}
        return headers, {"error": error | {"resets_at": refusal.resets_at}}

    def is_models(self, item):
        return item.get("role") == "assistant" or item.get("type") in ("function_call", "custom_tool_call")


class Contents:
    """Google's API, for Gemini CLI."""

    path = ":streamGenerateContent"
    history_key = "contents"
    system_key = "systemInstruction"

    def stream(self, step, tokens):
        if step.tool:
            part = {"functionCall": {"name": step.tool, "args": step.arguments}}
        else:
            part = {"text": step.text}
        candidate = {"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}
        usage = {
            "promptTokenCount": tokens.prompt,
            "cachedContentTokenCount": tokens.cached,
            "candidatesTokenCount": tokens.written,
            "thoughtsTokenCount": tokens.thought,
            "totalTokenCount": sum(tokens),
        }
        return f"data: {json.dumps({'candidates': [candidate], 'usageMetadata': usage})}\n\n"

    def refuse(self, refusal):
        error = {"code": refusal.status, "message": "The script says no", "status": "INTERNAL"}
        if refusal.status == LIMIT:
            spent = {"quotaId": "GenerateRequestsPerDayPerProjectPerModel"}
            details = [{"@type": "type.googleapis.com/google.rpc.QuotaFailure", "violations": [spent]}]
            error |= {"status": "RESOURCE_EXHAUSTED", "details": details}
        return {}, {"error": error}

    def is_models(self, item):
        return item["role"] == "model"


DIALECTS = (Messages(), Responses(), Contents())
