"""Where the owner is told. The URLs are secrets, so they have a file of their own and only labels are shown."""

import secrets
from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field, RootModel, ValidationError

from natsbus.core.errors import NotFound, Refused
from natsbus.home.folder import Home, read_text, write_file

DESKTOP = "desktop"
MOST = 20


class ReplyTopic(BaseModel):
    """The ntfy topic on which a target's answers arrive."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    url: str = Field(repr=False)
    login: tuple[str, str] | None = Field(repr=False)
    verify: bool


class Target(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    number: int
    url: str = Field(repr=False)
    label: str
    """The URL without anything that could be secret."""
    text: bool = True
    replies: ReplyTopic | None = None
    key: str = Field(pattern="^[0-9a-f]+$")
    """Names the target in the node's records. Unlike its number, it is never used again."""
    secret: str = Field(repr=False)
    """Signs the codes in its buttons."""

    def __str__(self) -> str:
        return f"{self.number} ({self.label})"


class _Targets(RootModel[list[Target]]):
    model_config = ConfigDict(defer_build=True)


def file_of(home: Home) -> Path:
    return home.path / "notify.json"


def records_folder(home: Home) -> Path:
    """It holds what was told, and for each target some files whose names start with its key."""
    return home.node_dir / "notify"


def load(home: Home) -> list[Target]:
    text = read_text(file_of(home))
    if not text:
        return []
    try:
        return _Targets.model_validate_json(text).root
    except ValidationError:  # Its text would quote the file.
        raise Refused(f"{file_of(home)} is damaged. Delete it, and run `natsbus notify add` again.") from None


def _save(home: Home, targets: list[Target]) -> None:
    write_file(file_of(home), _Targets(targets).model_dump_json(indent=2))


def add(home: Home, url: str, label: str, *, text: bool, replies: ReplyTopic | None) -> Target:
    """Add a target. A URL that is there already only gets the new options."""
    with home.locked("notify"):
        targets = load(home)
        others = [one for one in targets if one.url != url]
        if len(others) >= MOST:
            raise Refused(f"A host has at most {MOST} targets. Remove one with `natsbus notify remove`.")
        new = Target(
            number=max((one.number for one in targets), default=0) + 1,
            url=url,
            label=label,
            key=secrets.token_hex(8),
            secret=secrets.token_hex(32),
        )
        known = next((one for one in targets if one.url == url), new)
        target = known.model_copy(update={"text": text, "replies": replies})
        _save(home, sorted([*others, target], key=lambda one: one.number))
    return target


def find(home: Home, typed: str) -> Target:
    """The target with this number or this URL, or the only one with this label."""
    targets = load(home)
    found = [one for one in targets if typed in (str(one.number), one.url)]
    found = found or [one for one in targets if typed == one.label]
    if len(found) != 1:
        raise NotFound("That names no single target. Give a number that `natsbus notify list` shows.")
    return found[0]


def remove(home: Home, typed: str) -> Target:
    with home.locked("notify"):
        target = find(home, typed)
        _save(home, [one for one in load(home) if one != target])
    for path in records_folder(home).glob(f"{target.key}.*"):
        path.unlink(missing_ok=True)
    return target
