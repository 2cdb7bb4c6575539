"""Variables, helpers and objects mean in a compiled loop what they mean in Python."""

import enum
import gc
import tracemalloc
import types
import weakref

import numpy as np
import partita
import pytest
from loop_support import eagerly, is_compiled, is_native, like_python, outcome, run_eagerly
from recording_support import defined


def test_a_python_integer_outgrows_64_bits():
    def program(n):
        product, history = 1, np.zeros(n)
        for i in range(1, n):
            product *= i
            history[i] = product % 1000003
        return product, history, -product >> 3

    like_python(program, 400)


def test_a_loop_that_keeps_needing_python_is_handed_back_where_it_was():
    def program(n):
        total, seen = 3**80, 0
        for count, (i, j) in enumerate(zip(range(n), reversed(range(n))), 5):  # noqa: B905
            for _ in range(2):
                total = total + i * j if i % 2 else -total // 3 - count
            seen += 1
        return total, seen, i, j

    like_python(program, 3000)


@pytest.mark.parametrize("stop", [3, 99])
def test_the_else_of_a_loop(stop):
    def program(stop):
        for i in range(9):
            if i == stop:
                break
        else:
            return "ran out", i
        return "broke", i

    assert is_native(like_python(program, stop))


def test_arrays_keep_their_identity_and_own_their_memory():
    def program(a, b):
        for i in range(3):
            a, b = b, a
            fresh = same = a + i
            view = other = fresh[1:]
        return a, fresh, same, view, other

    first, second = np.zeros(4), np.ones(4)
    (a, fresh, same, view, other), explanation = run_eagerly(program, first, second)
    assert is_native(explanation)
    assert a is second and fresh is same and view is other and view.base is fresh
    assert fresh.base is None and fresh.flags.owndata
    del same, view, other
    fresh.resize(9, refcheck=False)
    assert fresh.tolist() == [3.0] * 4 + [0.0] * 5


def test_an_array_in_a_list_is_the_one_that_the_loop_goes_on_writing():
    def program(n):
        kept = []
        for i in range(n):
            x = np.zeros(200)
            kept.append(x)
            x[0] = i
            kept[0][1] += 1
        return kept

    assert is_compiled(like_python(program, 500))


def test_temporaries_are_freed_while_the_loop_runs():
    def program(a, n):
        for _ in range(n):
            a = np.sort(a) + 1
        return a

    tracemalloc.start()
    try:
        result, _ = run_eagerly(program, np.zeros(1000), 5000)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert result[0] == 5000 and peak < 8e6


class Oscillator:
    stiffness = 2.0

    def __init__(self):
        self.x, self.v, self.path = 1.0, 0, np.zeros(20)

    @property
    def force(self):
        return -self.stiffness * self.x

    def __call__(self, dt=0.1, *, other):
        self.v += self.force * dt
        other.x += self.v * dt


@pytest.mark.parametrize("order", [(True, False), (False, True)])
def test_two_names_may_be_one_object_in_one_call_and_not_in_the_next(order):
    def program(first, second):
        for i in range(20):
            first(other=second)
            first.path[i] = first.last = first.x

    with eagerly():
        jitted = partita.jit(program)
        for are_one in order:
            args = (Oscillator(),) * 2 if are_one else (Oscillator(), Oscillator())
            found, expected = (vars(outcome(it, args)[1][0]) for it in (jitted, program))
            np.testing.assert_equal(found, expected)
            assert is_native(jitted.explain())


def test_closures_share_their_variables_with_the_loop():
    def program(n, scale):
        count = 0

        def bump(by=scale):
            nonlocal count
            count += by * i
            return count

        for i in range(n):  # noqa: B007
            total = count + bump() + count
        return total, count, bump()

    with eagerly():
        jitted = partita.jit(program)
        assert [jitted(9, it) for it in (2, 0.5, 3)] == [program(9, it) for it in (2, 0.5, 3)]
        assert is_native(jitted.explain()) and "s compiling" not in jitted.explain()


def test_a_helper_that_is_replaced_between_calls():
    source = "def program():\n    s = 0\n    for i in range(5):\n        s += f(i)\n    return s\n"
    variables = defined(source + "def one(i): return 1\ndef two(i): return 2 * i\n", "replaced")
    with eagerly():
        jitted = partita.jit(variables["program"])
        for helper, total in [(variables["one"], 5), (variables["two"], 20), (abs, 10), (str, 0)]:
            variables["f"] = helper
            if helper is str:
                with pytest.raises(TypeError):
                    jitted()
            else:
                assert jitted() == total


def test_a_helper_starts_each_call_with_no_variables():
    def helper(i):
        if i == 0:
            found = 1
        return found

    def program():
        for i in range(3):
            helper(i)

    like_python(program)


@pytest.mark.parametrize("missing", ["undefined", "np.undefined", "box.undefined", "late"])
def test_missing_names_raise_pythons_errors(missing):
    source = f"""
import numpy as np
def program(box):
    for i in range(9):
        box.i = i
        if i == 5:
            box.i = {missing}
    late = 0
"""
    like_python(defined(source, f"missing {missing}")["program"], types.SimpleNamespace())


def test_objects_in_a_list_see_the_loops_variables():
    source = """
class Probe:
    def __radd__(self, other):
        global scale
        scale += 1
        return other + step
def program(items):
    global step, scale
    total, scale = 0, 1
    for step in range(len(items)):
        total = total + items[step] + scale
    return total
"""
    variables = defined(source, "probes")
    items = [1, 2, 3, 4, variables["Probe"](), 5, variables["Probe"](), 6]
    assert is_compiled(like_python(variables["program"], items))


