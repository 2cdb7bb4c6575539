"""The IPython extension, which records each cell as `partita run` records a script."""

from __future__ import annotations

import ast
import functools
import types
from collections.abc import Coroutine, Generator
from typing import Any

from partita._calls.switches import switches
from partita._recording.explanation import Explanation
from partita._scripts.cells import Compiler
from partita._scripts.engine import Engine
from partita._scripts.imports import OwnModules
from partita._tracing.origins import UserCode


@functools.cache
def _shared() -> tuple[Engine, OwnModules]:
    """A process has one engine, however often the extension is loaded."""
    user = UserCode.of_script("<notebook>")
    return Engine(user, Explanation("the notebook", ""), None, None), OwnModules(user)


@types.coroutine
def _recorded(cell: Coroutine[Any, Any, Any], engine: Engine) -> Generator[Any, Any, Any]:
    """Records only while the cell runs, since other tasks have the thread when it awaits."""
    resume = functools.partial(cell.send, None)
    while True:
        with engine.recording():
            try:
                awaited = resume()
            except StopIteration as end:
                return end.value
        try:
            resume = functools.partial(cell.send, (yield awaited))
        except BaseException as error:
            resume = functools.partial(cell.throw, error)


class _CellRunner:
    """Stands for the shell's `run_ast_nodes`."""

    def __init__(self, shell: Any, engine: Engine) -> None:
        self.plain, self.compiler, self._engine = shell.run_ast_nodes, Compiler(shell), engine

    async def __call__(self, nodelist: list[ast.stmt], *args: Any, **kwargs: Any) -> Any:
        followed = set(nodelist[:-1])
        self.compiler.followed |= followed
        try:
            return await _recorded(self.plain(nodelist, *args, **kwargs), self._engine)
        finally:
            self.compiler.followed -= followed


def load(shell: Any) -> None:
    if switches.disabled or isinstance(shell.compile, Compiler):
        return
    engine, own_modules = _shared()
    shell.run_ast_nodes = runner = _CellRunner(shell, engine)
    shell.compile = runner.compiler
    own_modules.install()


def unload(shell: Any) -> None:
    if isinstance(shell.compile, Compiler):
        shell.compile = shell.compile.plain
        _shared()[1].remove()
    if isinstance(shell.run_ast_nodes, _CellRunner):
        shell.run_ast_nodes = shell.run_ast_nodes.plain
