"""The night's scripted models. Each reads its prompt on standard input, as a real one does."""

import json
import os
import re
import sys
import time
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path

from natsbus.demo.night.backlog import BACKLOG, files_for

_EXTRAS = Path("shop/__init__.py")


def spent(prompt: str) -> None:
    print("You have hit your usage limit.", file=sys.stderr)
    sys.exit(os.EX_TEMPFAIL)


def writer(prompt: str, laptop_closed: str) -> None:
    """It waits for the file `laptop_closed`, so that all the work is done at night."""
    request = prompt.partition("\n## The request")[2].split("\n\n")[1]
    (item,) = [one for one in BACKLOG if request.startswith(one.text)]
    Path(laptop_closed).with_name(f"begun-{item.name}").touch()
    while not Path(laptop_closed).exists():
        time.sleep(0.05)
    if not item.formula:
        print("I could not do this: the project has no account with any bank.")
        return
    for path, content in files_for(item, is_first_try="Put this right" not in prompt).items():
        Path(path).write_text(content)
    if item.is_extra:  # In a conflict, this keeps the names of both sides.
        extras = sorted({item.name, *re.findall(r'"(\w+)"', _EXTRAS.read_text())})
        _EXTRAS.write_text(f"EXTRAS = {extras}\n".replace("'", '"'))
    print(f"Added shop/{item.name}.py, with a test.")


def critic(prompt: str) -> None:
    lacks_docstring = re.search(r"^\+def .*\n\+    return", prompt, re.MULTILINE)
    print("Say in a docstring what the function does.\nCHANGES" if lacks_docstring else "APPROVE")


def count_words(model: str, prompt: str, answer: str) -> None:
    """These models take each word for a token."""
    counts = {"model": model, "input": len(prompt.split()), "output": len(answer.split())}
    print("natsbus-tokens:", json.dumps(counts), file=sys.stderr)


if __name__ == "__main__":
    name, *arguments = sys.argv[1:]
    asked = sys.stdin.read()
    with redirect_stdout(StringIO()) as answer:
        globals()[name](asked, *arguments)
    print(answer.getvalue(), end="", flush=True)
    count_words(name, asked, answer.getvalue())
