"""Names and addresses: what users type, and the subject tokens that they become."""

import re
from typing import NamedTuple

from natsbus.core.errors import Refused
from natsbus.core.text import quoted

SHARED = "_all"
"""The slug of an agent's shared box, which all its sessions see."""
MAX_NAME = 64

_NAME = r"[\w.+-]+"
# The host may stand before the session or after it: `kai@mini/web` or `kai/web@mini`.
_TYPED = re.compile(
    rf"@?(?P<agent>{_NAME})(?:@(?P<host>{_NAME}))?(?:/(?P<slug>{_NAME}))?(?:@(?P<host_at_end>{_NAME}))?"
)
_OTHER = re.compile(r"[^a-z0-9]+")


def fold(text: str) -> str:
    """Spell a text as a name: in lower case, with one `-` for each run of characters other than a-z and 0-9."""
    dashed = _OTHER.sub("-", text.lower()).strip("-")
    return dashed[:MAX_NAME].rstrip("-")


def name(text: str, what: str) -> str:
    """Fold a typed name, or refuse it. `what` says in the error which kind of name it is."""
    folded = fold(text)
    if not folded or len(text) > MAX_NAME:
        raise Refused(f"{quoted(text)} is not a valid {what} name. Use 1 to {MAX_NAME} of a-z, 0-9 and '-'.")
    return folded


class Address(NamedTuple):
    """A box: a session's, or an agent's shared one. The hub's addresses have no host."""

    agent: str
    slug: str = SHARED
    host: str = ""

    @classmethod
    def parse(cls, text: str) -> "Address":
        """Read a typed address. Its host is as typed; the directory decides where it leads."""
        match = _TYPED.fullmatch(text.strip())
        if not match or (match["host"] and match["host_at_end"]):
            raise Refused(
                f"{quoted(text)} is not an address. Write agent, agent/session or agent@host/session, "
                "such as kai/noi-calendar."
            )
        agent = name(match["agent"], "agent")
        slug = SHARED
        if match["slug"] and match["slug"].lower() != SHARED:
            slug = name(match["slug"], "session")
        typed_host = match["host"] or match["host_at_end"]
        host = name(typed_host, "host") if typed_host else ""
        return cls(agent, slug, host)

    @classmethod
    def exact(cls, text: str) -> "Address":
        """The inverse of `str`, for addresses that the bus wrote itself."""
        owner, _, slug = text.partition("/")
        agent, _, host = owner.partition("@")
        return cls(agent, slug or SHARED, host)

    @property
    def shared(self) -> bool:
        return self.slug == SHARED

    @property
    def channel(self) -> bool:
        return self.agent.startswith("#")

    @property
    def owner(self) -> str:
        """The agent with its host: `kai`, or `kai@mini`."""
        return f"{self.agent}@{self.host}" if self.host else self.agent

    @property
    def shared_box(self) -> "Address":
        return Address(self.agent, SHARED, self.host)

    @property
    def is_owners(self) -> bool:
        """Whether this is a box of the person whose bus it is. Such boxes on all hosts make up one inbox."""
        return self.agent == OWNER.agent and self.slug in (SHARED, OWNER.slug)

    @property
    def is_the_owner(self) -> bool:
        """Whether this is the session that the owner acts as, on any host."""
        return self.agent == OWNER.agent and self.slug == OWNER.slug

    @property
    def tokens(self) -> str:
        """The two tokens that stand for this box in a subject."""
        return f"{self.owner}.{self.slug}"

    @property
    def key(self) -> str:
        """The two tokens that stand for this box in a KV key, which has no room for a host's `@` or a channel's `#`."""
        return f"{self.agent.removeprefix('#')}.{self.slug}"

    def __str__(self) -> str:
        return self.owner if self.shared else f"{self.owner}/{self.slug}"


EXTERNAL = Address("external")
"""The sender of whatever a plain NATS client publishes."""

SYSTEM = Address("natsbus")
"""The sender of the bus's own notices."""

OWNER = Address("owner", "page")
"""The session of the person whose bus it is: the page, and `--as owner`. Agents write to its shared box."""

OWNER_ALIASES = ("human", "user")
"""These names mean the owner too, unless an agent has them."""


class Site(NamedTuple):
    """Where this host stands: its name, its hub's, and whether it has links."""

    host: str
    hub: str
    linked: bool = False

    def on(self, host: str, address: Address) -> Address:
        """The address on the named host."""
        return Address(address.agent, address.slug, "" if host == self.hub else host)

    def here(self, address: Address) -> Address:
        """The address on this host."""
        return self.on(self.host, address)

    def host_of(self, address: Address) -> str:
        return address.host or self.hub

    def holds(self, address: Address) -> bool:
        """Whether the box is on this host."""
        return self.host_of(address) == self.host

    def keeps(self, address: Address) -> bool:
        """Whether the box's mail can be answered and closed here. The owner's can on every host."""
        return self.holds(address) or address.is_owners
