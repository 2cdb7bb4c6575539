"""A loop that stays rolled: one round is traced, and what it changes is carried to the next."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Generator, Iterator
from typing import Any

import numpy as np

from partita._control import kinds
from partita._control.kinds import Kind, is_array
from partita._control.regions import Key, Region, is_same
from partita._control.sharing import PARTLY, unwatched
from partita._control.sites import LoopSite
from partita._control.trees import Tree
from partita._control.variables import DEAD, Variables
from partita._native import record
from partita._tracing import trust

_SIDES = "before a round", "after it"
_FLAG = Kind("weak", np.dtype(bool))

#: Runs a round, given the loop's own numbers. Gives the control and those numbers for the next.
Round = Callable[[list[Any]], Generator[Any, None, tuple[Any, list[Any]]]]


class Loop(Region):
    what = "this loop, which runs inside the plan,"

    def __init__(self, variables: Variables, site: LoopSite) -> None:
        variables.keep_after(site.round)
        super().__init__(variables, site.round)
        self._loop = site
        outline = tuple((name, *self._outline(value)) for name, value in self._entry.items())
        self._known = self._flow.lessons.states[site, outline]

    def _outline(self, value: Any) -> tuple[Any, ...]:
        found = self._tree(value)
        return found.nest, tuple(it is DEAD or kinds.kind_of(it) for it in found.leaves)

    def _learn_write(self, name: str) -> None:
        self._known.written.add(name)

    @property
    def carries_arrays(self) -> bool:
        return any(kind.shape for kind in self._known.carried.values())

    def rounds(self, control: Any, numbers: list[Any], run: Round) -> Iterator[Any]:
        """Yields what `run` does. `control` is a count, or says whether there is a first round."""
        known, first = self._known, self._release_carried()
        self._flow.note_constants([*first.values()])
        written = self._choose_covers(known.written)
        pairs = self._pairs(first)
        flags = [pair for pair, flag in pairs.items() if flag is not PARTLY]
        state: list[Any] = [
            *(kinds.operand(first[key], kind) for key, kind in known.carried.items()),
            *(kinds.operand(pairs[pair], _FLAG) for pair in flags),
            *(self._memories[name].cover for name in written),
            *map(self._session.as_array, numbers),
        ]
        found = iter(record.enter_loop(self._session.as_array(control), state))
        inner, pairs = self._receive(found, pairs, flags)
        inside = self._install({name: unwatched(next(found)) for name in written})
        self._relate(inner, pairs, inside.views)
        self._assign(inner, inside.given)
        inner = {key: unwatched(it) for key, it in inner.items()}
        self._variables.clear_flags()
        with self._variables.narrowed(self._site), self._opened(is_loop=True):
            self._variables.keep_only(self._loop.body)
            control, numbers = yield from run([record.item(it, True) for it in found])
            self._variables.keep_after(self._site)
        last = self._survey(first, inner)
        ends = self._pairs(last, may_learn=True)
        if not self._can_close():
            self._flow.restart()
        if control is True:
            self.refuse("never ends once it has begun")
        state = [
            *(
                kinds.operand(inner[key] if last[key] is DEAD else last[key], kind)
                for key, kind in known.carried.items()
            ),
            *(kinds.operand(ends[pair], _FLAG) for pair in flags),
            *inside.copies.values(),
            *map(self._session.as_array, numbers),
        ]
        found = iter(record.leave_loop(self._session.as_array(control), state))
        results, pairs = self._receive(found, pairs, flags)
        for name, place in self._heap.places.items():
            place.set(self._entry[name])
        self._assign(results, self._entry)
        self._write_back({name: next(found) for name in written})
        self._relate(results, pairs, None)
        self._note_result()

    def _release_carried(self) -> dict[Key, Any]:
        """Takes the carried leaves from their places, and forgets memory that only they held."""
        first: dict[Key, Any] = {}
        for name, place in self._heap.places.items():
            if name in self._known.templates:
                self._entry[name] = self._known.templates[name].value()
            found = self._tree(self._entry[name])
            keys = [key for key in self._known.carried if key[0] == name]
            for key in keys:
                leaf, found.leaves[key[1]] = found.leaves[key[1]], DEAD
                first[key] = unwatched(leaf) if is_array(leaf) else leaf
                if not kinds.fits(leaf, self._known.carried[key]):
                    self._refuse_unlike(name, kinds.described(leaf), "of another type", _SIDES)
            if keys:
                self._entry[name] = found.value()
                place.set(self._entry[name])
        leaf = found = None  # type: ignore[assignment]
        used = self._sharing.in_use()
        for name, memory in [*self._memories.items()]:
            if memory.origin not in used and not memory.beyond:
                del self._memories[name]
        return first

    def _pairs(self, leaves: dict[Key, Any], may_learn: bool = False) -> dict[Any, Any]:
        """The relations of the carried arrays to each other and to outer memory, if ever any."""
        known = self._known
        arrays = [key for key, kind in known.carried.items() if kind.form == "array"]
        views = self._inside.views or {name: it.view for name, it in self._memories.items()}
        values: dict[Any, Any] = {**views, **leaves}
        found, before = {}, dict(known.pairs)
        for pair in (*itertools.combinations(arrays, 2), *itertools.product(arrays, views)):
            flag = self._sharing.relation(values[pair[0]], values[pair[1]])
            if flag is not False:
                known.pairs[pair] = known.pairs.get(pair, False) or flag is PARTLY
            if pair in known.pairs:
                found[pair] = PARTLY if known.pairs[pair] else flag
        if may_learn and known.pairs != before:
            self._flow.restart()
        return found

    def _receive(
        self, found: Iterator[Any], pairs: dict[Any, Any], flags: list[Any]
    ) -> tuple[dict[Key, Any], dict[Any, Any]]:
        leaves = {key: kinds.received(next(found), it) for key, it in self._known.carried.items()}
        return leaves, pairs | {pair: kinds.received(next(found), _FLAG) for pair in flags}

    def _relate(
        self, leaves: dict[Key, Any], pairs: dict[Any, Any], views: dict[str, Any] | None
    ) -> None:
        """Notes the pairs' flags: inside the loop, or with no `views` after it."""
        for key, leaf in leaves.items():
            own = {other: flag for (one, other), flag in pairs.items() if one == key}
            for other in [it for it in own if it in leaves]:
                self._sharing.join(leaf, leaves[other], own.pop(other))
            if views is None:
                self._relate_outwards(leaf, own)
            for name, flag in own.items() if views is not None else ():
                self._sharing.join(leaf, (views or {})[name], flag)

    def _assign(self, leaves: dict[Key, Any], others: dict[str, Any]) -> None:
        for name in dict.fromkeys(name for name, _ in leaves):
            found = self._tree(others[name])
            items = [leaves.get((name, at), it) for at, it in enumerate(found.leaves)]
            self._heap.places[name].set(Tree(found.nest, items).value())

    def _survey(self, first: dict[Key, Any], inner: dict[Key, Any]) -> dict[Key, Any]:
        """The carried leaves as the round leaves them. Starts again if it carried too little."""
        known, last = self._known, dict.fromkeys(inner, DEAD)
        values = {name: place.get() for name, place in self._heap.places.items()}
        self._check_new_containers(values)
        before = dict(known.carried), len(known.templates)
        for name, value in values.items():
            is_kept = value is self._inside.given[name] and all(it[0] != name for it in inner)
            if value is DEAD or is_kept:
                continue
            old, new = self._tree(self._entry[name]), self._tree(value)
            if self._entry[name] is DEAD and (name, 0) not in inner:
                # Only a loop that runs leaves this to be read, so any first value will do.
                kept = (it if self._is_lasting(it) else DEAD for it in new.leaves)
                old = known.templates[name] = Tree(new.nest, [*kept])
            if old.nest != new.nest:
                described = kinds.described(first.get((name, 0), self._entry[name]))
                self._refuse_unlike(name, described, kinds.described(value), _SIDES)
            for at, (was, now) in enumerate(zip(old.leaves, new.leaves, strict=True)):
                if (key := (name, at)) in inner:
                    last[key] = now
                    known.carried[key] = self._common(name, [first[key], inner[key], now], _SIDES)
                elif not is_same(was, self._inside.original(now)):
                    known.carried[key] = self._common(name, [was, now], _SIDES)
        if (known.carried, len(known.templates)) != before:
            self._flow.restart()
        return last

    def _is_lasting(self, leaf: Any) -> bool:
        return kinds.kind_of(leaf) is None and trust.is_immutable(leaf)
