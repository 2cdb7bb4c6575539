"""`partita run` gives the output, the errors and the status that `python` gives."""

import signal
import zipapp

import pytest
from script_support import LOOP, PYTHON, Folder

SURROUNDINGS = """
import sys
print(sys.argv, sys.orig_argv[1:], sys.path[0], __name__, __file__, __package__)
print(globals().get("__cached__", "absent"))
print(__spec__ and __spec__.name, list(globals()), sys.modules["__main__"].u is u, u.sum())
"""


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path)


def test_a_script_has_its_arguments_its_input_and_a_fresh_module(folder):
    head = '"""Its text."""\nfrom __future__ import annotations\n'
    tail = """
        from os.path import *
        total: Unknown = (u + 1).sum()
        bare: int
        print(__doc__, __annotations__, total, type(__loader__), __builtins__, input(), basename)
    """
    folder.write("deep/real.py", head, LOOP, SURROUNDINGS, tail.replace("basename", "sep"))
    (folder.path / "link").symlink_to("deep/real.py")
    status, out, _ = folder.same_with_plans("link", "-n", "--explain", "--", "", stdin="typed\n")
    assert status == 0 and "Its text." in out and "typed" in out


@pytest.mark.parametrize("words", [["-m", "app"], ["app"], ["app.pyz"], ["-"]])
def test_the_other_ways_to_name_a_script(folder, words):
    source = f"{LOOP}{SURROUNDINGS}def fail(): u[700]\nfail()\n"
    folder.write("app/__init__.py")
    folder.write("app/__main__.py", source)
    zipapp.create_archive(folder.path / "app", folder.path / "app.pyz")
    status, out, err = folder.same_with_plans(*words, "-x", stdin=source)
    assert status == 1 and "__main__" in out and "IndexError" in err


@pytest.mark.parametrize("end", ["", "-"])
def test_functions_are_recorded_when_they_are_called(folder, end):
    body = "".join(f"    {line}\n" for line in LOOP.splitlines())
    source = f"def main():\n{body}    print(u.sum())\nif __name__ == '__main__':\n    main()\n"
    folder.write("script.py", source)
    assert folder.same_with_plans(end or "script.py", stdin=source)[0] == 0


def test_own_modules_are_recorded_and_cached_as_written(folder):
    folder.write("model.py", LOOP, "u[0] = u[1] + 2\n")
    folder.write(
        "script.py",
        """
        import importlib, inspect
        class Imports:
            import model
            print(model.u[0].sum(), list(vars(model)), len(inspect.getsource(model)))
        print(importlib.reload(Imports.model).u.sum())
        """,
    )
    folder.partita("script.py", PYTHONDONTWRITEBYTECODE="")
    [cached] = folder.path.glob("__pycache__/model.*.pyc")
    ours = cached.read_bytes()
    assert folder.same_with_plans("script.py")[0] == 0
    assert b"partita" not in ours and b"plain_rounds" not in ours and b"left" not in ours


def test_an_installed_package_is_recorded_only_if_it_is_what_runs(folder):
    folder.write("site-packages/solver/__init__.py")
    folder.write("site-packages/solver/work.py", LOOP)
    installed = {"PYTHONPATH": str(folder.path / "site-packages")}
    imported = folder.partita("--verify", "-", stdin="import solver.work", **installed)
    assert "nothing to verify" in imported[2]
    assert "found no difference" in folder.partita("--verify", "-m", "solver.work", **installed)[2]


def test_statements_at_the_top_level(folder):
    statements = """
        class Box:
            first = u[1].sum()
            sizes: list = [k for k in range(3)]
        def bump():
            global u
            u = u * 2
        for k in range(3000):
            global late
            late = k
        n = 0
        while n < 5000:
            n += 1
            for j in range(2):
                if (m := n + j) == 77:
                    break
            else:
                continue
            bump()
        u[3] += 1
        print(Box.first, eval("u[3].sum()"), [u[i, i] + m for i in range(3)], late)
        u[4] += 1
        print(globals()["u"][4].sum(), sorted(vars()), dir())
        match u.shape:
            case (rows, _):
                del u
        print(rows)
        try:
            u
        except NameError as error:
            print(error)
        rowz
    """
    folder.write("script.py", LOOP, statements)
    assert "NameError: name 'rowz' is not defined" in folder.same_with_plans("script.py")[2]


