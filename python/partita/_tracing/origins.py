"""Which code is the user's own, and so is cloned, and which is a library's."""

from __future__ import annotations

import functools
import os
import site
import sys
import sysconfig
from collections.abc import Iterable
from types import CodeType, ModuleType
from typing import Any

import numpy as np

_real_path = functools.lru_cache(maxsize=1024)(os.path.realpath)


def _folder(path: str) -> str:
    return os.path.join(_real_path(path), "")


def _real(file: str) -> str:
    """As `os.path.realpath`, which is slow, but resolving each folder only once."""
    folder, name = os.path.split(file)
    return _real_path(file) if os.path.islink(file) else _folder(folder) + name


_OURS = (_folder(os.path.dirname(os.path.dirname(__file__))), _folder(os.path.dirname(np.__file__)))
_INSTALLED = tuple(
    _folder(path)
    for path in (sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages())
)
#: A cluster's modules put such folders on `PYTHONPATH`, where `site` does not know of them.
_PACKAGE_FOLDERS = ("/site-packages/", "/dist-packages/")


class UserCode:
    """Everything that is not installed, and the package of the traced function even if it is."""

    def __init__(self, function: Any) -> None:
        code = getattr(function, "__code__", None)
        #: Where the traced function is defined.
        self.entry = f"{code.co_filename}:{code.co_firstlineno}" if code else repr(function)
        package = sys.modules.get((getattr(function, "__module__", "") or "").partition(".")[0])
        self._own = tuple(_folder(path) for path in getattr(package, "__path__", ()))
        self._files = {code.co_filename: True} if code and not is_ours(code.co_filename) else {}

    @classmethod
    def of_script(cls, name: str, installed: Iterable[str] = ()) -> UserCode:
        """For a script or a notebook. The `installed` files and folders are the user's too."""
        user = cls(None)
        user.entry = f"{name}:1"
        user._own = tuple(_folder(it) if os.path.isdir(it) else _real(it) for it in installed)
        return user

    def wrote(self, code: CodeType) -> bool:
        return self.owns_file(code.co_filename)

    def owns_class(self, kind: type) -> bool:
        return self.owns_module(sys.modules.get(kind.__module__))

    def owns_module(self, module: ModuleType | None) -> bool:
        if module is None:
            return True
        file = vars(module).get("__file__") or next(iter(vars(module).get("__path__", ())), None)
        if file is None:
            return module.__name__ not in sys.builtin_module_names
        return not file.endswith((".so", ".pyd")) and self.owns_file(file)

    def owns_file(self, file: str) -> bool:
        if file not in self._files:
            path = _real(file)
            installed = path.startswith(_INSTALLED) or any(it in path for it in _PACKAGE_FOLDERS)
            installed = installed and not path.startswith(self._own)
            self._files[file] = not (installed or is_ours(file) or file.startswith("<frozen "))
        return self._files[file]


@functools.lru_cache(maxsize=1024)
def is_ours(file: str) -> bool:
    """Whether the file belongs to Partita or to NumPy."""
    return _real(file).startswith(_OURS)


def is_partita(file: str) -> bool:
    return _real(file).startswith(_OURS[0])


def is_jitted(value: object) -> bool:
    """Whether the value is Partita's wrapper around a function, which a trace looks through."""
    return hasattr(type(value), "_joins_traces") and hasattr(value, "__wrapped__")
