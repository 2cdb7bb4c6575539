"""Random programs of views, writes and arithmetic give NumPy's results and arguments.

Values are small whole numbers, NaN or infinite, so that no order of operations rounds differently.
"""

import os

import numpy as np
from hypothesis import HealthCheck, Phase, assume, given, note, seed, settings
from hypothesis import strategies as st
from parity_support import check

EXAMPLES = int(os.environ.get("PARTITA_TEST_PROGRAMS", "250"))
LARGEST_SIZE, LARGEST_VALUE = 400, 1000

# `x` and `y` are earlier arrays, `axis` and `key` suit `x`, and `part` has the shape of `x[key]`.
VIEWS = [
    "{x}[{key}]",
    "{x}.T",
    "{x}.swapaxes(0, {axis})",
    "{x}.reshape(-1)",
    "{x}.reshape({x}.shape[::-1])",
    "{x}.ravel()",
    "np.flip({x}, {axis})",
    "np.einsum('ii...->i...', {x}[:{side}, :{side}])",
    "np.broadcast_to({x}, (2, *{x}.shape))",
]
VALUES = [
    "{x}.copy()",
    "{x}[{key}] + {part}",
    "{x}[{key}] * {part}",
    "np.maximum({x}[{key}], {part})",
    "np.where({x}[{key}] > 0, {part}, {k})",
    "{x} - {x}.max({axis}, keepdims=True, initial=0)",
    "{x}.sum({axis})",
    "{x}.cumsum({axis})",
    "{x}.argmax({axis})",
    "{x}.astype(float)",
    "np.sort({x}, {axis})",
    "np.roll({x}, {k}, {axis})",
    "np.concatenate([{x}, -{x}], {axis})",
    "np.concatenate([{x}, {y}], None)",
    "np.pad({x}, (1, 2), 'reflect')",
    "np.diff({x}, axis={axis})",
    "np.repeat({x}, 2, {axis})",
    "np.triu({x}, {k})",
    "np.tensordot({x}, {x}, ({axis}, {axis}))",
    "np.take({x}, [{k}, 0, -1], {axis})",
    "np.zeros_like({x})",
]
WRITES = [
    "{x}[{key}] = {part}",
    "{x}[{key}] = {k}",
    "{x}[{key}] += {part}",
    "{x}[{key}] *= {k}",
    "{x}[1:] = {x}[:-1]",
    "{x}[:-1] -= {x}[1:]",
    "{x}[...] = np.flip({x}, {axis})",
    "np.negative({x}, out=np.flip({x}, {axis}))",
    "{x}[{x} > {k}] = 0",
    "{x}[{x} < 0] *= 2",
    "{x}[[{k}, 0]] = {x}[[0, {k}]]",
    "{x}.sort({axis})",
]


def make_arguments(shapes, dtypes, special, overlap):
    rng = np.random.default_rng(5)
    arrays = [rng.integers(-3, 4, shape).astype(d) for shape, d in zip(shapes, dtypes, strict=True)]
    if special and arrays[0].size:
        arrays[0].flat[rng.integers(0, arrays[0].size, 3)] = [np.nan, np.inf, -np.inf]
    return [arrays[0], np.asfortranarray(arrays[1]), arrays[0][1:] if overlap else arrays[2]]


def subscript(choose, shape):
    def entry(length):
        def bound():
            return choose(range(-length, length + 1)) if choose([False, True]) else None

        kind = choose(["common", "cut", "position"])
        if kind == "common":
            return choose([":", "1:", ":-1", "::-1", "None, :"])
        if kind == "position" and length:
            return str(choose(range(-length, length)))
        return f"{bound()}:{bound()}:{choose([1, 1, 1, -1, 2, -2])}"

    return ", ".join([*map(entry, shape[: choose(range(len(shape) + 1))]), "..."])


def fitting(choose, arrays, target):
    """An expression that fits `target`: a window of an earlier array, or else a number."""
    shape = target.shape
    fits = [
        name
        for name, a in arrays.items()
        if a.ndim == len(shape) and all(map(int.__ge__, a.shape, shape))
        # What NaN becomes as an integer is undefined.
        if target.dtype.kind == "f" or a.dtype.kind == "i"
    ]
    if not fits:
        return "2"
    name = choose(fits)
    starts = [choose(range(n - m + 1)) for n, m in zip(arrays[name].shape, shape, strict=True)]
    return f"{name}[{''.join(f'{s}:{s + n}, ' for s, n in zip(starts, shape, strict=True))}...]"


def statement(choose, arrays, kinds=(VIEWS, VALUES, WRITES)):
    """A line that uses `arrays`. `choose` picks one item of a sequence."""
    name = choose(list(arrays)[::-1])
    x, template = arrays[name], choose(choose(kinds))
    fields = {"x": name, "y": choose(list(arrays)), "k": choose([0, 1, -1, 2, -2])}
    fields["axis"] = choose(range(max(x.ndim, 1)))
    fields["side"] = min(x.shape[:2], default=0)
    if "{key}" in template:
        fields["key"] = subscript(choose, x.shape)
        fields["part"] = fitting(choose, arrays, eval(f"x[{fields['key']}]"))
    return ("" if template in WRITES else f"v{len(arrays)} = ") + template.format(**fields)


def after(line, arrays, module, largest_size=LARGEST_SIZE):
    """The arrays once NumPy has run `line`, or `None` if it refuses or makes an unsuitable one."""
    variables = dict(arrays)
    try:
        with np.errstate(all="ignore"):
            exec(line, module, variables)
    except (ValueError, TypeError, IndexError):
        return None
    made = [a for name, a in variables.items() if name not in arrays]
    suitable = all(type(a) is np.ndarray and a.size <= largest_size for a in made)
    return variables if suitable else None


def are_small(arrays):
    return all((abs(a[np.isfinite(a)]) <= LARGEST_VALUE).all() for a in arrays.values())


@st.composite
def programs(draw):
    """Source and arguments. NumPy runs each line as it is drawn; those it refuses are left out."""
    shapes = st.lists(st.sampled_from([4, 5, 7, 2, 1, 3, 6, 0]), min_size=1, max_size=3)
    dtypes = [draw(st.sampled_from(["f8", "f4"]))]
    dtypes += [draw(st.sampled_from([dtypes[0], "f8", "i8", "i2"])) for _ in range(2)]
    options = [draw(shapes) for _ in dtypes], dtypes, draw(st.booleans()), draw(st.booleans())
    arrays, lines = {f"v{i}": a for i, a in enumerate(make_arguments(*options))}, []
    for _ in range(draw(st.integers(4, 16))):
        line = statement(lambda items: draw(st.sampled_from(items)), arrays)
        if variables := after(line, arrays, {"np": np}):
            arrays = variables
            lines.append(line)
        assume(are_small(arrays))
    returned = draw(st.lists(st.sampled_from(list(arrays)[::-1]), min_size=1, max_size=4))
    body = "".join(f"    {line}\n" for line in [*lines, f"return [{', '.join(returned)}]"])
    return f"def program(v0, v1, v2):\n{body}", options


@seed(2)
@settings(
    max_examples=EXAMPLES,
    deadline=None,
    database=None,
    suppress_health_check=[*HealthCheck],
    phases=[Phase.generate, Phase.shrink],
)
@given(programs(), st.integers(2, 4))
def test_random_program_equals_numpy(program, tile):
    source, options = program
    note(source)
    module = {"np": np, "__name__": __name__}
    exec(compile(source, __file__, "exec"), module)
    assert check(module["program"], lambda: make_arguments(*options), tile=tile)
