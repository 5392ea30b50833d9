"""Everything that natsbus raises. Each message gives the cause and what to do next."""


class BusError(Exception):
    """The base of all natsbus errors."""

    exit_code = 1


class Refused(BusError):
    """The input or a rule forbids the call. Nothing was stored."""


class Misused(BusError):
    """A command's options do not go together."""

    exit_code = 2


class NotFound(Refused):
    """No such agent, host, message, thread or wait."""


class Unreadable(Refused):
    """The roster or `config.toml` cannot be understood as it is now. It says nothing about what is allowed."""


class StoreFull(Refused):
    """There is no room for the write."""


class Unreachable(BusError):
    """The server did not answer.

    `uncertain` is true when a write may have been stored all the same. A send then carries the `key`
    with which it is safe to repeat.
    """

    exit_code = 3

    def __init__(self, message: str, *, uncertain: bool = False, key: str | None = None) -> None:
        super().__init__(message)
        self.uncertain = uncertain
        self.key = key


class Sandboxed(Unreachable):
    """The system forbids this process to connect at all. Starting the bus would not help."""


class NotMigrated(Unreachable):
    """The store has an older format. It can be used once a node of this natsbus has started."""


class NothingSent(Unreachable):
    """The server did not answer, and the message was certainly not stored."""

    @classmethod
    def unless_known(cls, error: Unreachable) -> Unreachable:
        """For an outage outside the write itself. An error that already tells what became of the message stays."""
        if error.key or isinstance(error, cls):
            return error
        return cls(f"{error} Nothing was sent, so it is safe to repeat.")
