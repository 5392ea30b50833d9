"""nats-server's configuration."""

import json
from pathlib import Path

from natsbus.model.message import MAX_PAYLOAD
from natsbus.store.layout import mapping


def text(value: object) -> str:
    """A string in the server's syntax."""
    return json.dumps(str(value), ensure_ascii=False)


def server_config(host: str, port: int, token: str, store: Path, log: Path) -> str:
    public, stored = mapping(host)
    return f"""\
# Written by `natsbus up`, which overwrites any change.
server_name: {text(host)}

# Only this machine's programs connect, and only with the token.
listen: "127.0.0.1:{port}"
authorization {{ token: {text(token)} }}

# A message holds 4 MiB, and JSON escapes make it longer.
max_payload: {MAX_PAYLOAD}

# A dead connection is dropped in seconds, where the default takes minutes.
ping_interval: "5s"
ping_max: 2

log_file: {text(log)}
logfile_size_limit: 5MB
logfile_max_num: 2

jetstream {{
  domain: {text(host)}
  store_dir: {text(store)}
  # Acknowledge a write only when it is on disk.
  sync_interval: always
}}

# What a plain client publishes on a public subject is stored like any other mail.
mappings {{ {text(public)}: {text(stored)} }}
"""
