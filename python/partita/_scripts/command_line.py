"""The words after `partita run`, where they name a script. `partita_cli::script` has the help."""

from __future__ import annotations

import os
import sys
from dataclasses import dataclass, field

#: Whether each option takes a value.
_OWN = {
    "--explain": False,
    "--verify": False,
    "--report": True,
    "--memory": True,
    "--devices": True,
}
_OF_LAUNCH = {
    "-n": True,
    "--ranks": True,
    "--cluster": True,
    "--launcher": True,
    "--dry-run": False,
}
_OPTIONS = {**_OWN, **_OF_LAUNCH, "-m": True}


class UsageError(Exception):
    """The command line is at fault."""


@dataclass
class Request:
    """What to run, and how."""

    #: A path, the name of a module, or `-` for standard input.
    target: str = ""
    is_module: bool = False
    arguments: list[str] = field(default_factory=list)
    #: An option that takes no value has an empty one.
    options: dict[str, str] = field(default_factory=dict)
    #: The options for `partita launch`, if ranks are to be started.
    launch: list[str] = field(default_factory=list)

    @property
    def for_python(self) -> list[str]:
        """The words that would follow `python`."""
        return [*["-m"] * self.is_module, self.target, *self.arguments]

    def as_launch(self) -> list[str]:
        options = [f"{name}={value}" if value else name for name, value in self.options.items()]
        options += ["--"] * (self.target != "-" and self.target.startswith("-"))
        rank = [sys.executable, "-m", "partita", "run", *options, *self.for_python]
        return ["launch", *self.launch, *rank]


def _split(word: str) -> tuple[str, str | None]:
    """An option's name, and the value that is joined to it."""
    if word.startswith("--"):
        name, equals, value = word.partition("=")
        return name, value if equals else None
    return word[:2], word[2:] or None


def _has_main(folder: str) -> bool:
    return os.path.isfile(os.path.join(folder, "__main__.py"))


def is_for_script(words: list[str]) -> bool:
    """The first word tells a script from a bundle, as it does in `partita_cli::script`."""
    first = words[0] if words else ""
    if first.startswith("-"):
        return first == "-" or _split(first)[0] in _OPTIONS
    if os.path.isdir(first):
        return _has_main(first)
    return first.endswith(".py") or os.path.exists(first)


def parse(words: list[str]) -> Request | None:
    """Options end at the script's name. There is no request if they ask for help."""
    request, rest = Request(), list(words)
    while rest and rest[0].startswith("-") and rest[0] != "-":
        word = rest.pop(0)
        name, value = _split(word)
        if word == "--":
            break
        if word in ("-h", "--help"):
            return None
        if name not in _OPTIONS:
            raise UsageError(f"{word} is not an option for scripts; see `partita run --help`")
        if not _OPTIONS[name] and value is not None:
            raise UsageError(f"{name} takes no value")
        if _OPTIONS[name] and value is None and rest:
            value = rest.pop(0)
        if _OPTIONS[name] and (not value or value.startswith("-")):
            raise UsageError(f"{name} needs a value")
        if name == "-m":
            request.is_module, rest = True, [value or "", *rest]
            break
        if name in _OWN:
            request.options[name] = value or ""
        else:
            request.launch += [name, value] if value else [name]
    if not rest:
        raise UsageError("give a script after the options, or -m MODULE, or - for standard input")
    request.target, *request.arguments = rest
    return request


def check_target(request: Request) -> None:
    """Only for the process that needs it, since other ranks may not see the file."""
    target = request.target
    if request.is_module or target == "-":
        return
    if os.path.isdir(target) and not _has_main(target):
        raise UsageError(f"{target} has no __main__.py, and a saved plan takes other options")
    try:
        os.stat(target)
    except OSError as error:
        raise UsageError(f"cannot open {target}: {error.strerror}") from None
