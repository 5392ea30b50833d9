"""nats-server's configuration."""

import json
import textwrap
from pathlib import Path
from typing import NamedTuple

from natsbus.core.link_state import Tuning
from natsbus.core.message import MAX_PAYLOAD
from natsbus.home.links import Link, Links
from natsbus.home.settings import Settings
from natsbus.store.layout import mapping
from natsbus.store.sources import copy_mappings, forbidden
from natsbus.store.store import FORMAT

ACCOUNT_USER = "natsbus"
PING_SEC = 5
PING_MAX = 2
BUSY_SEC = 1800
"""The longest that a transfer may hold up a link. The largest message needs less at 64 kbit/s."""


def text(value: object) -> str:
    """A string in the server's syntax."""
    return json.dumps(str(value), ensure_ascii=False)


def client_url(port: int, token: str, links: Links) -> str:
    if _accepts_leaves(links):
        return f"nats://{ACCOUNT_USER}:{token}@127.0.0.1:{port}"
    return f"nats://{token}@127.0.0.1:{port}"


def server_config(
    host: str, settings: Settings, token: str, store: Path, folder: Path, links: Links, tuning: Tuning
) -> str:
    ping_max = BUSY_SEC // PING_SEC if tuning.long_timeout else PING_MAX
    return f"""\
# Written by `natsbus up`, which overwrites any change.
# Store format {FORMAT}. A change restarts the server, so every client reconnects and checks it.
server_name: {text(host)}

# Only this machine's programs connect, and only with the token.
listen: "127.0.0.1:{settings.port}"
{_authorization(token, links)}

# A message holds 4 MiB, and JSON escapes make it longer.
max_payload: {MAX_PAYLOAD}

# A dead connection is dropped in seconds, where the default takes minutes.
ping_interval: "{PING_SEC}s"
ping_max: {ping_max}

log_file: {text(folder / "server.log")}
logfile_size_limit: 5MB
logfile_max_num: 2

jetstream {{
  # Each host has a domain and a stream of its own, so it works alone.
  domain: {text(host)}
  store_dir: {text(store)}
  # Acknowledge a write only when it is on disk.
  sync_interval: always
  # Writes wait for the disk in one line. What does not fit is turned away.
  max_buffered_msgs: {settings.waiting_writes}
  # natsbus stops new mail before the disk is full. The server's own limit would also stop closing.
  max_file_store: 1000TB
}}

{_mappings(host, links)}
{_leafnodes(links, folder, tuning)}"""


def scratch_config(port: int, token: str, store: Path) -> str:
    """The configuration of a server that only copies a store."""
    return f"""\
listen: "127.0.0.1:{port}"
authorization {{ token: {text(token)} }}
max_payload: {2 * MAX_PAYLOAD}
jetstream {{ store_dir: {text(store)} }}
"""


class TlsPaths(NamedTuple):
    certificate: Path
    key: Path
    trusted: Path


def tls_files(links: Links, folder: Path) -> dict[Path, str]:
    """The PEM files that the configuration names, with their contents."""
    files: dict[Path, str] = {}
    for link in links.links:
        paths = tls_paths(link, folder)
        files[paths.certificate] = link.certificate
        files[paths.key] = link.key
        # The links that listen share their files, so the listener trusts the CA of each.
        files[paths.trusted] = files.get(paths.trusted, "") + link.peer_ca
    return files


def tls_paths(link: Link, folder: Path) -> TlsPaths:
    side = "listen" if link.listen else f"dial-{link.peer}"
    tls = folder / "tls"
    return TlsPaths(tls / f"{side}.cert.pem", tls / f"{side}.key.pem", tls / f"{side}.ca.pem")


def _accepts_leaves(links: Links) -> bool:
    return not links.leaf and any(link.listen for link in links.links)


def _list(subjects: list[str]) -> str:
    return "[\n" + "".join(f"  {text(subject)}\n" for subject in subjects) + "]"


def _block(head: str, *lines: str, brackets: str = "{}") -> str:
    """A named block in the server's syntax. Empty lines are left out."""
    opening = brackets[0]
    closing = brackets[1]
    body = textwrap.indent("\n".join(line for line in lines if line), "  ")
    return f"{head} {opening}\n{body}\n{closing}".lstrip()