def test_a_compiled_loop_keeps_nothing_of_the_users_alive():
    def program(box):
        for row in box.table:
            box.last = row

    box = Oscillator()
    box.table = np.zeros((3, 3))
    alive = [weakref.ref(box), weakref.ref(box.table)]
    run_eagerly(program, box)
    del box
    gc.collect()
    assert [it() for it in alive] == [None, None]


MEDDLING = """
import types
import numpy as np

def helper(i):
    return i

def meddle(box, i):
    global helper, level
    with np.errstate():
        if i == 6:
            {}
    return level

def step(box, i):
    grid = box.grid
    before = level + meddle(box, i) + box.table.size
    grid.total += helper(i) + before + level + len(box.table)
    box.grid.total += box.table.sum()

def program():
    global level, helper
    level, helper = 0, original
    first = types.SimpleNamespace(total=0)
    box = types.SimpleNamespace(grid=first, table=np.arange(6.0))
    for i in range(12):
        step(box, i)
        level += 1
    return first.total, box.grid.total, level

original = helper
"""


@pytest.mark.parametrize(
    "change",
    [
        "level = 100.5",
        "helper = abs if level < 0 else (lambda i: -i)",
        "box.grid = types.SimpleNamespace(total=1000)",
        "box.grid.total = -1",
        "box.table = np.ones((4, 4), int)",
        "box.table.shape = (2, 3)",
        "raise KeyError(box.grid.total)",
    ],
)
def test_code_that_is_not_compiled_changes_what_the_loop_uses_in_the_middle_of_a_round(change):
    program = defined(MEDDLING.format(change), f"meddles {change}")["program"]
    if change.startswith("raise"):
        like_python(program)
    else:
        assert "ran as machine code" in like_python(program)


@pytest.mark.parametrize(
    "items",
    [
        "itertools.product(range(4), (1.5, 2))",
        "np.ndindex(3, 3)",
        "{1: 2, 3: 4, 5: 6, 7: 8}.items()",
        "((i, seen.append(i) or len(seen)) for i in range(9))",
        "zip(itertools.count(), reversed([1, 2, 3, 4, 5]))",
    ],
)
@pytest.mark.parametrize("around", ["if True", "for _ in range(4)"])
def test_any_iterable(items, around):
    source = f"""
import itertools
import numpy as np
def program(seen):
    items = total = 0
    {around}:
        items = pairs(seen)
        for i, x in items:
            seen.append(x)
            total += 2 ** (i * 20) * x
            if len(seen) == 14:
                break
    return total, list(items) if iter(items) is items else None
def pairs(seen):
    return {items}
"""
    like_python(defined(source, f"iterates {items} {around}")["program"], [])


def test_the_attributes_of_objects_in_a_list():
    def program(bodies):
        for _ in range(9):
            for body in bodies:
                body.v += body.force / 10
                body.x = body.x + body.v / 10
                body.path[:2] += body.x

    assert is_compiled(like_python(program, [Oscillator(), Oscillator()]))


def test_a_helper_with_an_import_and_arguments_from_a_tuple():
    def slope(y, rate, power=1):
        import math

        from numpy import sqrt

        return math.sin(y) * sqrt(rate) ** power

    def program(function, y, extra):
        for _ in range(9):
            y += function(y, *extra)
        return y

    with eagerly():
        jitted = partita.jit(program)
        for extra in [(2.0,), (2.0, 2), (4,)]:
            assert jitted(slope, 0.5, extra) == program(slope, 0.5, extra)
            assert is_native(jitted.explain())


class Score(enum.IntEnum):
    MATCH = 2
    MISS = -1


def test_strings_and_the_members_of_an_enum():
    def program(first, second, table):
        for i, letter in enumerate(first):
            for j in range(len(second)):
                score = Score.MATCH if letter == second[-j] != "x" else Score.MISS
                table[i, j] = max(0, table[i - 1, j] + score, score * 0.5 - Score.MISS)
                table[i][Score.MATCH] = score
        return letter, score

    assert is_native(like_python(program, "gaté𝄞acax", "xé𝄞gatt", np.zeros((9, 7), int)))
    like_python(program, "g", "gatt", np.zeros((1, 4), np.uint8))


def test_lists_of_numbers():
    def program(grid, flat, n):
        for step in range(n):
            for i in range(len(grid)):
                for j, x in enumerate(grid[i]):
                    grid[i - 1][j] += x * 0.5 if j else flat[-1] > 2
                    flat[j] = flat[j - 1] + 1
            flat.append(step)
        return grid[n % 4], flat[n + 2]

    def lists():
        return [[0, 0.5, True], [1, np.float64(2), 3], [4, 5, 6.0]], [0, 1, 2.5]

    assert is_native(like_python(program, *lists(), 200))
    assert like_python(program, *lists(), 203)
    assert like_python(program, [[1, 2], [3]], [2**62, "a"], 9)


def test_recursion_through_a_loop_goes_as_deep_as_in_python():
    def descend(depth):
        total = 0
        for i in range(4):
            total += descend(depth - 1) if i == 3 and depth else 1
        return total

    assert run_eagerly(descend, 700)[0] == descend(700)


def test_a_view_that_other_code_has_kept_is_still_the_variables_object():
    def program(a):
        log = []
        for row in a:
            log.append(row)
        return log[-1] is row, log[-2] is row

    assert is_compiled(like_python(program, np.zeros((40, 3))))
