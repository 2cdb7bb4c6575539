"""Finds the `for` loops that take the same path in every round, and so cannot end early."""

import dis
import functools
import itertools
from collections.abc import Sequence
from types import CodeType, FrameType

from partita._tracing.bytecode import instructions

_STATEMENT_ENDS = ("STORE_", "POP_TOP", "POP_ITER", "END_FOR", "FOR_ITER", "JUMP_", "RESUME")


def is_starting(frame: FrameType) -> bool:
    """Whether the frame is making the call whose result a steady loop runs over."""
    return frame.f_lasti in _call_offsets(frame.f_code)


@functools.lru_cache(maxsize=256)
def branches(code: CodeType) -> bool:
    return any(map(_is_fork, instructions(code)))


def _is_fork(step: dis.Instruction) -> bool:
    """Whether what comes next is decided by a value, or by whoever runs a generator."""
    return "_IF_" in step.opname or step.opname in ("YIELD_VALUE", "SEND", "PUSH_EXC_INFO")


@functools.lru_cache(maxsize=256)
def _call_offsets(code: CodeType) -> frozenset[int]:
    steps = instructions(code)
    guarded = [entry.start for entry in dis.Bytecode(code).exception_entries]  # type: ignore[attr-defined]
    offsets: set[int] = set()
    for at, step in enumerate(steps):
        if step.opname != "FOR_ITER" or steps[at - 1].opname != "GET_ITER":
            continue
        body = [inner for inner in steps[at + 1 :] if inner.offset < step.argval]
        has_try = any(step.offset < start < step.argval for start in guarded)
        if steps[at - 2].opname == "CALL" and not has_try and _is_steady(body):
            # Python 3.11 may make the call from the instruction before.
            first = steps[at - 3] if steps[at - 3].opname == "PRECALL" else steps[at - 2]
            offsets.update(range(first.offset, steps[at - 1].offset))
    return frozenset(offsets)


def _is_steady(body: Sequence[dis.Instruction]) -> bool:
    """Whether it has no branch, and assigns nothing that the heads of its own loops read."""
    if any(map(_is_fork, body)):
        return False
    assigned = {name for step in body if "STORE_" in step.opname for name in _names(step)}
    for at, step in enumerate(body):
        if step.opname == "GET_ITER":
            head = itertools.takewhile(
                lambda earlier: not earlier.opname.startswith(_STATEMENT_ENDS) or _loads(earlier),
                reversed(body[:at]),
            )
            if any(assigned.intersection(_names(part)) for part in head if _loads(part)):
                return False
    return True


def _loads(step: dis.Instruction) -> bool:
    return "LOAD_" in step.opname and step.opname != "LOAD_CONST"


def _names(step: dis.Instruction) -> tuple[object, ...]:
    """Since Python 3.13, one instruction may name two variables."""
    return step.argval if isinstance(step.argval, tuple) else (step.argval,)
