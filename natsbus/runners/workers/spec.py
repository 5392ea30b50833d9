"""What a spawn asks for besides its task. It travels with the delegation, so that a retry can spawn again."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from natsbus.clients.makes import NAMES
from natsbus.core import records
from natsbus.core.address import name
from natsbus.core.errors import Refused
from natsbus.core.text import quoted

_MAX_MODEL = 200


class WorkerSpec(NamedTuple):
    client: str = ""
    model: str = ""
    """In the client's own words."""
    slug: str = ""
    worktree: bool = False
    branch: str = ""
    project: str = ""
    """The folder to start from. Another host takes that of its own project instead."""

    @classmethod
    def load(cls, document: Mapping[str, Any]) -> "WorkerSpec":
        return records.load_fitting(cls, document)

    def checked(self) -> "WorkerSpec":
        model = self.model
        is_one_word = model.isprintable() and not set(model) & {" ", ","} and len(model) <= _MAX_MODEL
        if not is_one_word or model.startswith("-"):
            raise Refused(f"{quoted(model)} is no model for a worker. Name one, as its client's --model takes it.")
        return self._replace(client=NAMES.parse(self.client), slug=self.slug and name(self.slug, "session"))
