"""The options of `partita run` for scripts, and what they say."""

import html
import re
import shlex
import sys
import threading
import weakref

import numpy as np
import partita
import pytest
from partita._recording.explanation import Explanation
from partita._scripts import command_line
from partita._scripts.profile import Profile
from partita._scripts.sampler import Sampler, Samples, Where
from script_support import LOOP, Folder


@pytest.fixture
def folder(tmp_path):
    folder = Folder(tmp_path)
    folder.write("script.py", LOOP, "print(u.sum())\n")
    return folder


def test_options_end_at_the_script(folder, monkeypatch):
    monkeypatch.chdir(folder.path)
    request = command_line.parse(shlex.split("-n4 --memory=1GiB --verify script.py -n 2 --verify"))
    assert request.launch == ["-n", "4"] and request.arguments == ["-n", "2", "--verify"]
    assert request.options == {"--memory": "1GiB", "--verify": ""}
    assert command_line.parse(["-mjson.tool", "-h"]).for_python == ["-m", "json.tool", "-h"]
    assert command_line.parse(["--explain", "--help"]) is None


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--explain", "give a script"),
        ("--report --explain script.py", "--report needs a value"),
        ("-m", "-m needs a value"),
        ("--verify=no script.py", "--verify takes no value"),
        ("--explain --simulate script.py", "--simulate is not an option for scripts"),
        ("--explain .", "has no __main__.py"),
        ("absent.py", "cannot open absent.py: No such file"),
    ],
)
def test_bad_command_lines(folder, monkeypatch, words, message):
    monkeypatch.chdir(folder.path)
    assert command_line.is_for_script(words.split())
    with pytest.raises(command_line.UsageError, match=message):
        command_line.check_target(command_line.parse(words.split()))


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--memory=much", "memory must be an amount"),
        ("--report=absent/page.html", "cannot write the report"),
        ("--report=script.py", "must end in .html"),
    ],
)
def test_bad_values_are_refused_before_the_script_runs(folder, option, message):
    status, out, err = folder.partita(option, "script.py")
    assert (status, out) == (2, "") and re.fullmatch(f"partita: .*{message}.*\n", err)


def test_a_bundle_still_runs(folder):
    np.save(folder.path / "x.npy", np.arange(3.0))
    partita.compile(lambda x: x + 1, np.arange(3.0)).save(folder.path / "plan")
    assert folder.partita("plan", "-i", "x=x.npy", "-o", "out")[0] == 0
    [result] = folder.path.glob("out/*.npy")
    assert np.load(result).tolist() == [1, 2, 3]
    assert not command_line.is_for_script(["-o", "out", "plan"])


def test_the_help_has_every_option(capfd):
    assert partita._native.run_command(["partita", "run", "--help"]) == 0
    bundles, _, scripts = capfd.readouterr().out.partition("Script options")
    assert "--simulate" in bundles
    assert set(re.findall(r"(?<= )--?[a-z][\w-]*", scripts)) == set(command_line._OPTIONS)


def test_ranks_are_started_as_launch_starts_them(folder):
    launcher = folder.write("mpiexec", "#!/bin/sh\necho 'HYDRA build details'\n")
    launcher.chmod(0o755)
    starting = ["-n", "3", "--launcher", launcher, "--dry-run"]
    rank = ["--memory=1GiB", "--explain", "script.py", "-n", "a b"]
    python = [sys.executable, "-m", "partita"]
    expected = folder.run(python, "launch", *starting, *python, "run", *rank)
    assert expected[0] == 0 and "-m partita run --memory=1GiB" in expected[1]
    assert folder.partita(*rank[:2], *starting, *rank[2:]) == expected


def test_memory_is_a_budget_for_plans(folder):
    folder.write("script.py", "import numpy as np\nprint((np.ones((3000, 3000)) + 1).T.copy())")
    status, _, err = folder.partita("--memory", "1MiB", "script.py")
    assert status == 1 and "InfeasibleError" in err and "partita/_" not in err


def test_verify_says_what_it_has_compared(folder):
    assert re.fullmatch(
        r"partita: verified \d+ flushes against NumPy, and found no difference\n",
        folder.partita("--verify", "script.py")[2],
    )
    assert "nothing to verify" in folder.partita("--verify", "-", stdin="print(1)")[2]


def test_verify_reports_a_difference_that_the_script_has_caught(folder):
    faulty = """
        import numpy as np
        from partita._calls import verifying
        verifying.array_difference = lambda *_: "is wrong"
        u = np.ones((500, 500))
        try:
            for step in range(100):
                u = np.sqrt(u + 1) * np.exp(-u)
        except Exception as error:
            print(type(error).__name__)
    """
    folder.write("script.py", faulty)
    _, out, err = folder.partita("--verify", "script.py")
    assert out == "VerificationError\n"
    assert err == "partita: 1 flush differed from NumPy, and 0 agreed\n"


