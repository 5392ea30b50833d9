"""Typed commands as lists of words. No shell ever sees one."""

import shlex

from natsbus.core.errors import Refused
from natsbus.core.text import quoted

MAX_COMMAND = 2000
SHELL_OPERATORS = frozenset(("&&", "||", ";", "|", "&", ">", ">>", "<", "2>&1"))


def split(command: str) -> list[str]:
    if len(command) > MAX_COMMAND or "\0" in command:
        raise Refused(f"A command is text of at most {MAX_COMMAND} characters. Put a longer one in a script.")
    try:
        words = shlex.split(command)
    except ValueError as error:
        raise Refused(f"Cannot read the command {quoted(command)}: {error}. Correct its quotes.") from None
    if not words or not words[0]:
        raise Refused("The command is empty. Give one such as 'pytest -x'.")
    return words


def starts_with(command: str, prefix: str) -> bool:
    wanted = split(prefix)
    return split(command)[: len(wanted)] == wanted
