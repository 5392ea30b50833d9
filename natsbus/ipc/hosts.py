"""The connections to the server that the node's callers share."""

from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from natsbus.bus.host import Host
from natsbus.core.caller import Caller, Tells, variables_that_tell
from natsbus.home.folder import Home

_KEPT = 4
_NOT_SHAPING = ("NATSBUS_HOME", "AB_HOME", "NATSBUS_SERVER")
_SHAPING_VARIABLES = ["HOME", *(name for name in variables_that_tell(Tells.BUS) if name not in _NOT_SHAPING)]
"""The variables that change what a `Host` does. The home itself is known."""


class Hosts:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._by_settings: dict[object, Host] = {}
        self._users: Counter[object] = Counter()

    @asynccontextmanager
    async def of(self, home: Home) -> AsyncIterator[Host]:
        """The bus as a caller sees it. Callers with the same settings share a connection and what has been cached."""
        given = home.caller.variables
        variables = {name: given[name] for name in _SHAPING_VARIABLES if name in given}
        settings = (home.settings, *variables.items())
        # Taking it out and putting it back moves it to the end.
        host = self._by_settings.pop(settings, None) or self._new_host(variables)
        self._by_settings[settings] = host
        self._users[settings] += 1
        try:
            await self._close_unused()
            yield host.seen_from(home)
        finally:
            self._users[settings] -= 1

    def _new_host(self, variables: dict[str, str]) -> Host:
        """Its caller is nobody, so no shared part can act as the first who came."""
        own = self._home.caller
        return Host(Home(Caller(None, variables, own.pid, own.parent_pid), self._home.path))

    async def _close_unused(self) -> None:
        unused = [settings for settings in list(self._by_settings)[:-_KEPT] if not self._users[settings]]
        hosts = [self._by_settings.pop(settings) for settings in unused]
        for host in hosts:
            await host.close()

    def serves(self, home: Home) -> bool:
        """Whether a caller means this node's bus."""
        if home.caller.variable("NATSBUS_URL") != self._home.caller.variable("NATSBUS_URL"):
            return False
        return home.path == self._home.path or home.path.resolve() == self._home.path.resolve()

    async def close(self) -> None:
        for host in list(self._by_settings.values()):
            await host.close()
