"""Reading the files that travel with a message."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from natsbus.core.errors import Refused
from natsbus.core.message import MAX_BYTES, TOO_LARGE
from natsbus.core.text import quoted
from natsbus.core.views import Attachment
from natsbus.home import programs
from natsbus.home.folder import Home
from natsbus.home.identity import real_folder
from natsbus.home.repository import Repository

MAX_FILES = 100
_GIT_SEC = 10
_INSTEAD = "Name it in context_refs, or ask the user to send it with `natsbus send --context-file`."


def text_within_limit(data: bytes, name: str) -> str:
    if len(data) > MAX_BYTES:
        raise Refused(f"{name} is too large. {TOO_LARGE}")
    try:
        return data.decode("utf-8-sig").replace("\r\n", "\n")
    except UnicodeDecodeError:
        raise Refused(f"{name} is not UTF-8 text. Save it as UTF-8, or send its path instead.") from None


def attach(path: Path, name: str) -> Attachment:
    try:
        with path.open("rb") as file:
            return Attachment(name=name, content=text_within_limit(file.read(MAX_BYTES + 1), name))
    except OSError as error:
        raise Refused(f"Cannot attach {name}: {error.strerror}. Check the path.") from None


def from_workspace(home: Home, typed: Sequence[str]) -> list[Attachment]:
    """Attach files for a caller that no person supervises: only what lies in its workspace and git does not ignore."""
    if len(typed) > MAX_FILES:
        raise Refused(f"A message carries at most {MAX_FILES} files. Name the rest in context_refs.")
    repository = Repository.here(home, shell=False)
    attachments = []
    size = 0
    for one in typed:
        path = _inside(repository, one)
        attachments.append(attach(path, path.relative_to(repository.root).as_posix()))
        size += len(attachments[-1].content)
        if size > MAX_BYTES:
            raise Refused(TOO_LARGE)
    return attachments


def _inside(repository: Repository, typed: str) -> Path:
    caller = repository.caller._replace(folder=repository.folder)
    root = repository.root
    if "\0" in typed:
        raise Refused(f"{quoted(typed)} is not a path. Check it.")
    if caller.user_folder.is_relative_to(root):
        raise Refused(f"This session's folder, {root}, holds all of the user's files, so none is sent. {_INSTEAD}")
    path = real_folder(caller, typed)  # Links are followed, since it is the real file that would leave.
    if not path.is_relative_to(root):
        raise Refused(f"{quoted(typed)} lies outside the workspace {root}. {_INSTEAD}")
    if not path.is_file():
        raise Refused(f"{quoted(typed)} is not a file in {repository.folder}. Check the path.")
    in_git_itself = ".git" in (part.lower() for part in path.relative_to(root).parts)
    if in_git_itself or _ignored(repository, path):
        raise Refused(f"git ignores {quoted(typed)}, so it may hold secrets. {_INSTEAD}")
    return path


def _ignored(repository: Repository, path: Path) -> bool:
    if not (repository.root / ".git").exists():
        return False
    with suppress(programs.ProgramFailed):
        # It runs beside the file, so that a submodule's own rules apply.
        command = ["git", "check-ignore", "--quiet", "--", f"./{path.name}"]
        code = programs.run(command, repository.caller.variables, _GIT_SEC, cwd=path.parent).code
        if code in (0, 1):
            return code == 0
    raise Refused(f"git could not say whether it ignores {quoted(path.name)}, so it is not sent. {_INSTEAD}")
