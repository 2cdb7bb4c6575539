"""Reads the manual's pages: their code blocks, headings, links and commands."""

import os
import re
import shlex
import sys
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
_PAGES = ("*.md", "docs/**/*.md", "examples/README.md", "fuzz/README.md")
PAGES = sorted(page for pattern in _PAGES for page in ROOT.glob(pattern))

_BLOCK = re.compile(
    r"^(?:<!-- (?P<mark>file|not run): (?P<detail>[^\n]+) -->\n)?"
    r"```(?P<language>[^\n]*)\n(?P<text>.*?)^```$"
    r"|^<!-- setup\n(?P<setup>.*?)^-->$",
    re.MULTILINE | re.DOTALL,
)


class Block(NamedTuple):
    language: str
    text: str
    line: int
    file: str | None = None
    """The name under which the reader saves it."""
    excuse: str | None = None
    """Why it is not run."""


def blocks(page):
    text = page.read_text()
    for found in _BLOCK.finditer(text):
        part = "text" if found["setup"] is None else "setup"
        line = text.count("\n", 0, found.start(part)) + 1
        language = found["language"] if part == "text" else "python"
        marks = {found["mark"]: found["detail"]}
        yield Block(language, found[part], line, marks.get("file"), marks.get("not run"))


def prose(page):
    return _BLOCK.sub("", page.read_text())


def anchors(page):
    """The names that GitHub gives the page's headings."""
    titles = re.findall(r"^#+ (.*)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def links(page):
    """Each link within the repository, as a file and an anchor that may be empty."""
    for target in re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`]*`", "", prose(page))):
        if "://" not in target:
            path, _, anchor = target.partition("#")
            yield (page.parent / path).resolve() if path else page, anchor


def commands_in(folder):
    """A `PATH` on which the commands that a reader types are those of this environment."""
    commands = {
        "python": [sys.executable],
        "partita": [sys.executable, "-m", "partita"],
        "mpiexec": ["mpiexec.openmpi", "--oversubscribe"],
    }
    for command, words in commands.items():
        (folder / command).write_text(f'#!/bin/sh\nexec {shlex.join(words)} "$@"\n')
        (folder / command).chmod(0o755)
    return f"{folder}{os.pathsep}{os.environ['PATH']}"
