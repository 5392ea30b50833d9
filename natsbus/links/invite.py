"""The invite: a file that carries the leaf's side of a link from the hub."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from natsbus.core import records
from natsbus.core.errors import Refused
from natsbus.home.folder import write_file
from natsbus.home.links import Link

_FORMAT = 1
_AGAIN = "On the hub, run `natsbus link remove NAME` and `natsbus link add` for a new one."


class Invite(NamedTuple):
    host: str
    """The name that the leaf takes."""
    leaf_dials: bool
    link: Link
    closed: tuple[str, ...] = ()
    """For a host that pairs again: the mark keys of the mail that it had closed."""


def _checksum(body: Any) -> str:
    return hashlib.sha256(json.dumps(body, sort_keys=True).encode()).hexdigest()


def write_invite(path: Path, invite: Invite) -> None:
    body = records.dump(invite)
    document = {"natsbus_invite": _FORMAT, "sha256": _checksum(body), "body": body}
    write_file(path, json.dumps(document, indent=1) + "\n")


def read_invite(path: Path) -> Invite:
    try:
        document = json.loads(path.read_bytes())
        if document["natsbus_invite"] > _FORMAT:
            raise Refused(f"{path} is from a newer natsbus. Upgrade natsbus on this host.")
        if "used" in document:
            raise already_used(path)
        if _checksum(document["body"]) != document["sha256"]:
            raise ValueError(path)
        return records.load(Invite, document["body"], link=Link)
    except (ValueError, TypeError, KeyError, RecursionError):
        raise Refused(f"{path} is damaged, or is no invite. Copy it from the hub again.") from None


def already_used(path: Path) -> Refused:
    return Refused(f"The invite {path} was already used. {_AGAIN}")


def spend_invite(path: Path) -> None:
    """Take the secrets out of the file."""
    # The file may be on a read-only medium. The hub still accepts only one home for the invite.
    with suppress(OSError):
        write_file(path, json.dumps({"natsbus_invite": _FORMAT, "used": True}) + "\n")
