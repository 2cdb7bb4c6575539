"""What loops and branches have in common: a block that is traced once, apart from what is outside.

The graph lets such a block write only to arrays of its own, and take and give only a fixed list of
values. What a block writes to and gives is not known until it has run, so a trace that finds out
is only a *draft*, and starts again (`lessons.py`).
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NoReturn

from partita import errors
from partita._array.array import TracedArray
from partita._control import copies, heap, kinds
from partita._control.flags import both, either
from partita._control.heap import Heap, spoken
from partita._control.kinds import Kind, is_array
from partita._control.sharing import PARTLY, origin, unwatched
from partita._control.sites import Site
from partita._control.trees import Tree, tree
from partita._control.variables import DEAD, Variables
from partita._native import record
from partita._tracing import trust
from partita._tracing.refusals import current, refusal
from partita._tracing.tape import same

#: A leaf: the name of its place, and its number there.
Key = tuple[str, int]


@dataclass
class Memory:
    """The memory of one or more arrays that the block can reach."""

    origin: int
    #: The view that stands for it in `Sharing`.
    view: TracedArray
    #: The memory out of reach that may be the same, with the flags that say so.
    beyond: dict[int, Any] = field(default_factory=dict)
    #: If the block gets a copy, the view that is copied. If it can get none, why not.
    cover: TracedArray | None = None
    fault: str | None = None


@dataclass
class Inside:
    """What one run of the block starts with."""

    #: For each memory, by its name: the view that stands for it here.
    views: dict[str, TracedArray] = field(default_factory=dict)
    copies: dict[str, TracedArray] = field(default_factory=dict)
    #: The outer array for each view of a copy, by the view's identity.
    originals: dict[int, tuple[TracedArray, TracedArray]] = field(default_factory=dict)
    #: What each place was given.
    given: dict[str, Any] = field(default_factory=dict)
    written: set[str] = field(default_factory=set)

    def original(self, leaf: Any) -> Any:
        return self.originals[id(leaf)][1] if id(leaf) in self.originals else leaf


def is_same(first: Any, second: Any) -> bool:
    return first is second or (trust.is_immutable(first) and same(second, first))


class Region:
    #: What a message calls it.
    what: str

    def __init__(self, variables: Variables, site: Site) -> None:
        self._session = session = current()
        assert session.flow is not None
        self._flow, self._sharing = session.flow, session.flow.sharing
        self._variables, self._site = variables, site
        self.location = session.location()
        self._is_by_choice = self._flow.is_traced_by_choice()
        capture = session.capture
        heap.load(capture, self._flow.lessons.reads[site])
        self._reads = {(id(owner), name) for owner, name in heap.reads(capture)}
        self._heap = Heap(capture, variables, site.mentioned)
        if self._heap.hidden:
            self.refuse(
                f"uses {spoken(self._heap.hidden[0])}, an iterator or another object whose changes "
                "a plan cannot follow; put its items in an array"
            )
        self._entry = {name: place.get() for name, place in self._heap.places.items()}
        self._memories = self._find_memories()
        self._first_slot, self._first_input = len(session.tape.values), len(session.inputs.wholes())
        self._first_origin = self._flow.next_origin()
        self._outer_writes = self._flow.outer_writes
        self._inside = Inside()

    def refuse(self, problem: str) -> NoReturn:
        raise refusal(errors.TracedBranchError, f"{self.what} {problem}")

    def _learn_write(self, name: str) -> None:
        """Tells the next attempt at once, since an error may keep this one from the block's end."""
        raise NotImplementedError

    def _can_close(self) -> bool:
        """The graph refuses the end of a block that has written to outer memory."""
        return self._flow.outer_writes == self._outer_writes

    def _tree(self, value: Any) -> Tree:
        return tree(value, lambda container: not self._heap.knows(container))

    def _arrays(self) -> Iterator[tuple[str, TracedArray]]:
        for name, value in self._entry.items():
            for at, leaf in enumerate(self._tree(value).leaves):
                if is_array(leaf) and leaf.size:
                    yield name + "\0\0" * at, leaf

    def _find_memories(self) -> dict[str, Memory]:
        found: dict[int, tuple[str, TracedArray]] = {}
        fixed = [
            (f"{name}\0\0\0{chr(0) * at}", it) for at, (name, it) in enumerate(self._heap.fixed)
        ]
        for name, array in (*self._arrays(), *fixed):
            first, largest = found.get(memory := origin(array), (name, array))
            found[memory] = first, array if array.size > largest.size else largest
        views, memories = self._sharing.views, {}
        for memory, (name, array) in found.items():
            beyond = {it: flag for it, flag in self._sharing.partners(memory) if it not in found}
            while name in memories:
                name += "\0"
            memories[name] = Memory(memory, views.get(memory, unwatched(array)), beyond)
        return memories

    def _choose_covers(self, written: set[str] | frozenset[str]) -> list[str]:
        """The names of the memory that the block gets copies of, in a fixed order."""
        for name, memory in self._memories.items():
            if name in written:
                memory.fault = self._choose_cover(memory)
        return [name for name, memory in self._memories.items() if memory.cover is not None]

    def _choose_cover(self, memory: Memory) -> str | None:
        reached = {it.origin for it in self._memories.values()}
        if not reached.isdisjoint(self._sharing.neighbours(memory.origin)):
            return "which overlaps another of the caller's arrays; pass arrays that are apart"
        if self._session.capture.joins_arrays:
            return (
                "in a function that gets one array twice and uses `is`; pass arrays that are apart"
            )
        for name, array in self._heap.fixed:
            if origin(array) == memory.origin:
                return (
                    f"which {spoken(name)} holds as a default, a method or a masked part; copy it"
                )
        views = [array for _, array in self._arrays() if origin(array) == memory.origin]
        bases = self._sharing.views_in_use(memory.origin)
        cover = copies.cover_of([memory.view, *views], [memory.view, *views, *bases])
        if cover is None:
            return "of which it has several views; make those inside it"
        memory.cover = unwatched(cover)
        return None

    def _install(self, given: dict[str, TracedArray]) -> Inside:
        """Puts views of these copies wherever the block reaches the memory that they stand for."""
        inside = self._inside = Inside(copies=given)
        made: dict[int, TracedArray] = {}
        by_origin = {self._memories[name].origin: name for name in given}

        def inner(array: TracedArray, name: str) -> TracedArray:
            cover = self._memories[name].cover
            assert cover is not None
            return copies.view_of(given[name], cover, array)

        for name, memory in self._memories.items():
            inside.views[name] = inner(memory.view, name) if name in given else memory.view
        for name in given:
            for other, memory in self._memories.items():
                flag = self._sharing.flags_of(self._memories[name].origin).get(memory.origin, False)
                self._sharing.join(inside.views[name], inside.views[other], flag)
            if self._memories[name].origin in self._sharing.uncertain:
                self._sharing.uncertain.add(origin(given[name]))

        def replaced(leaf: Any) -> Any:
            if not (is_array(leaf) and leaf.size and origin(leaf) in by_origin):
                return leaf
            if id(leaf) not in made:
                made[id(leaf)] = view = inner(leaf, by_origin[origin(leaf)])
                inside.originals[id(view)] = view, leaf
            return made[id(leaf)]

        for name, place in self._heap.places.items():
            value = self._entry[name]
            old = self._tree(value)
            new = Tree(old.nest, [*map(replaced, old.leaves)] if given else old.leaves)
            is_kept = all(a is b for a, b in zip(old.leaves, new.leaves, strict=True))
            inside.given[name] = value if is_kept else new.value()
            place.set(inside.given[name])
        return inside

    @contextlib.contextmanager
    def _opened(self, is_loop: bool) -> Iterator[None]:
        """Around one run of the block. An exception leaves it open, for `Flow` to find."""
        pins = [*map(origin, self._inside.views.values())]
        self._sharing.pinned.update(pins)
        self._flow.open.append(self)
        self._session.stretch += 1
        with self._session.files.body(is_loop):
            yield
        if self._flow.open[-1] is not self:
            self._flow.refuse_exception(None)
        self._flow.open.pop()
        self._session.stretch += 1
        self._sharing.pinned.subtract(pins)
        self._check_heap()

    def _check_heap(self) -> None:
        capture, lessons = self._session.capture, self._flow.lessons
        known = self._reads | {(id(owner), name) for owner, name in lessons.reads[self._site]}
        made = {id(it.real) for it in capture.objects if it.is_new}
        new = [it for it in heap.reads(capture) if (id(it[0]), it[1]) not in known]
        if new := [it for it in new if id(it[0]) not in made and it[1] != "__warningregistry__"]:
            lessons.reads[self._site] += new
            self._flow.restart()
        name = self._heap.changed()
        if name is None and any(it.target >= self._first_slot for it in capture.all_changes()):
            name = "an object"
        if name is not None:
            self.refuse(
                f"changes the length, the keys or the attributes of {spoken(name)}, which a plan "
                "would do once, whatever the data; write into an array that is made beforehand"
            )
        for whole in self._session.inputs.wholes()[self._first_input :]:
            if self._sharing.neighbours(origin(whole)):
                self.refuse("is the first to read an array that overlaps another; read it before")

    def is_outer(self, memory: int) -> bool:
        return memory < self._first_origin

    def reaches(self, memory: int) -> bool:
        return any(it.origin == memory for it in self._memories.values())

    def note_write(self, memory: int) -> None:
        for name, copy in self._inside.copies.items():
            if origin(copy) == memory:
                self._inside.written.add(name)
        for name, it in self._memories.items() if self.is_outer(memory) else ():
            if it.origin == memory and it.fault is not None:
                self.refuse(f"writes to {spoken(name)}, {it.fault}")
            if it.origin == memory and it.cover is None:
                self._inside.written.add(name)
                self._learn_write(name)
                self._flow.outer_writes += 1
                self._flow.is_draft = True

    def _check_new_containers(self, values: dict[str, Any]) -> None:
        """Each is built anew for each place that holds it, so only one may."""
        seen: set[int] = set()

        def opens(container: Any) -> bool:
            if id(container) in seen:
                self.refuse("leaves a new list or dict in two places; use a tuple")
            if not self._heap.knows(container):
                seen.add(id(container))
            return id(container) in seen

        for value in values.values():
            tree(value, opens)

    def _common(self, name: str, values: list[Any], sides: tuple[str, str]) -> Kind:
        """The kind for a leaf that has all these values."""
        kind, known = kinds.common(values), [it for it in values if it is not DEAD]
        if kind is None:
            self._refuse_unlike(name, kinds.described(known[0]), kinds.described(known[-1]), sides)
        self._flow.note_constants(values)
        if not all(kinds.is_exact(it, kind) for it in values):
            if self._is_by_choice:
                self.refuse(f"decides the type of {spoken(name)}")
            if self._flow.must_be_exact:
                self._flow.refuse_inexact(f"the type of {spoken(name)}")
        return kind

    def _refuse_unlike(
        self, name: str, first: str, second: str, sides: tuple[str, str]
    ) -> NoReturn:
        if first == second:
            problem = f"changes {spoken(name)}, which is {first} and is used later"
        else:
            problem = f"finds {spoken(name)} {first} {sides[0]}, and {second} {sides[1]}"
        self.refuse(
            f"{problem}. A plan can choose only between numbers or arrays of one dtype, shape and "
            "order in memory"
        )

    def _note_result(self) -> None:
        leaves = self._tree(self._variables.result.cell_contents).leaves
        self._variables.returned = [it for it in leaves if self._heap.knows(it)]

    def _write_back(self, contents: dict[str, TracedArray]) -> None:
        for name, array in contents.items():
            cover = self._memories[name].cover
            assert cover is not None
            record.set(cover, (...,), array)
            self._flow.wrote(cover, is_whole=False)

    def _relate_outwards(self, result: TracedArray, flags: dict[str, Any]) -> None:
        """Notes which outer memory a result may be, given its flags for that within reach."""
        further: dict[int, Any] = {}
        for name, flag in flags.items():
            self._sharing.join(result, self._memories[name].view, flag)
            for other, then in self._memories[name].beyond.items() if flag is not False else ():
                known = further.get(other, False)
                is_partial = any(it is PARTLY for it in (flag, then, known))
                further[other] = PARTLY if is_partial else either(known, both(flag, then))
        for other, flag in further.items():
            self._sharing.join(result, self._sharing.views[other], flag)
