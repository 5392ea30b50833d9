"""Which of the threads in one folder a terminal shows.

The daemon does not say. But a terminal shows one thread, and the daemon unloads a thread a minute after its terminal
has left it. So while there are no more threads than terminals, each has one. Where there are more and it is not
plain which one was left, none counts as shown until the daemon has unloaded the surplus.
"""

from collections.abc import Collection, Sequence

from natsbus.clients.waking.codex.terminals import Terminal

_UNLOADED_SEC = 90
"""A thread that is still loaded this long after it was left has probably been opened again."""


class Pairing:
    def __init__(self) -> None:
        self.shown: set[str] = set()
        """The threads that certainly have a terminal."""
        self.left: dict[str, float] = {}
        """The threads that have certainly lost theirs, and when."""
        self.follows: dict[str, str] = {}
        """For a thread that a clear began, the one that its terminal showed before."""
        self._pids: dict[str, int] = {}
        self._seen: set[str] = set()

    def update(self, threads: Collection[str], terminals: Sequence[Terminal], now: float) -> None:
        self._forget_all_but(threads)
        living = {terminal.pid for terminal in terminals}
        for thread, pid in list(self._pids.items()):
            if pid not in living:
                self._leave(thread, now)
        if not terminals:
            for thread in self.shown:
                self._leave(thread, now)

        unpaired = [thread for thread in threads if thread not in self._pids and thread not in self.left]
        free = [terminal for terminal in terminals if terminal.pid not in self._pids.values()]
        if len(unpaired) == 1 and len(free) == 1:
            self._pids[unpaired[0]] = free[0].pid
        elif len(unpaired) == 1 and not free:
            self._pair_after_clear(unpaired[0], terminals, now)
        elif not unpaired and len(free) == 1:
            self._pair_after_resume(free[0], now)

        in_use = {thread for thread in threads if thread not in self.left}
        self.shown = in_use if len(in_use) <= len(terminals) else set()
        self._seen = set(threads)

    def _forget_all_but(self, threads: Collection[str]) -> None:
        self.shown &= set(threads)
        self.left = {thread: when for thread, when in self.left.items() if thread in threads}
        self.follows = {thread: earlier for thread, earlier in self.follows.items() if thread in threads}
        self._pids = {thread: pid for thread, pid in self._pids.items() if thread in threads}

    def _leave(self, thread: str, now: float) -> None:
        self._pids.pop(thread, None)
        self.left[thread] = now

    def _pair_after_clear(self, new: str, terminals: Sequence[Terminal], now: float) -> None:
        """A thread has begun with no new terminal. It is in the one that was just typed into, if only one was."""
        is_news = new not in self._seen
        typed = {terminal.pid for terminal in terminals if terminal.just_typed}
        earlier = [thread for thread, pid in self._pids.items() if pid in typed]
        if is_news and len(earlier) == 1:
            self._pids[new] = self._pids[earlier[0]]
            self.follows[new] = earlier[0]
            self._leave(earlier[0], now)

    def _pair_after_resume(self, terminal: Terminal, now: float) -> None:
        """A terminal has no thread of its own. It may have opened one that was left, or still be starting."""
        ended = [thread for thread in self.left if thread not in self.follows.values()]
        if terminal.resumes and len(ended) == 1:
            reopened = ended
        else:
            reopened = [thread for thread, when in self.left.items() if now - when > _UNLOADED_SEC]
        if len(reopened) == 1:
            del self.left[reopened[0]]
            self._pids[reopened[0]] = terminal.pid
