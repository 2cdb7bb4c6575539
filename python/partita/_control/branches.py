"""A branch on a traced value: both sides are traced, and what they leave is merged."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from partita._array.array import TracedArray
from partita._array.number import TracedNumber
from partita._control import kinds
from partita._control.flags import negated
from partita._control.kinds import Kind, is_array
from partita._control.lessons import Layout
from partita._control.regions import Inside, Key, Region, is_same
from partita._control.sharing import PARTLY, Sharing
from partita._control.sites import Site
from partita._control.trees import Tree
from partita._control.variables import DEAD, Variables
from partita._native import record
from partita._tracing import trust
from partita._tracing.namespaces import MISSING

_SIDES = "if it is taken", "if not"


class _Pair(NamedTuple):
    """The flag that says whether a leaf is the same array as another, or as some memory."""

    leaf: Key
    other: Key | str


@dataclass
class _Outcome:
    """What one side left."""

    inside: Inside
    values: dict[str, Any]
    tree: Callable[[Any], Tree]
    sharing: Sharing

    def get(self, key: Key | _Pair | str) -> Any:
        if isinstance(key, _Pair):
            return self.sharing.relation(self.get(key.leaf), self.get(key.other))
        if isinstance(key, str):
            return self.inside.views.get(key, DEAD)
        leaves = self.tree(self.values.get(key[0], DEAD)).leaves
        return leaves[key[1]] if key[1] < len(leaves) else DEAD


class _Result(NamedTuple):
    """In place of a leaf or a flag: the one of the branch's results that it is."""

    number: int


_TEST, _NOT_TEST = _Result(-1), _Result(-2)