def _mappings(host: str, links: Links) -> str:
    public, stored = mapping(host)
    lines = [
        "# What a plain client publishes on a public subject is stored like any other mail.",
        f"{text(public)}: {text(stored)}",
    ]
    if links.links:
        lines.append("# Only a host whose store has the same format can copy from this one.")
        lines += [f"{text(source)}: {text(destination)}" for source, destination in copy_mappings(host).items()]
    return _block("mappings", *lines)


def _authorization(token: str, links: Links) -> str:
    if not _accepts_leaves(links):
        return f"authorization {{ token: {text(token)} }}"
    own_user = f'{{ user: {ACCOUNT_USER}, password: {text(token)}, allowed_connection_types: ["STANDARD"] }}'
    leaf_users = [_leaf_user(links, link) for link in links.links if link.listen]
    why = "# Only users can have permissions, which a leaf that dials must have. So the token is a password here."
    return _block("authorization", why, _block("users:", own_user, *leaf_users, brackets="[]"))


def _leaf_user(links: Links, link: Link) -> str:
    """The user as which a leaf dials the hub."""
    to_leaf, from_leaf = _forbidden(links, link.peer)
    permissions = _block(
        "permissions",
        _block("publish", f"deny: {_list(from_leaf)}"),
        _block("subscribe", f"deny: {_list(to_leaf)}"),
    )
    return _block(
        "",
        f"user: {text('link-' + link.peer)}",
        f"password: {text(link.password)}",
        'allowed_connection_types: ["LEAFNODE"]',
        permissions,
    )


def _forbidden(links: Links, leaf: str) -> tuple[list[str], list[str]]:
    return forbidden(links.hub, leaf, [link.peer for link in links.links])


def _tls(link: Link, folder: Path) -> str:
    paths = tls_paths(link, folder)
    lines = [
        f"cert_file: {text(paths.certificate)}",
        f"key_file: {text(paths.key)}",
        f"ca_file: {text(paths.trusted)}",
        "timeout: 5",
    ]
    if link.listen:
        lines += ["# Refuse a dialler without this link's certificate.", "verify: true"]
    return _block("tls", *lines)


def _leafnodes(links: Links, folder: Path, tuning: Tuning) -> str:
    if not links.links:
        return ""
    lines = ["# A large message can take minutes to write on a slow link.", f'write_deadline: "{BUSY_SEC}s"']
    listening = [link for link in links.links if link.listen]
    if listening:
        lines += _listener(links, listening[0], folder)
    remotes = [_remote(links, link, folder, tuning) for link in links.links if not link.listen]
    if remotes:
        lines += ['reconnect: "400ms"', _block("remotes:", *remotes, brackets="[]")]
    return "\n" + _block("leafnodes", *lines) + "\n"


def _listener(links: Links, link: Link, folder: Path) -> list[str]:
    """The lines for the server's one listener, which all links that listen share."""
    lines = [
        f"listen: {text(link.listen)}",
        "# Without this, a dialler learns the listener's own address and bypasses its tunnel.",
        f"advertise: {text(link.address)}",
    ]
    if links.leaf:
        credentials = f"user: {text('link-' + links.host)}, password: {text(link.password)}"
        lines.append(f"authorization {{ {credentials} }}")
    lines.append(_tls(link, folder))
    return lines


def _remote(links: Links, link: Link, folder: Path, tuning: Tuning) -> str:
    """The block for a link that this host dials. The user is named after the leaf, whichever side dials."""
    leaf = links.leaf_of(link)
    url = f"tls://link-{leaf}:{link.password}@{link.address}"
    if link.peer in tuning.redials:
        # The server knows a remote by its URL, and dials a new one at a reload. The path means nothing else.
        url += f"/{tuning.redials[link.peer]}"
    lines = [f"url: {text(url)}", _tls(link, folder)]
    if not links.leaf:
        to_leaf, from_leaf = _forbidden(links, leaf)
        lines += [
            "# Mail crosses only by the streams copying each other, never by itself.",
            f"deny_exports: {_list(to_leaf)}",
            "# Who dials is no access control. This keeps the leaf from managing what is not its own.",
            f"deny_imports: {_list(from_leaf)}",
        ]
    return _block("", *lines)
