"""Where this host's dispatcher takes jobs. Sessions have to know that before it has seen a message."""

from collections.abc import Callable

from natsbus.core.address import fold
from natsbus.core.errors import Unreadable
from natsbus.home.folder import Home


def projects(home: Home) -> Callable[[str], bool]:
    """Tells of a project whether a running dispatcher takes its jobs."""
    if not home.dispatcher.held():
        return lambda _: False
    try:
        allowed = set(map(fold, home.config().get("dispatch", {}).get("allow", ())))
    except (
        Unreadable,
        OSError,
        AttributeError,
        TypeError,
    ):
        return lambda _: True  # The dispatcher holds its jobs until the file is corrected.
    return lambda project: project in allowed
