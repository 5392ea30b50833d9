"""The agent clients that natsbus knows. To add one, write its file beside these and list it here."""

from natsbus.clients.makes.claude import Claude
from natsbus.clients.makes.client import Client
from natsbus.clients.makes.codex import Codex
from natsbus.clients.makes.cursor import Cursor
from natsbus.clients.makes.gemini import Gemini
from natsbus.clients.makes.opencode import OpenCode
from natsbus.core.terms import Terms

__all__ = ["CLIENTS", "DEFAULT_CLIENT", "NAMES", "Client"]

CLIENTS: dict[str, Client] = {client.name: client for client in (Claude(), Codex(), Gemini(), OpenCode(), Cursor())}
DEFAULT_CLIENT = CLIENTS[Claude.name]

_ALIASES = {alias: client.name for client in CLIENTS.values() for alias in client.aliases}
NAMES = Terms("client", " ".join(CLIENTS), _ALIASES)
