"""The message as a value, the rules for a new one, and its bytes."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

from natsbus.core import ids
from natsbus.core.address import Address
from natsbus.core.code import Code
from natsbus.core.errors import Refused
from natsbus.core.records import compact_json
from natsbus.core.terms import JOB_TYPES, KINDS
from natsbus.core.text import one_line, quoted

MAX_BYTES = 4 * 1024 * 1024
MAX_PAYLOAD = 2 * MAX_BYTES
"""JSON escapes make a message longer on the wire than it is."""
_HEADER_BYTES = 4096
MAX_DEPTH = 32
MAX_LABEL = 200
MAX_CHOICES = 3
MAX_CHOICE_LENGTH = 80

DETAILS_MARK = b',\t"details":'
"""What stands before `details`, a payload's last key. Compact JSON has no other tab, so a reader can cut here."""

TOO_LARGE = "A message holds at most 4 MiB with its files. Send a path in context_refs, or split it."


class LeftOut(NamedTuple):
    """What a preview lacks of its message."""

    characters: int = 0
    files: int = 0
    data: int = 0
    """How many of `details` and `context_refs`."""
    excerpt: str = ""
    """For a message that a search found, what stands around the match."""


class Envelope(NamedTuple):
    """A message. `seq` is its place in this host's stream, once it is stored."""

    id: str
    sender: Address
    to: Address
    summary: str
    ts: str
    thread_id: str
    type: str = "info"
    kind: str = "notice"
    priority: str = "normal"
    intent: str | None = None
    details: Mapping[str, Any] | None = None
    """A stored message parses these at their first use, so they may be no `dict`."""
    context_refs: Sequence[Any] = ()
    files: Sequence[Mapping[str, str]] = ()
    in_reply_to: str | None = None
    task_id: str | None = None
    requires_response: bool = False
    response_by: str | None = None
    answer: bool = False
    """Answers an executor's question, so it is no result."""
    job: Mapping[str, Any] | None = None
    """The sender's options for the dispatcher."""
    from_person: bool = False
    imported: bool = False
    """Brought in from an older tool, so it wakes nobody and starts no job."""
    status: str | None = None
    """For a result or an event, the status that its task has reached."""
    reason: str | None = None
    """For an event, why its task has stalled."""
    delegator: str | None = None
    """For a task that was handed over, the session that waits for the result."""
    round: str | None = None
    """For a task's question or result, the delegation that its sender was given."""
    remark: bool = False
    """It has a task's id, and does nothing to that task."""
    closes_as: str | None = None
    """For a result that a close has sent, the outcome with which it closes its delegation."""
    gathered: Sequence[str] = ()
    """For a delegation, the tasks whose results wake the delegator together."""
    keyed: bool = False
    """Its sender gave a key, which must be remembered after retention has removed the message."""
    choices: Sequence[str] = ()
    """The answers that a question offers."""
    code: Mapping[str, Any] | None = None
    """For a delegation, its `options` as they are stored."""
    checked: bool = False
    """For a result, that its work has passed the steps which follow the executor's `done`."""
    commit: str = ""
    """For the result of a job or a worker that has commits, the last of them."""
    held_on: str | None = None
    """For a delegation that its executor's host has released, the host on which it was sent."""
    amendment: bool = False
    """A delegator's change to its running task. It is an `answer` too."""
    amendments: Sequence[str] = ()
    """For a result, the ids of the amendments that its executor had read."""
    seq: int = 0
    left_out: LeftOut = LeftOut()

    def preview(self, length: int) -> "Envelope":
        """The message with only the start of its text and nothing attached, so that a list of many stays small."""
        if len(self.summary) <= length and not (self.files or self.details or self.context_refs):
            return self
        summary = self.summary[:length]
        left_out = LeftOut(self.length - len(summary), self.file_count, self.attached - self.file_count)
        return self._replace(summary=summary, details=None, context_refs=(), files=(), left_out=left_out)

    @property
    def length(self) -> int:
        """The characters of the whole text. Like the next two counts, it holds for a preview too."""
        return len(self.summary) + self.left_out.characters

    @property
    def file_count(self) -> int:
        return len(self.files) + self.left_out.files

    @property
    def attached(self) -> int:
        """How many attachments there are, of which `details` and `context_refs` are one each."""
        return self.file_count + bool(self.details) + bool(self.context_refs) + self.left_out.data

    @property
    def delegation(self) -> bool:
        return self.kind == "delegation"

    @property
    def brings_commits(self) -> bool:
        """Whether the node has to put commits in place before its recipient sees it.

        That holds for a result from another host, and for a task that may have commits for a running worker.
        """
        if not self.delegation:
            return bool(self.commit) and self.sender.host != self.to.host
        starts_its_worker = "worker" in (self.job or {}) and not self.delegator
        if self.to.shared or self.to.is_owners or starts_its_worker or not self.code:
            return False
        code = self.options
        was_in_worktree = bool(self.in_reply_to) and (code.base or code.needs_worktree)
        return not code.rework and bool(code.after or code.base_named or was_in_worktree)

    @property
    def options(self) -> Code:
        """A job's test may also be among the options for the dispatcher."""
        return Code.load({"test": (self.job or {}).get("test"), **(self.code or {})})

    @property
    def answer_to(self) -> Address:
        """Where replies go: to the sender, or for a task that was handed over to its delegator."""
        return Address.exact(self.delegator) if self.delegator else self.sender

    def fields(self) -> dict[str, Any]:
        """The public fields, without the empty ones."""
        fields: dict[str, Any] = {
            "id": self.id,
            "from": self.sender.owner,
            "to": str(self.to),
            "reply_to": str(self.sender),
        }
        fields |= {key: value for key, value in zip(_PLAIN, self[3:-2], strict=True) if value}
        if self.details:
            fields["details"] = dict(self.details)
        return fields

    def payload(self) -> bytes:
        """The fields as one JSON object. A new message takes `encode`, which checks it too."""
        fields = self.fields()
        details = fields.pop("details", None)
        data = compact_json(fields).encode()
        if not details:
            return data
        return b"".join([data.removesuffix(b"}"), DETAILS_MARK, compact_json(details).encode(), b"}"])

    def encode(self) -> bytes:
        if too_deep(self.details) or too_deep(self.context_refs):
            raise Refused(f"details and context_refs nest at most {MAX_DEPTH} levels deep. Flatten them.")
        try:
            data = self.payload()
        except UnicodeEncodeError:
            raise Refused("The message holds bytes that are not text. Send UTF-8.") from None
        except (TypeError, ValueError) as error:
            raise Refused(f"details and context_refs must be JSON: {error}.") from None
        if len(data) > MAX_PAYLOAD - _HEADER_BYTES:
            raise Refused(TOO_LARGE)
        if len(data) > MAX_BYTES and self._size() > MAX_BYTES:
            raise Refused(TOO_LARGE)
        return data

    def _size(self) -> int:
        parts = [self.summary, *(file["content"] for file in self.files)]
        parts += [compact_json(part) for part in (dict(self.details or {}), self.context_refs) if part]
        return sum(len(part.encode()) for part in parts)


