"""Gives hooks to the top level of the user's own modules, as they are imported."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import CodeType, ModuleType
from typing import Any
from zipimport import zipimporter

from partita._recording import top_level
from partita._tracing.origins import UserCode


def _with_hooks(code: Any, loader: SourceFileLoader | zipimporter, name: str) -> Any:
    """Python has cached the code as it was written, and never sees this one."""
    text = loader.get_source(name)
    return top_level.rewritten(code, text, is_imported=True) if text else code


class _FileLoader(SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType | None:
        code: CodeType = _with_hooks(super().get_code(fullname), self, fullname)
        return code


class _ZipLoader(zipimporter):
    def get_code(self, fullname: str) -> CodeType:
        code: CodeType = _with_hooks(super().get_code(fullname), self, fullname)
        return code


class OwnModules:
    """Finds what Python's own finder would, just before it."""

    def __init__(self, user: UserCode) -> None:
        self._user = user

    def install(self) -> None:
        sys.meta_path.insert(sys.meta_path.index(PathFinder), self)

    def remove(self) -> None:
        if self in sys.meta_path:
            sys.meta_path.remove(self)

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target)
        if spec is not None and spec.origin and self._user.owns_file(spec.origin):
            loader: Any = spec.loader
            if type(loader) is SourceFileLoader:
                loader = _FileLoader(loader.name, loader.path)
            elif type(loader) is zipimporter:
                loader = _ZipLoader(os.path.join(loader.archive, loader.prefix))
            spec.loader = loader
        return spec
