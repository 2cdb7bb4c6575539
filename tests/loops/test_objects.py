"""Objects keep their identity, their lifetime and their layout in a compiled loop."""

import io
import math
import tempfile
import tracemalloc
import types
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
from loop_support import is_compiled, like_python, run_eagerly

NOWHERE = (-1, -1)


class Thing:
    def __init__(self, **attributes):
        self.__dict__.update(attributes)

    def attributes(self):
        return self.__dict__


def same_view(a):
    count = 0
    for i in range(9):
        row = a[i % 3]
        best = row
        count += (best is row) + 10 * (a[0] is a[0])
    return count


def same_tuple(a):
    count, best = 0, NOWHERE
    for i in range(9):
        count += best is NOWHERE
        best = NOWHERE if i % 2 else (i, i)
    return count


def same_nan(a):
    count = 0
    for i in range(9):
        x = np.nan if i % 2 else 1.0 * i
        count += x is np.nan
    return count


@pytest.mark.parametrize("program", [same_view, same_tuple, same_nan])
def test_a_loop_that_compares_identities_stays_in_python(program):
    assert "are one object" in like_python(program, np.zeros((3, 2)))


def test_equal_views_from_two_rounds_are_two_objects():
    def program(a):
        new = a[1]
        for _ in range(9):
            old, new = new, a[0]
            same = new
        return old is new, same is new

    assert is_compiled(like_python(program, np.zeros((3, 2))))


def test_a_sentinel_is_still_itself_after_the_loop():
    def program(a):
        best, where, found = math.inf, NOWHERE, []
        for i in range(len(a)):
            if a[i] < 0:
                best, where = float(a[i]), (i, i)
            found.append(np.nan if i else 1.0)
        return best is math.inf, where is NOWHERE, found.count(np.nan)

    assert is_compiled(like_python(program, np.ones(9)))


def test_an_operator_that_gives_a_new_array_is_stored():
    def program(k):
        element = scipy.sparse.csr_matrix(np.eye(2))
        for _ in range(9):
            k[1:3, 1:3] += element

    like_python(program, np.zeros((4, 4)))


def reshaped(a):
    for i in range(9):
        view = a[i % 3]
        view.shape = (2, 2)
        a[0, 0] += len(view)
    return view


def locked(a):
    for i in range(9):
        view = a[i % 3]
        view.flags.writeable = False
    return view


def locked_by_a_call(a):
    for i in range(9):
        view = a[i % 3]
        view.setflags(write=False)
    return view


@pytest.mark.filterwarnings("ignore:Setting the shape")
@pytest.mark.parametrize("program", [reshaped, locked, locked_by_a_call])
def test_a_change_to_a_view_lasts(program):
    like_python(program, np.zeros((3, 4)))


def test_results_are_laid_out_as_numpys():
    def program(a, rows):
        for _ in range(9):
            results = a.sum(axis=0), a[rows], a[a[:, 0, 0] > 0], a[0, 0][a[0].astype(int)]
        return [it.strides for it in results]

    like_python(program, np.ones((3, 4, 5), order="F"), np.array([0, 1]))


def put(path, i):
    file = open(path, "w")  # noqa: SIM115
    file.write(str(i))


def borrowed_name():
    file = tempfile.NamedTemporaryFile()  # noqa: SIM115
    name = file.name
    for _ in range(3):
        exists = Path(name).exists()
    return exists


def test_a_file_is_closed_just_when_python_would_close_it(tmp_path):
    def program(path):
        seen = []
        for i in range(12, 0, -1):
            put(path, i)
            seen.append(path.read_text())
            open(path, "w").write(str(-i))  # noqa: SIM115
            seen.append((path.read_text(), borrowed_name()))
        return seen

    with pytest.warns(ResourceWarning):
        like_python(program, tmp_path / "state")


def test_large_results_of_calls_are_freed_as_the_loop_goes():
    def program(a):
        total = 0.0
        for i in range(100):
            total += np.tile(a, 100)[i] + a.repeat(20).tolist()[i]
        return total

    run_eagerly(program, np.ones(1000))
    tracemalloc.start()
    try:
        total, explanation = run_eagerly(program, np.ones(1000))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert total == 200 and is_compiled(explanation) and peak < 8_000_000


def test_an_attribute_is_also_an_item_of_its_objects_dictionary():
    def program():
        thing, log = Thing(t=0, dt=0), []
        attributes = thing.attributes()
        for i in range(9):
            attributes["dt"] = i
            thing.t += thing.dt
            log.append(attributes.copy())
        return log

    like_python(program)


class Stream:
    position = 0

    def __getitem__(self, key):
        self.position += 1
        return key


class Pair:
    def __init__(self):
        self.now = self.before = Thing(x=1)
        self.function = np.sin

    def advance(self):
        try:
            self.now, self.function = Thing(x=100), np.cos
        finally:
            pass


def test_an_operand_keeps_the_value_that_it_had_when_it_was_read():
    def program():
        stream, thing, pair, total = Stream(), Thing(x=0), Pair(), 0
        things = [thing]
        for i in range(9):
            total += stream.position + stream[0]
            things[0].x, old = i, thing.x
            if i == 6:
                pair.advance()
            total += old + (pair.now.x - pair.before.x) + pair.function(0.0)
        return total

    like_python(program)


def test_assigning_the_value_of_a_class_gives_the_instance_its_own():
    def program(has_own):
        stream = Stream()
        if has_own:
            stream.position = 3
        for i in range(9):
            if i == 8:
                stream.position = Stream.position
        return vars(stream)

    for has_own in (True, False):
        like_python(program, has_own)


def advanced(u):
    u += 1
    return u


def test_a_list_is_whole_before_it_is_summed():
    def program(u):
        total = 0.0
        for _ in range(9):
            total += sum([advanced(u) for _ in range(3)])[0]
        return total

    like_python(program, np.zeros(2))


def test_a_module_may_compute_its_attributes():
    settings = types.ModuleType("settings")
    settings.__getattr__ = lambda name: getattr(Thing(gravity=2.0), name)

    def program():
        total = 0.0
        for i in range(9):
            total += settings.gravity * i
        return total

    like_python(program)


def test_an_iterators_error_ends_the_loop():
    def program():
        total = 0
        for line in io.TextIOWrapper(io.BytesIO(b"1\n" * 9000 + b"\xff\n1\n"), encoding="utf8"):
            total += len(line)
        return total

    with pytest.raises(UnicodeDecodeError):
        run_eagerly(program)


class Epochs:
    def __init__(self):
        self.at = self.count = 0

    def __iter__(self):
        return self

    def __next__(self):
        self.at = (self.at + 1) % 9
        if not self.at:
            self.count += 1
            raise StopIteration
        return self.at


def test_an_iterator_is_not_asked_again_before_the_else():
    def program(epochs):
        total = 0
        for x in epochs:
            total += x
            if x < 0:
                break
        else:
            total += 100
        return total

    like_python(program, Epochs())
