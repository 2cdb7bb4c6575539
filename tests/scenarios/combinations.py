"""One program that can use any features together, and what NumPy makes of it."""

import itertools
from pathlib import Path

import numpy as np
import partita
from partita._calls.switches import switches

SHAPE = (120, 90)  # Large enough to be spread.
OPTIONS = {
    "root inputs": lambda last: {"inputs": "root"},
    "root outputs": lambda last: {"outputs": "root"},
    "resident outputs": lambda last: {"outputs": "resident"},
    "starts": lambda last: {"starts": {"x": last, "source": last}},
    "ends": lambda last: {"ends": [last, None]},
    "budget": lambda last: {"memory": "1 MiB"},
}
FEATURES = [
    *OPTIONS,
    *("loop", "branch", "indexed write", "load", "save", "resident inputs", "changed argument"),
    *("changed global", "op", "spmd", "bundle", "verify"),
]
#: One option has one value, and a bundle holds no Python code.
IMPOSSIBLE = [{"root outputs", "resident outputs"}, {"op", "bundle"}]
PAIRS = [pair for pair in itertools.combinations(FEATURES, 2) if set(pair) not in IMPOSSIBLE]

halve = partita.op(lambda x: x / 2, result=lambda x: x)


def program(features, exchange):
    uses = dict.fromkeys(FEATURES, False) | dict.fromkeys(features, True)
    calls = np.zeros(2)

    def step(state):
        u, total, count = state
        if uses["indexed write"]:
            u[count] = u[count + 1] + 1
        if uses["op"]:
            u = halve(u)
        if uses["spmd"]:
            total = total + exchange(u[0]).sum()
        u[1:] += 0.5 * u[:-1]
        return u, total + u.mean(), count + 1

    def function(x, y, source, target):
        def turn(state):
            state = step(state)
            if uses["save"]:
                partita.save(target, state[0])
            return state

        def guarded(state):
            if not uses["branch"]:
                return turn(state)
            return partita.cond(state[2] != 1, turn, lambda s: (-s[0], s[1], s[2] + 1), state)

        u = x + y + (partita.load(source) if uses["load"] else 0.0)
        state = u, u[0, 0], np.argmax(u[:1, 0])
        u, total, _ = partita.repeat(3, guarded, state) if uses["loop"] else guarded(state)
        if uses["changed argument"]:
            y[3] = total
        if uses["changed global"]:
            calls[0] += total
            total = total + calls[0]
        return u, total

    return function


def check(features, folder):
    """Every rank calls this. Each calls the program twice, and compares what it gets."""
    world = partita.world()
    rank, ranks, last = world.rank, world.size, world.size - 1
    folder = Path(folder) / "+".join(features)
    own = folder / str(rank)
    own.mkdir(parents=True)
    x, y, stored = np.random.default_rng(3).random((3, *SHAPE))
    source = folder / "source.npy"
    if rank == 0:
        np.save(source, stored)
    world.barrier()

    def exchange(row):
        partita.send(row, (rank + 1) % ranks)
        return partita.recv(row.shape, row.dtype, (rank - 1) % ranks)

    options = {}
    for name in OPTIONS.keys() & features:
        options |= OPTIONS[name](last)
    if "starts" in options and "load" not in features:
        del options["starts"]["source"]
    is_own = "spmd" in features
    function = (partita.spmd if is_own else partita.jit)(program(features, exchange), **options)
    in_numpy = program(features, lambda row: row)
    target = (own if is_own else folder) / "target.npy"

    given, ours = x, y.copy()
    if "resident inputs" in features:
        given = partita.spmd(lambda x: x + 0, outputs="resident")(x) if is_own else partita.put(x)
    elif (
        home := last if "starts" in features else 0 if "root inputs" in features else rank
    ) != rank:
        assert home in (0, last)
        given = np.full(SHAPE, np.nan)
    before, switches.verifying = switches.verifying, "verify" in features
    try:
        plan = function.plan(given, ours, str(source), str(target))
        if "bundle" in features:
            plan.save(own / "bundle")
            plan = partita.load_plan(own / "bundle")
        for _ in range(2):
            found = plan(given, ours, str(source), str(target))
            switches.disabled = True
            expected = in_numpy(x, y, str(source), str(own / "expected.npy"))
            switches.disabled = False
            ends = [last if "ends" in features else None, None]
            ends = [0 if end is None and "root outputs" in features else end for end in ends]
            for at, end in enumerate(ends):
                assert (found[at] is None) == (end not in (None, rank)), features
                stays = "resident outputs" in features and end is None
                assert isinstance(found[at], partita.Resident) == stays, features
                if found[at] is not None:
                    np.testing.assert_allclose(found[at], expected[at], 1e-12, err_msg=features)
            if not (is_own and "root inputs" in features and rank > 0):
                np.testing.assert_allclose(ours, y, 1e-12, err_msg=features)
            if "save" in features:
                saved = np.load(own / "expected.npy")
                np.testing.assert_allclose(np.load(target), saved, 1e-12, err_msg=features)
            world.barrier()
    finally:
        switches.disabled, switches.verifying = False, before
