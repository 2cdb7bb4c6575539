"""Seeded programs on resident arrays that no number of ranks divides, with NumPy as the oracle.

`python uneven_programs.py FIRST COUNT` runs many.
"""

import random
import sys

import numpy as np
import partita

SHAPES = [(601, 610), (4025, 89), (37, 9001), (23, 15001), (70, 71, 73), (257, 21, 41)]
CLUSTERS = [(2, 1), (3, 2), (7, 3), (5, 8), (4, 64), (9, 32), (17, 16), (6, 48)]
OPERANDS = [
    "{0}",
    "({0} * {1})",
    "np.exp({0} / 9 - {1} / 9)",
    "({0} - {1}.mean({axis}, keepdims=True))",
]
FOLDS = [
    *["{x}.sum({axes})", "{x}.max({axes})", "{x}.var({axes})", "(1 + {x} / 1e6).prod({axes})"] * 2,
    "({x}.sum({axes}), {y}.min({axis}))",
    "{x}.argmax({axis})",
    "{x}.cumsum({axis}) + {y}",
    "np.sort({x}, {axis})",
    "np.roll({x}, 3, {axis}) - {y}",
    "np.concatenate([{x}, {y}], {axis}).sum({axes})",
    "np.fft.fft({x}, axis={axis}).real.max({axes})",
    "np.tensordot({x}, {y}, [longest, longest])[..., :9]",
    "np.bincount((abs({x}) * 9).astype(int).ravel() % 77, {y}.ravel(), 77)",
    "(np.add(u := {x}.copy(), {y}, out=u, where={y} > 0), abs(u).max())",
]


def source(rng, shape):
    spare = [rng.choice([0, 0, 1, 2, 5]) for _ in shape]
    steps = ", ".join(f"::{rng.choice([1, 1, 1, 1, 2, -1])}" for _ in shape)
    turn, axis = rng.choice(["", "", ".T"]), rng.randrange(len(shape))

    def view():
        starts = [rng.randint(0, it) for it in spare]
        spans = (f"{at}:{n - k + at}" for at, n, k in zip(starts, shape, spare, strict=True))
        return f"a[{', '.join(spans)}][{steps}]{turn}"

    x, y = (rng.choice(OPERANDS).format(view(), view(), axis=axis) for _ in range(2))
    axes = rng.choice([None, *range(len(shape)), *range(len(shape)), (0, len(shape) - 1)])
    order = np.argsort(shape[::-1] if turn else shape)[1:].tolist()
    return rng.choice(FOLDS).format(x=x, y=y, axes=axes, axis=axis).replace("longest", str(order))


def check(seed):
    rng = random.Random(seed)
    shape, (ranks, cores) = rng.choice(SHAPES), rng.choice(CLUSTERS)
    text, a = source(rng, shape), np.random.default_rng(seed).normal(size=shape)
    function = eval(f"lambda a: {text}", {"np": np})
    cluster = partita.Cluster.simulated(ranks, cores=cores)
    handle, outputs = partita.put(a, cluster=cluster), rng.choice(["all", "resident"])
    found = partita.compile(function, handle, cluster=cluster, outputs=outputs)(handle)
    expected, story = function(a), f"seed {seed}: {text} of {shape} on {cluster}"
    pairs = zip(found, expected, strict=True) if type(expected) is tuple else [(found, expected)]
    for ours, theirs in pairs:
        np.testing.assert_allclose(np.asarray(ours), theirs, rtol=1e-9, atol=1e-8, err_msg=story)


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    for seed in range(first, first + count):
        try:
            check(seed)
        except Exception as error:
            print(f"FAILED {seed}: {str(error)[:400]}", flush=True)
