"""A task's diff as the page draws it: first the list of its files, and then one file at a time."""

import asyncio
from itertools import groupby

from natsbus.bus.host import Host
from natsbus.core.errors import NotFound
from natsbus.core.text import cut, one_line
from natsbus.report import diffs
from natsbus.report.clones import Clones
from natsbus.report.facts import Facts
from natsbus.runners.git.command import Git
from natsbus.web import markup
from natsbus.web.shapes import Diff, DiffLine, FileDiff

_FILES = 500
_LINES = 2000
_LINE_LENGTH = 2000


async def clone(host: Host, one: Facts) -> Git:
    git = await asyncio.to_thread(Clones(host).with_commits, one)
    if git is None:
        raise NotFound(f"No clone on {host.site.host} has these commits. Open the page on the host of its executor.")
    return git


async def of_task(host: Host, one: Facts) -> Diff:
    files = await asyncio.to_thread(diffs.files, await clone(host, one), one.code)
    return Diff(files=list(map(_printable, files[:_FILES])), count=len(files))


def _printable(file: diffs.ChangedFile) -> diffs.ChangedFile:
    names = {"path": one_line(file.path), "renamed_from": file.renamed_from and one_line(file.renamed_from)}
    return file.model_copy(update=names)


async def of_file(host: Host, one: Facts, number: int) -> FileDiff:
    git = await clone(host, one)

    def draw() -> FileDiff:
        files = diffs.files(git, one.code)
        if number >= len(files):
            raise NotFound(f"That diff has only {len(files)} files.")
        lines = diffs.lines(git, one.code, files[number])
        language = files[number].path.rpartition("/")[2].rpartition(".")[2]
        return FileDiff(lines=_coloured(lines[:_LINES], language), left_out=max(len(lines) - _LINES, 0))

    return await asyncio.to_thread(draw)


def _coloured(lines: list[diffs.Line], language: str) -> list[DiffLine]:
    """Each side of a hunk is coloured as a whole, since a string or a comment may span lines."""
    drawn = []
    for is_head, group in groupby(lines, lambda line: line.sign == "@"):
        hunk = [line._replace(text=cut(line.text, _LINE_LENGTH)) for line in group]
        hunks_language = "" if is_head else language
        old = iter(markup.code_lines([line.text for line in hunk if line.sign != "+"], hunks_language))
        new = iter(markup.code_lines([line.text for line in hunk if line.sign != "-"], hunks_language))
        for line in hunk:
            before = next(old) if line.sign != "+" else ""
            html = next(new) if line.sign != "-" else before
            drawn.append(DiffLine(sign=line.sign, number=line.number, html=html))
    return drawn