ENDINGS = {
    "a status": ("raise SystemExit(3)", 3),
    "a message": ("sys.exit('no input')", 1),
    "an interrupt": ("signal.raise_signal(signal.SIGINT)", -signal.SIGINT),
    "shapes": ("def f(a):\n    return 1 + (a @ np.ones(3))\nf(u)", 1),
    "an index in an array": ("v = (u + 1)[np.arange(5000) % 501]", 1),
    "a singular matrix": ("np.linalg.solve(u * 0, u)", 1),
    "a method on a later line": ("(u\n  .copy()\n  .reshape(7)\n  .sum())", 1),
    "an attribute on a later line": ("(u\n  .T\n  .shap)", 1),
    "a chain": (
        "try:\n    u[np.arange(5000)]\nexcept IndexError as e:\n    raise OSError from e",
        1,
    ),
    "a hook": ("sys.excepthook = lambda *it: traceback.print_exception(*it)\nu.sum(5)", 1),
    "a broken hook": ("sys.excepthook = lambda *it: 1 / 0\nu += 'a'", 1),
    "an import that fails": ("import failing", 1),
    "an import of bad syntax": ("import unparsed", 1),
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_endings(folder, ending):
    source, status = ENDINGS[ending]
    head = "import atexit, signal, sys, traceback\natexit.register(lambda: print(u.sum()))\n"
    folder.write("failing.py", "x = [1]\nx[2] += 1\n")
    folder.write("unparsed.py", "x = (1,\n")
    folder.write("script.py", head, LOOP, source)
    found, out, _ = folder.same("script.py")
    assert found == status and out


@pytest.mark.parametrize("source", ["print(1)\nx = = 2\n", "if 1:\nreturn\n", "await x\n"])
def test_bad_syntax(folder, source):
    folder.write("script.py", source)
    assert folder.same("script.py")[:2] == (1, "")


def test_a_missing_module(folder):
    assert "No module named absent" in folder.same("-m", "absent")[2]


def test_warnings_name_their_lines_once(folder):
    warns = """
        import warnings
        def old():
            warnings.warn("old", DeprecationWarning, stacklevel=2)
        for _ in range(3):
            old()
            v = np.log(u * 0)
            print(v.max(), step is 39)
    """
    folder.write("script.py", LOOP, warns)
    assert folder.same("script.py")[2].count("Warning") == 3


def test_processes_threads_and_pickles(folder):
    parallel = """
        import multiprocessing, os, pickle, sys, threading
        class Cell:
            pass
        def total(row):
            return Cell(), float((u * 2)[row].sum())
        def last():
            threading.main_thread().join()
            print("thread", u.sum())
        if __name__ == "__main__":
            for method in ("fork", "spawn"):
                u[1] += 1
                with multiprocessing.get_context(method).Pool(1) as pool:
                    print([(type(cell), it) for cell, it in pool.map(total, [1, 2])], flush=True)
            if os.fork() == 0:
                for _ in range(40):
                    u[1:-1] = np.minimum(np.abs(u[:-2] + u[2:] - 2 * u[1:-1] - 1), 4.0)
                print("child", u.sum())
                sys.exit(5)
            print(os.wait()[1], len(pickle.dumps(Cell())), threading.active_count())
            threading.Thread(target=last).start()
            u *= 3
    """
    folder.write("script.py", LOOP, parallel)
    ignored = "ignore::DeprecationWarning"
    status, out, _ = folder.same_with_plans("script.py", PYTHONWARNINGS=ignored)
    assert status == 0 and "child" in out and "thread" in out


@pytest.mark.parametrize("ending", ["sys.exit(2)", "frame = sys._getframe()\nstep_once(u)[700]"])
def test_files_that_are_left_open_are_written_at_the_end(folder, ending):
    leaving = """
        import os, sys
        log = open(os.dup(1), "w")
        def step_once(a):
            return np.sqrt(a * a).T
        log.write(f"{__name__} {step_once(u).sum()}\\n")
    """
    folder.write("model.py", LOOP, leaving)
    folder.write("script.py", LOOP, leaving, "import model\n", ending)
    expected, found = folder.run(PYTHON, "script.py"), folder.partita("script.py")
    assert sorted(found[1].split()) == sorted(expected[1].split()) != []


def test_a_debugger_stops_where_it_would(folder):
    stepped = "u[0] = 9\nbreakpoint()\nv = u + 1\nv[0] = 4\nu += 8\nprint(v.sum())\n"
    folder.write("script.py", LOOP, stepped)
    commands = "p u[0].sum()\nn\np v.sum()\nn\np v.sum()\nn\np u[1, 0]\nl\n!v[1] = 0\nc\n"
    assert "4500.0" in folder.same("script.py", stdin=commands)[1]


def test_own_modules_may_have_the_names_of_those_that_partita_uses(folder):
    folder.write("work/html.py", "own = 1\n")
    folder.write("work/dataclasses.py", "own = 2\n")
    folder.write("work/script.py", "import html, dataclasses\nprint(html.own, dataclasses.own)\n")
    assert folder.same("work/script.py")[1] == "1 2\n"


def test_disabled_it_runs_the_script_as_written(folder):
    folder.write("script.py", LOOP, "import sys\nprint(sys._getframe().f_code.co_consts, u.sum())")
    status, out, err = folder.partita("--verify", "script.py", PARTITA_DISABLE="1")
    assert (status, out) == folder.run(PYTHON, "script.py")[:2]
    assert err == "partita: PARTITA_DISABLE is set, so --verify does nothing\n"


def test_scipy_is_planned_however_it_is_imported(folder):
    source = """\
        import numpy as np
        import scipy
        import scipy.ndimage as ndi
        from scipy.ndimage import maximum_filter
        from scipy.spatial import distance
        u = np.arange(400.0 * 400).reshape(400, 400) % 7
        for step in range(12):
            u = maximum_filter(ndi.laplace(u), 3) % 7 + ndi.binary_dilation(u > 5)
            u = scipy.ndimage.convolve(u, np.ones((2, 2)))
        print(u.sum(), distance.cdist(u[:, :3], u[:, 3:6], "cityblock").sum())
        """
    folder.same_with_plans(folder.write("main.py", source))
