"""Finds the `except` clauses that enclose the line a frame is running."""

import dis
import functools
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import Any


@functools.lru_cache(maxsize=256)
def _instructions(code: CodeType) -> list[dis.Instruction]:
    return [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]


def would_catch(frame: FrameType, error: type[Exception] | None) -> bool:
    """Whether the frame handles `error` at its current line. `None` stands for any error."""
    if not frame.f_code.co_exceptiontable:
        return False
    for caught in _clauses(frame):
        if issubclass(error, caught) if error else caught not in (KeyboardInterrupt, SystemExit):
            return True
    return False


def _clauses(frame: FrameType) -> Iterator[Any]:
    """The class or tuple of classes that each enclosing clause catches."""
    steps = _instructions(frame.f_code)
    entries = dis.Bytecode(frame.f_code).exception_entries  # type: ignore[attr-defined]

    def handler_of(offset: int) -> int | None:
        return next((entry.target for entry in entries if entry.start <= offset < entry.end), None)

    def steps_from(offset: int) -> Iterator[dis.Instruction]:
        return (step for step in steps if step.offset >= offset and step.opname != "NOP")

    target = handler_of(frame.f_lasti)
    while target is not None:
        clause = steps_from(target)
        if next(clause).opname == "PUSH_EXC_INFO":
            while (caught := _caught(frame, clause)) is not None:
                yield caught
                jump = next(clause)
                if caught is BaseException:
                    break
                clause = steps_from(jump.argval)
        target = handler_of(target)


def _caught(frame: FrameType, steps: Iterator[dis.Instruction]) -> Any:
    """Evaluates the head of one clause. Gives `None` if the instructions are not one."""
    stack: list[Any] = []
    for step in steps:
        name = step.opname
        if name == "CHECK_EXC_MATCH":
            return stack.pop()
        if name == "POP_TOP" and not stack:
            return BaseException
        if name == "WITH_EXCEPT_START":
            # The context manager lies on the frame's stack, out of reach, so its name must do.
            return BaseException if "suppress" in frame.f_code.co_names else None
        try:
            if name == "LOAD_GLOBAL":
                known = frame.f_globals if step.argval in frame.f_globals else frame.f_builtins
                stack.append(known[step.argval])
            elif name == "LOAD_DEREF" or name.startswith("LOAD_FAST"):
                stack.append(frame.f_locals[step.argval])
            elif name == "LOAD_ATTR" and stack:
                stack.append(getattr(stack.pop(), step.argval))
            elif name == "BUILD_TUPLE" and step.argval:
                stack[-step.argval :] = [tuple(stack[-step.argval :])]
            else:
                return None
        except (KeyError, AttributeError):  # A `finally` block may name what does not exist yet.
            return None
    return None
