"""The changes that set a client up, or undo that."""

import difflib
import os
import stat
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from natsbus.clients.makes import CLIENTS, Client
from natsbus.clients.setup import entries, originals, saving
from natsbus.clients.setup.config import Config, read_exactly
from natsbus.clients.setup.options import Options
from natsbus.clients.setup.originals import Original
from natsbus.clients.setup.skill import MARK, skill
from natsbus.core.errors import Refused
from natsbus.home.folder import write_file

_OWNER_ONLY = 0o600


class Change(NamedTuple):
    """What happens to one file. An empty text stands for no file."""

    path: Path
    before: str = ""
    after: str = ""
    secret: bool = False
    """The file holds the bus's HTTP token."""
    private: bool = False
    """The client keeps this file readable by its owner alone."""
    fault: str | None = None
    """Why the file is left alone."""
    original: Original | None = None
    """What `--remove` will need in order to give back the text from before."""
    dropped: tuple[str, ...] = ()
    """What the user had added to natsbus's entries, and cannot stay. The text from before is then kept in the home."""

    @property
    def action(self) -> str:
        if self.fault:
            return "skipped"
        if self.before == self.after:
            return "unchanged"
        if not self.after:
            return "deleted"
        if not self.before:
            return "created"
        return "updated"

    @property
    def alters_file(self) -> bool:
        return not self.fault and self.before != self.after

    def diff(self) -> str:
        """A diff with no context, because the lines around a change are often other servers' secrets."""
        name = str(self.path)
        lines = difflib.unified_diff(self.before.splitlines(), self.after.splitlines(), name, name, n=0, lineterm="")
        return "\n".join(lines)


def plan(client: Client, options: Options, *, remove: bool = False, together: Collection[Client] = ()) -> list[Change]:
    """One change for each of the client's files. Nothing is written.

    `together` are the other clients that the same command sets up or removes.
    """
    files = client.files(options.home.caller, options.project)
    paths = dict.fromkeys(path for path in files if path)  # one file may hold both the server and the hooks
    changes = []
    for path in paths:
        try:
            saving.require_whole(path)
            if path == files.skill:
                wanted = not remove and not _borrows_skill(client, options, together)
                change = _plan_own_file(path, MARK, skill(client, options) if wanted else "")
            elif path == files.plugin:
                change = _plan_own_file(path, entries.PLUGIN_MARK, "" if remove else entries.plugin(client, options))
            else:
                change = _plan_config(path, client, options, remove)
                change = change._replace(dropped=_dropped(change, client))
        except Refused as error:
            change = Change(path, fault=str(error))
        changes.append(change)
    changes += _plan_borrowers(client, options, remove, together)
    return _all_or_nothing(changes)


def _all_or_nothing(changes: list[Change]) -> list[Change]:
    """A client that is half set up is worse than one that is not, so one fault leaves all its files as they were."""
    if not any(change.fault for change in changes):
        return changes
    return [Change(change.path, change.before, change.before, fault=change.fault) for change in changes]


def _plan_config(path: Path, client: Client, options: Options, remove: bool) -> Change:
    config = Config(path)
    before = config.before
    private = path.name in client.private_files
    if remove:
        stripped = _without_natsbus(path, before, client, options)
        after = originals.restored(options.home, path, stripped) if stripped != before else before
        return Change(path, before, after, private=private)

    is_first_time = not config.server(client.servers_key) and not config.hooks()
    files = client.files(options.home.caller, options.project)
    if path == files.server:
        if client.schema and not before:
            config.put("$schema", client.schema)
        config.set_server(client, entries.server(client, options))
        if not options.allow:
            config.distrust_server(client)
    if path == files.hooks:
        config.set_hooks(entries.hooks(client, options))
    if client.rule and path == files.rules:
        if options.allow:
            config.add_rule(client.rule)
        else:
            config.remove_rule(client.rule)
    after = config.text()

    original = None
    if is_first_time:
        original = originals.difference(_without_natsbus(path, after, client, options), before)
    secret = options.http is not None and path == files.server
    return Change(path, before, after, secret=secret, private=private, original=original)


def _dropped(change: Change, client: Client) -> tuple[str, ...]:
    if not change.alters_file:
        return ()
    before = Config(change.path, change.before).additions(client)
    after = Config(change.path, change.after).additions(client)
    return tuple(sorted(before - after))


