"""Views, writes and layouts alias as NumPy's do."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from partita import errors
from partita._tracing import trace
from trace_support import Interpreted, check

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=150)

LAYOUTS = {
    "c": lambda a: a,
    "fortran": np.asfortranarray,
    "permuted": lambda a: a.transpose(1, 2, 0),
    "strided": lambda a: a[:, ::2],
    "reversed": lambda a: a[::-1, :, ::-1],
    "swapped": lambda a: a.astype(">f8"),
    "unaligned": lambda a: np.frombuffer(bytearray(b"." + a.tobytes()), offset=1).reshape(a.shape),
    "broadcast": lambda a: np.broadcast_to(a[0], a.shape),
}


def block():
    return np.arange(24.0).reshape(2, 3, 4)


@st.composite
def derivations(draw, array):
    """One way to get an array from another, which may or may not give a view."""
    axes = draw(st.permutations(range(array.ndim)))
    key = draw(hnp.basic_indices(array.shape, allow_newaxis=array.ndim < 4))
    key = key if isinstance(key, tuple) else (key,)
    key = key if any(entry is ... for entry in key) else (*key, ...)
    shape = draw(st.sampled_from([(-1,), (2, -1), (-1, 3), (2, -1, 2), (1, -1)]))
    shape = shape if array.size and array.size % -np.prod(shape) == 0 else (array.size,)
    order = draw(st.sampled_from("CF"))
    options = [
        lambda a: a.transpose(axes),
        lambda a: a[key],
        lambda a: a[key],
        lambda a: a.reshape(shape, order=order),
        lambda a: a.ravel(order),
        lambda a: np.asarray(a * 2),
        lambda a: np.copy(a),
        lambda a: np.asarray(a.sum(axis=0)) if a.ndim else a,
        lambda a: np.ascontiguousarray(a),
    ]
    return draw(st.sampled_from(options))


@seeded
@given(st.sampled_from(list(LAYOUTS)), st.data())
def test_writes_reach_exactly_the_arrays_that_numpy_aliases(layout, data):
    models, steps = [LAYOUTS[layout](block())], []
    for _ in range(data.draw(st.integers(1, 6))):
        source = data.draw(st.integers(max(0, len(models) - 2), len(models) - 1))
        derive = data.draw(derivations(models[source]))
        models.append(derive(models[source]))
        steps.append((source, derive, data.draw(st.integers(0, len(models) - 1))))

    def function(a):
        arrays = [a]
        for source, derive, target in steps:
            arrays.append(derive(arrays[source]))
            if arrays[target].flags.writeable:
                arrays[target] += np.flip(arrays[target]) + 1
        return arrays

    check(function, lambda: (LAYOUTS[layout](block()),))


@seeded
@given(st.data())
def test_arguments_that_share_memory(data):
    keys = [data.draw(hnp.basic_indices((2, 3, 4), allow_ellipsis=False)) for _ in range(2)]
    keys = [(*key, ...) if isinstance(key, tuple) else (key, ...) for key in keys]

    def make():
        base = block()
        return base[keys[0]], base[keys[1]].T, base.reshape(-1)[3:17], base

    def function(a, b, flat, base):
        before = b * 1
        a += 100
        flat[::2] = -flat[::2]
        b *= 2
        return before, a.sum(), base + 0

    check(function, make)


def test_overlap_is_part_of_the_signature():
    def shift(a, b):
        a[:] = 0
        return b.sum()

    jitted = Interpreted(shift)
    for start, total in [(4, 4), (2, 2), (0, 0), (1, 1), (5, 4)]:
        base = np.ones(9)
        assert jitted(base[:4], base[start : start + 4]) == total
    assert len(jitted.traces) == 4


def test_a_captured_array_may_overlap_an_argument():
    holder = type("Holder", (), {})()
    holder.table = np.ones(4)

    def function(a):
        a += 1
        return holder.table.sum()

    jitted = Interpreted(function)
    assert [jitted(a) for a in (np.ones(2), holder.table[:2], holder.table[2:])] == [4, 6, 8]


def test_a_write_to_memory_seen_under_two_dtypes_is_refused():
    a = np.ones(4)
    check(lambda a, b: a.sum() + b.sum(), lambda: (a, a.view("i8")))
    with pytest.raises(errors.UnsupportedOperationError, match="overlaps"):
        Interpreted(lambda a, b: a.fill(0))(a, a.view("i8"))


def test_only_the_written_box_comes_back():
    def function(a):
        a[5, 2:4] = 1
        a[6, 3] += 2
        return a

    a = np.zeros((10, 10)).T
    traced = trace(function, (a,), {})
    outputs = traced.graph.interpret(traced.inputs((a,), {}))
    assert [output.shape for output in outputs] == [(2, 2)] and traced.written_outputs == [0]
    assert np.shares_memory(traced.inputs((a,), {})[0], a)
    assert traced.finish(outputs, (a,), {}) is a
    np.testing.assert_array_equal(a, function(np.zeros((10, 10))))


def assign(a, key, value):
    a[key] = value


def swap_elements(a):
    a[0, 0, 0], a[1, 1, 1] = a[1, 1, 1], a[0, 0, 0]


def scale_rows(a):
    for row in a:
        row /= row.sum()


def write_parts(a):
    z = a + 1j
    real, row = z.real, z[1].imag
    z *= 1j
    row[0] = 7
    z.real += 1
    z.imag = z.imag * 2
    return z, real, row, z[0, 0, 1].imag


def write_flat(a):
    a[0].flat[::5] += 100
    a.T.flat[3] = a.flat[-1]
    return list(a[0, 0].flat)


def add_to_scalar(a):
    first = second = a[0, 0, 1]
    second += 1
    return first, second


@pytest.mark.parametrize(
    "function",
    [
        swap_elements,
        scale_rows,
        write_parts,
        write_flat,
        add_to_scalar,
        lambda a: assign(a, np.s_[:, 1:], a[:, :-1]),
        lambda a: assign(a, 0, np.ones((1, 1, 4), int)),
        lambda a: assign(a, 0, np.ones(5)),
        lambda a: assign(a, (0, 0, 0), np.ones(2)),
        lambda a: assign(a, 0, 1j),
        lambda a: assign(a.astype("u1"), 0, 300),
        lambda a: assign(a.diagonal(), 0, 1),
        lambda a: np.add(a, 1, out=a, where=a > 5),
        lambda a: np.multiply(a[0], 2, out=a) is a,
        lambda a: a[0].__iadd__(a),
        lambda a: a.astype(int).__iadd__(0.5),
        lambda a: a[2],
        lambda a: a[0, 0, 0, 0],
        lambda a: a[..., ...],
        lambda a: a[1.0],
        lambda a: a[::0],
        lambda a: (a[5:1], a[-(10**30) : 10**30 : 10**30], a[..., None, -1], a[()]),
        lambda a: a.reshape(5, -1),
        lambda a: a.transpose(0, 0, 1),
        lambda a: a.sum(axis=3),
        lambda a: a + a.T,
        lambda a: a @ a,
    ],
)
def test_writes_and_errors(function):
    check(function, lambda: (block(),))
