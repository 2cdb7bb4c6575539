"""Makes a loop that ran outside its function's frame look as if it had run there."""

from __future__ import annotations

import ast
import contextlib
import ctypes
import sys
from collections.abc import Callable
from types import CodeType, FrameType, TracebackType
from typing import Any

from partita._loops.code import Spot
from partita._recording.expressions import at
from partita._recording.sites import DEFERRED
from partita._tracing.origins import is_partita


def release(variables: Any) -> None:
    """Before Python 3.13 a function's `f_locals` is a copy, which would keep its values alive."""
    if type(variables) is dict:
        variables.clear()


def assign_locals(frame: FrameType, values: dict[str, Any]) -> None:
    variables = frame.f_locals
    for name, value in values.items():
        variables[name] = value
    if sys.version_info < (3, 13):
        ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(frame), 0)
    release(variables)


def _entry_in_helper(spot: Spot, inner: TracebackType | None) -> TracebackType:
    tree = ast.parse("lambda look: look()", mode="eval")
    for node in ast.walk(tree):
        vars(node).update(at(spot.node) if "lineno" in node._attributes else {})
    function = eval(compile(tree, spot.file, "eval"), {})
    function.__code__ = function.__code__.replace(co_name=spot.function, co_qualname=spot.function)
    return _entry_in(function(sys._getframe), spot.node, inner)


def _entry_in(frame: FrameType, node: Any, inner: TracebackType | None) -> TracebackType:
    wanted = node.lineno, node.end_lineno, node.col_offset, node.end_col_offset
    positions = list(frame.f_code.co_positions())
    lines = [position[0] for position in positions]
    offset = -1
    with contextlib.suppress(ValueError):
        offset = 2 * (positions.index(wanted) if wanted in positions else lines.index(node.lineno))
    return TracebackType(inner, frame, offset, node.lineno)


def _is_ours(code: CodeType) -> bool:
    return code.co_qualname == DEFERRED or is_partita(code.co_filename)


def relocation(error: BaseException, spot: Spot) -> Callable[[], None]:
    """What gives the error its true traceback, once the loop's frame is handling it."""
    inner = error.__traceback__
    while inner and _is_ours(inner.tb_frame.f_code):
        inner = inner.tb_next
    while spot.caller is not None:
        inner, spot = _entry_in_helper(spot, inner), spot.caller

    def relocate() -> None:
        if (handled := sys.exception()) is not None:
            handled.__traceback__ = _entry_in(sys._getframe(1), spot.node, inner)

    return relocate
