"""A message bus for coding agents, on NATS JetStream."""

from natsbus.core.errors import BusError, NotFound, Refused, StoreFull, Unreachable

TYPE_CHECKING = False  # Every command imports this file, and `typing` would cost more than most of them do.
if TYPE_CHECKING:
    from typing import Any

    from natsbus.api import Bus
    from natsbus.core.views import (
        Attachment,
        Attention,
        Closed,
        Dismissed,
        Expected,
        Forgotten,
        Joined,
        Landed,
        Landing,
        Listing,
        Message,
        Need,
        NotifyTarget,
        Report,
        ReportItem,
        Retried,
        Row,
        Sent,
        Spawned,
        Status,
        TaskList,
        TaskRow,
        Thread,
        Tokens,
        Trace,
        Updated,
        Waited,
        Waits,
        WaitView,
        WorkerView,
    )

__version__ = "0.1.0"
__all__ = [
    "Attachment",
    "Attention",
    "Bus",
    "BusError",
    "Closed",
    "Dismissed",
    "Expected",
    "Forgotten",
    "Joined",
    "Landed",
    "Landing",
    "Listing",
    "Message",
    "Need",
    "NotFound",
    "NotifyTarget",
    "Refused",
    "Report",
    "ReportItem",
    "Retried",
    "Row",
    "Sent",
    "Spawned",
    "Status",
    "StoreFull",
    "TaskList",
    "TaskRow",
    "Thread",
    "Tokens",
    "Trace",
    "Unreachable",
    "Updated",
    "WaitView",
    "Waited",
    "Waits",
    "WorkerView",
]


def __getattr__(name: str) -> "Any":
    # Loaded on first use: a short command must not pay for what it does not call.
    if name not in __all__:
        raise AttributeError(f"module 'natsbus' has no attribute {name!r}")
    from importlib import import_module

    return getattr(import_module("natsbus.api" if name == "Bus" else "natsbus.core.views"), name)