_PLAIN = Envelope._fields[3:-2]


def too_deep(value: object, room: int = MAX_DEPTH) -> bool:
    """This looks at a whole level at a time, since a call for each of a million values would hold up the node."""
    level = [value]
    for _ in range(room + 1):
        kinds = {kind for kind in set(map(type, level)) if issubclass(kind, dict | list | tuple)}
        if not kinds:
            return False
        # Each counts once, or the levels of a list that holds itself would grow without end.
        containers = {id(item): item for item in filter(None, level) if type(item) in kinds}
        level = list(chain.from_iterable(map(_members, containers.values())))
    return True


def _members(container: Any) -> Iterable[object]:
    return container.values() if isinstance(container, dict) else container


def choose_kind(message_type: str, kind: str | None, expect_result: bool | None) -> str:
    """The kind that the sender chose, else the one that the type implies."""
    wanted = {True: "delegation", False: "notice", None: None}[expect_result]
    chosen = KINDS.parse(kind) if kind else wanted
    if wanted and chosen != wanted:
        raise Refused(f"kind={chosen} contradicts expect_result. Give only one of them.")
    if chosen == "delegation" and message_type == "response":
        raise Refused("A response cannot be a delegation. Send the new work as a request.")
    if chosen:
        return chosen
    return "delegation" if message_type in JOB_TYPES else "notice"


def require_text(text: str) -> str:
    if not isinstance(text, str) or not text.strip():
        raise Refused("The text is empty. Say what the recipient should know or do.")
    return text


def label(value: str | None, what: str) -> str | None:
    """A short one-line value, such as a task id."""
    value = (value or "").strip()
    if len(value) > MAX_LABEL or not value.isprintable():
        raise Refused(f"{quoted(value)} is not a valid {what}. Use one line of up to {MAX_LABEL} characters.")
    return value or None


def is_choice(value: object) -> bool:
    return (
        isinstance(value, str) and bool(value.strip()) and len(value) <= MAX_CHOICE_LENGTH and one_line(value) == value
    )


def checked_choices(typed: Sequence[str], message_type: str) -> tuple[str, ...]:
    """The choices of a new message, without the spaces around them."""
    if typed and message_type != "question":
        raise Refused(f"Only a question has choices, and this has the type {message_type}. Send it as a question.")
    if len(typed) > MAX_CHOICES:
        raise Refused(f"A question has at most {MAX_CHOICES} choices, not {len(typed)}. Name the others in its text.")
    for choice in typed:
        if not is_choice(choice):
            raise Refused(
                f"{quoted(choice)} is not a valid choice. Use one line of 1 to {MAX_CHOICE_LENGTH} characters."
            )
    choices = tuple(choice.strip() for choice in typed)
    if len(set(choices)) < len(choices):
        raise Refused("Two of the choices are the same. Give each once.")
    return choices


def new_id(sender: Address, to: Address, key: str, thread_id: str | None) -> str:
    """A key names one message from one sender to one recipient."""
    return ids.message_id(f"{sender} {to} {key}", thread_id)
