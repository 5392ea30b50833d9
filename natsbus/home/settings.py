"""The settings at the top of `config.toml`."""

from pathlib import Path
from typing import Any, NamedTuple

from natsbus.core.errors import Refused
from natsbus.core.text import quoted

_RANGES = {
    "port": (1, 65535),
    "http_port": (1, 65535),
    "replicas": (1, 5),
    "wake_cap": (1, 10_000),
    "retention_days": (0.00001, 1e6),
    "min_free_mb": (1, 10**9),
    "wait_quiet_hours": (0.0001, 1e6),
    "session_ttl_min": (0.001, 1e8),
    "gone_grace_sec": (0, 1e8),
    "stall_min": (0.0001, 1e8),
    "max_spawned": (0, 1000),
    "worker_start_sec": (0.01, 1e8),
    "blocked_sec": (0, 1e8),
    "waiting_writes": (100, 10**6),
}


class Settings(NamedTuple):
    port: int = 0
    """Zero until the first `up` has chosen one, like `http_port`."""
    http_port: int = 0
    replicas: int = 1
    wake_cap: int = 30
    wait_quiet_hours: float = 72.0
    session_ttl_min: float = 240.0
    retention_days: float = 30.0
    min_free_mb: int = 0
    """Zero stands for 256, or a quarter of a smaller disk."""
    gone_grace_sec: float = 30.0
    stall_min: float = 15.0
    max_spawned: int = 8
    worker_start_sec: float = 30.0
    """How long a spawned client may take to begin its first turn."""
    blocked_sec: float = 60.0
    """How long a client stands at a permission prompt before the owner is told."""
    waiting_writes: int = 100_000
    """How many writes may wait for the disk. A plain publish beyond that is lost."""

    @property
    def retention_sec(self) -> float:
        return self.retention_days * 86400

    @classmethod
    def parse(cls, table: dict[str, Any], path: Path, session_ttl_min: str | None = None) -> "Settings":
        values = {key: _number(key, table[key], f"{key} in {path}") for key in cls._fields if key in table}
        if session_ttl_min:
            values["session_ttl_min"] = _number("session_ttl_min", session_ttl_min, "AB_SESSION_TTL_MIN")
        return cls(**values)


def _number(key: str, value: object, where: str) -> Any:
    low, high = _RANGES[key]
    shape = type(Settings._field_defaults[key])
    try:
        if low <= (number := shape(str(value))) <= high:
            return number
    except ValueError:
        pass
    noun = "whole number" if shape is int else "number"
    raise Refused(f"{where} must be a {noun} from {low:g} to {high:g}, not {quoted(value)}.")