def test_explain_and_report_name_the_lines(folder):
    rest = """\
        import os, subprocess
        subprocess.run(["sleep", "0.3"])  # </td><script>alert(1)</script>
        os.chdir("/")
        raise SystemExit(4)
    """
    folder.write("a<b>.py", LOOP, rest)
    status, out, err = folder.partita("--explain", "--report", "page.html", "a<b>.py")
    assert (status, out) == (4, "")
    titles, row = (re.search(rf"^{it} .*", err, re.M)[0] for it in ("Line", "a<b>.py:6"))
    end = titles.index("Libraries") + len("Libraries")
    assert re.search(r"\d m?s$", row[:end]) and "subprocess.run" in row
    assert re.search(r"a<b>.py:3: a loop .* by a plan\n +for step in", err)
    assert "What would help most: " in err
    page = (folder.path / "page.html").read_text()
    assert "<script" not in page and "a<b>" not in page and "a&lt;b&gt;.py:6" in page
    assert html.escape("</td><script>alert(1)</script>") in page and "<iframe" in page


def test_a_sample_keeps_no_variable_alive(monkeypatch):
    began, may_end = threading.Event(), threading.Event()

    class SlowUserCode:
        def wrote(self, code):
            began.set()
            return may_end.wait()

    def work():
        made, sampler = set(), Sampler(SlowUserCode())
        began.wait()
        return weakref.ref(made), sampler

    monkeypatch.setattr(sys, "setswitchinterval", lambda seconds: None)
    reference, sampler = work()
    survivor = reference()
    may_end.set()
    sampler.stop()
    assert survivor is None


def test_explain_notices_that_a_library_calls_the_work(folder):
    called_back = """
        import time, timeit
        def wait():
            time.sleep(0.3)
        def work():
            wait()
        timeit.timeit(work, number=1)
    """
    folder.write("script.py", called_back)
    assert "most: `@partita.jit` on `work`." in folder.partita("--explain", "script.py")[2]


def test_explain_does_not_blame_a_print_for_the_compiled_loop_around_it(folder):
    printing = """\
        import numpy as np
        a = np.zeros(3000)
        for step in range(200):
            for k in range(200):
                for i in range(1, 3000):
                    a[i] = 0.5 * a[i - 1] + 1
            print(a[-1])
    """
    folder.write("script.py", printing)
    assert "spent in compiled loops already" in folder.partita("--explain", "script.py")[2]


LINE, SITE = ("model.py", 7), ("model.py", 7, 0, False)


@pytest.mark.parametrize(
    ("note", "sampled", "seconds", "advice"),
    [
        (("flush", SITE, "round", None, "", 9, 2.0), Where.NUMPY, [2, 1, 0, 0], "more cores"),
        (("flush", SITE, "scalar", max, "new", 1, 2.0), Where.NUMPY, [0, 3, 0, 0], "flushing less"),
        (("call", np.unique, SITE, 1.0), Where.NUMPY, [0, 1, 0, 0], "without `unique`"),
        (("call", html.escape, SITE, 1.0), Where.LIBRARIES, [0, 0, 1, 0], "calling the library"),
        (("call", re.compile("").sub, SITE, 0.75), Where.NUMPY, [0, 0.25, 0.75, 0], "library"),
        (("move", SITE, 2**20, 0.75), Where.PARTITA, [0.25, 0, 0, 0.75], "a part of the array"),
    ],
)
def test_each_second_counts_once(note, sampled, seconds, advice):
    explanation = Explanation("model.py", "")
    getattr(explanation, f"note_{note[0]}")(*note[1:])
    profile = Profile(explanation, Samples(3.0, {(LINE, sampled): 1.0}, {}, 0.0))
    assert profile.rows == [(LINE, seconds)] and advice in profile.advice


def test_samples_that_flushes_attract_go_back_to_the_lines():
    explanation = Explanation("model.py", "")
    explanation.note_flush(SITE, "round", None, "", 9, 1.0)
    profile = Profile(explanation, Samples(4.0, {(LINE, Where.LIBRARIES): 1.0}, {}, 3.0))
    assert profile.totals == [1, 0, 3, 0]


@pytest.mark.parametrize(("kept", "expected"), [(0, []), (3, ["long", "next", "last"])])
def test_an_explanation_keeps_few_plans(kept, expected):
    explanation = Explanation("model.py", "", kept)
    for plan, seconds in [("short", 1), ("long", 9), ("next", 5), ("brief", 2), ("last", 1)]:
        explanation.note_run(SITE, plan, seconds)
    assert list(explanation.runs) == expected