class Branch(Region):
    what = "this branch on array values"

    def __init__(self, variables: Variables, site: Site) -> None:
        variables.keep_only(site.before)
        super().__init__(variables, site)
        self._visit = self._flow.visit(site)
        self._layout = self._flow.lessons.layout(*self._visit)
        #: The results that the branch turns out to need, and the number for each pair of values.
        self._needed: list[tuple[Any, Kind]] = []
        self._numbers: dict[tuple[int, int], _Result] = {}

    def _learn_write(self, name: str) -> None:
        known = self._flow.lessons.layout(*self._visit)
        self._flow.lessons.learn_layout(
            *self._visit, known._replace(written=known.written | {name})
        )

    def sides(self, test: Any, is_guard: bool = False) -> Iterator[bool]:
        """Yields for each side, with whether it is the first.

        The first side of a guard is where a jump is under way, and so runs nothing.
        """
        self._flow.note_traced_test()
        written = self._choose_covers(self._layout.written)
        has_marks = not self._site.is_bare
        if has_marks:
            record.enter_branch(test)
        first = yield from self._side(True, test, is_guard, written)
        if has_marks and self._can_close():
            record.switch_branch(self._operands(first))
        second = yield from self._side(False, test, is_guard, written)
        merged, flags = self._merge(first, second)
        layout = Layout(
            tuple(self._needed), frozenset(first.inside.written | second.inside.written)
        )
        can_close = self._can_close()
        found = record.leave_branch(self._operands(second)) if has_marks and can_close else ()
        if layout != self._layout or not can_close:
            self._flow.lessons.learn_layout(*self._visit, layout)
            self._flow.is_draft = True
            written = self._choose_covers(layout.written)
            found = self._placeholders(test, written)
        results = [kinds.received(found[at], kind) for at, (_, kind) in enumerate(self._needed)]
        self._write_back(dict(zip(written, found[len(results) :], strict=True)))
        self._deliver(merged, flags, results, test)
        self._note_result()

    def _placeholders(self, test: Any, written: list[str]) -> tuple[TracedArray, ...]:
        """Unknown values of the right types, with which a draft goes on to learn more."""
        covers: list[Any] = [self._memories[name].cover for name in written]
        values = [*(kinds.operand(DEAD, kind) for _, kind in self._needed), *covers]
        record.enter_branch(test)
        record.switch_branch(values)
        return record.leave_branch(values)

    def _side(self, is_first: bool, test: Any, is_guard: bool, written: list[str]) -> Any:
        covers: dict[str, Any] = {name: self._memories[name].cover for name in written}
        inside = self._install({name: record.copy(it, "C") for name, it in covers.items()})
        if is_guard and not is_first:
            self._variables.clear_flags()
        for flag in self._variables.flags():
            if flag.cell_contents is test:
                flag.cell_contents = is_first
        with self._variables.narrowed(self._site), self._opened(is_loop=False):
            yield is_first
            self._variables.keep_after(self._site)
        values = {name: place.get() for name, place in self._heap.places.items()}
        self._check_new_containers(values)
        return _Outcome(inside, values, self._tree, self._sharing)

    def _operands(self, side: _Outcome) -> list[Any]:
        results = [kinds.operand(side.get(key), kind) for key, kind in self._layout.results]
        return [*results, *side.inside.copies.values()]

    def _merge(self, first: _Outcome, second: _Outcome) -> tuple[dict[str, Tree], dict[_Pair, Any]]:
        """What the places that change are to hold, and which arrays there may be the same."""
        merged, flags = {}, {}
        for name in self._entry:
            if any(side.values[name] is not side.inside.given[name] for side in (first, second)):
                merged[name] = self._merge_place(name, first, second)
        arrays = [key for key, kind in self._needed if kind.form == "array"]
        pairs = [*itertools.combinations(arrays, 2), *itertools.product(arrays, self._memories)]
        for pair in itertools.starmap(_Pair, pairs):
            ours, theirs = first.get(pair), second.get(pair)
            is_partial = ours is PARTLY or theirs is PARTLY
            flags[pair] = PARTLY if is_partial else self._merge_leaf(pair, "", ours, theirs)
        return merged, flags

    def _merge_place(self, name: str, first: _Outcome, second: _Outcome) -> Tree:
        values = first.values[name], second.values[name]
        trees = [self._tree(value) for value in values]
        for at in (0, 1):
            if values[at] is DEAD:
                trees[at] = Tree(trees[1 - at].nest, [DEAD] * len(trees[1 - at].leaves))
        if trees[0].nest != trees[1].nest:
            self._refuse_unlike(
                name, kinds.described(values[0]), kinds.described(values[1]), _SIDES
            )
        ours, theirs = map(first.inside.original, trees[0].leaves), trees[1].leaves
        pairs = enumerate(zip(ours, map(second.inside.original, theirs), strict=True))
        return Tree(trees[0].nest, [self._merge_leaf((name, at), name, *it) for at, it in pairs])

    def _merge_leaf(self, key: Any, name: str, ours: Any, theirs: Any) -> Any:
        if is_same(ours, theirs):
            return ours
        for one, other in ((ours, theirs), (theirs, ours)):
            if one is DEAD and self._outlives_branch(other):
                return other
        if type(ours) is bool and type(theirs) is bool:
            return _TEST if ours else _NOT_TEST
        # Places that hold one array after either side must hold one afterwards too.
        is_shared = type(ours) is TracedArray or type(theirs) is TracedArray
        if not is_shared or (id(ours), id(theirs)) not in self._numbers:
            self._numbers[id(ours), id(theirs)] = _Result(len(self._needed))
            self._needed.append((key, self._common(name, [ours, theirs], _SIDES)))
        return self._numbers[id(ours), id(theirs)]

    def _outlives_branch(self, leaf: Any) -> bool:
        if type(leaf) is not TracedArray:
            is_plain = leaf is MISSING or type(leaf) is TracedNumber or trust.is_immutable(leaf)
            return is_plain or self._heap.knows(leaf)
        return any(it is leaf for value in self._entry.values() for it in self._tree(value).leaves)

    def _deliver(
        self, merged: dict[str, Tree], flags: dict[_Pair, Any], results: list[Any], test: Any
    ) -> None:
        untrue: list[Any] = []

        def final(leaf: Any) -> Any:
            if leaf is _NOT_TEST:
                untrue[:] = untrue or [negated(test)]
                return untrue[0]
            return (
                test if leaf is _TEST else results[leaf.number] if type(leaf) is _Result else leaf
            )

        for name, place in self._heap.places.items():
            new = merged.get(name)
            place.set(
                Tree(new.nest, [*map(final, new.leaves)]).value() if new else self._entry[name]
            )
        arrays = {
            key: it for (key, _), it in zip(self._needed, results, strict=True) if is_array(it)
        }
        for key, array in arrays.items():
            own = {pair.other: final(flag) for pair, flag in flags.items() if pair.leaf == key}
            for other in arrays:
                self._sharing.join(array, arrays[other], own.pop(other, False))
            self._relate_outwards(array, {str(name): flag for name, flag in own.items()})