def _without_natsbus(path: Path, text: str, client: Client, options: Options) -> str:
    files = client.files(options.home.caller, options.project)
    config = Config(path, text)
    is_set_up = config.server(client.servers_key) or config.hooks()
    if path == files.server:
        config.remove_server(client.servers_key)
    if path == files.hooks:
        config.set_hooks({})
    if client.rule and path == files.rules and is_set_up:  # A rule that stands alone is the user's own.
        config.remove_rule(client.rule)
    return config.text()


def _plan_own_file(path: Path, mark: str, text: str) -> Change:
    """The change to a file that is all natsbus's, for as long as it has the mark."""
    before = read_exactly(path)
    if before and mark not in before:
        return Change(path, before, before)
    return Change(path, before, text)


def _lenders(client: Client, options: Options) -> list[Client]:
    """The clients whose skill this one would load beside its own."""
    caller = options.home.caller
    folders = client.other_skills_folders(caller, options.project)
    return [other for other in CLIENTS.values() if other.skills_folder(caller, options.project) in folders]


def _has_skill(client: Client, options: Options) -> bool:
    return client.files(options.home.caller, options.project).skill.is_file()


def _borrows_skill(client: Client, options: Options, together: Collection[Client]) -> bool:
    return any(lender in together or _has_skill(lender, options) for lender in _lenders(client, options))


def _plan_borrowers(client: Client, options: Options, remove: bool, together: Collection[Client]) -> Iterator[Change]:
    """A client that loads this one's skill loses its own copy, and gets one again when this one is removed."""
    caller = options.home.caller
    for borrower in CLIENTS.values():
        lenders = _lenders(borrower, options)
        if client not in lenders or borrower in together:
            continue
        files = borrower.files(caller, options.project)
        with suppress(Refused):  # A fault in another client's files does not hold this one up.
            text = ""
            if remove:
                has_another = any(_has_skill(lender, options) for lender in lenders if lender is not client)
                text = read_exactly(client.files(caller, options.project).skill)
                if has_another or MARK not in text or not Config(files.server).server(borrower.servers_key):
                    continue
            change = _plan_own_file(files.skill, MARK, text)
            if change.alters_file:
                yield change


def apply(changes: list[Change], options: Options, *, remove: bool = False) -> list[Change]:
    """Make all of a client's changes, or none. The one that failed comes back with its fault."""
    changes = _all_or_nothing(list(map(_unless_outdated, changes)))
    for position, change in enumerate(changes):
        made = _apply(change, options)
        if made.fault and not change.fault:
            for earlier in reversed(changes[:position]):
                _apply(Change(earlier.path, earlier.after, earlier.before), options)
            return _all_or_nothing([*changes[:position], made, *changes[position + 1 :]])

    for change in changes:
        with suppress(OSError):  # Without its record, `--remove` leaves a file that means the same.
            if change.original:
                originals.keep(options.home, change.path, change.original)
            elif remove and change.alters_file:
                originals.forget(options.home, change.path)
    return changes


def _unless_outdated(change: Change) -> Change:
    """A client that is running saves its own files, and what it has just saved must not be overwritten."""
    with suppress(Refused):
        if not change.alters_file or read_exactly(change.path) == change.before:
            return change
    return change._replace(fault="another program is changing it")


def _apply(change: Change, options: Options) -> Change:
    """Make a change, and give it back with a fault if it failed. The folders that it empties go too."""
    root = options.project or options.home.caller.user_folder
    path = change.path
    try:
        if change.dropped:
            options.home.create()
            write_file(originals.copy_path(options.home, path, change.before), change.before)
        if not change.alters_file:
            if change.secret and not change.fault:
                path.chmod(_OWNER_ONLY)
        elif path.exists() and not os.access(path, os.W_OK):
            return change._replace(fault="it is read-only")
        elif change.after or saving.is_linked(path):
            _write(change)
        else:
            path.unlink()
            _remove_empty_folders(path.parent, root)
    except OSError as error:
        return change._replace(fault=f"it cannot be written ({error.strerror})")
    return change


def _write(change: Change) -> None:
    path = change.path
    text = change.after
    # A linked file is never deleted, so it must stay a valid file.
    if not text and path.suffix in (".json", ".jsonc"):
        text = "{}\n"

    if change.secret or change.private:
        mode = _OWNER_ONLY
    elif path.exists():
        mode = stat.S_IMODE(path.stat().st_mode)
    else:
        mode = 0o644
    saving.save(path, text.encode(errors="backslashreplace"), mode)


def _remove_empty_folders(folder: Path, root: Path) -> None:
    with suppress(OSError):  # the first folder that is not empty ends it
        while root in folder.parents:
            folder.rmdir()
            folder = folder.parent
