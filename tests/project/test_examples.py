"""Each example is right, and gives under `partita run` what it gives in NumPy."""

import os
import runpy
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from manual import ROOT, commands_in
from nbclient import NotebookClient

EXAMPLES = ROOT / "examples"

# A size at which the arrays are just large enough to be recorded, and what the numbers must obey.
CASES = {
    "ensemble_filter": (110, lambda estimates, observations: estimates < 0.7 * observations),
    "finite_elements": (70, lambda heat_in, heat_out: 0.6 < heat_in == heat_out < 0.8),
    "flow": (66, lambda density, energy: density == 1 and 0.003 < energy < 0.005),
    "imaging": (70, lambda found, exact: abs(found - exact) < 0.02),
    "large_file": (30_000, lambda within, between: abs(within - 0.5) + abs(between) < 0.02),
    "monte_carlo": (8, lambda found, exact: abs(found - exact) < 0.02),
    "particles": (140, lambda energy: abs(energy - 1) < 0.02),
    "waves": (150, lambda mean_square, asymmetry: mean_square > 1e-3 and asymmetry == 0),
}


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")


def numbers(printed):
    return [float(line.rpartition(": ")[2]) for line in printed.splitlines()]


def output(*words, **options):
    return subprocess.run(words, stdout=subprocess.PIPE, text=True, check=True, **options).stdout


def test_every_example_has_a_case_and_a_picture():
    assert {path.stem for path in EXAMPLES.glob("*.py")} == {*CASES, "kalman"}
    assert {path.stem for path in EXAMPLES.glob("pictures/*")} == set(CASES)


@pytest.mark.parametrize("name", CASES)
def test_an_example(name, monkeypatch, capsys):
    size, is_right = CASES[name]
    words = [str(EXAMPLES / f"{name}.py"), str(size)]
    found = numbers(output(sys.executable, "-m", "partita", "run", *words))
    assert is_right(*found), found
    assert Path(f"{name}.png").read_bytes().startswith(b"\x89PNG")

    monkeypatch.setattr(sys, "argv", words)
    runpy.run_path(words[0])["plt"].close()
    assert found == pytest.approx(numbers(capsys.readouterr().out), rel=1e-3)


def test_the_demo():
    assert "The waves agree" in output(sys.executable, ROOT / "scripts/demo", "150")
    assert os.listdir() == ["waves.png"]


def test_the_slurm_job(slurm, tmp_path_factory):
    path = commands_in(tmp_path_factory.mktemp("tools"))
    words = [EXAMPLES / "job.sbatch", EXAMPLES / "waves.py", "200"]
    output("sbatch", "--output=job.out", *words, env=slurm.environment | {"PATH": path})
    assert slurm.last_outcome() == "COMPLETED", Path("job.out").read_text()
    assert Path("job.out").read_text().count("asymmetry: 0.000000") == 1


def test_the_notebook(tmp_path, monkeypatch):
    for variable in ("IPYTHONDIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR"):
        monkeypatch.setenv(variable, str(tmp_path / variable))
    monkeypatch.delenv("MPLBACKEND")
    text = (EXAMPLES / "notebook.ipynb").read_text().replace("= 1000, 300", "= 300, 50")
    book = NotebookClient(nbformat.reads(text, 4), timeout=60).execute()
    printed, picture = book.cells[-1].outputs
    assert printed.text == "True\n" and "image/png" in picture.data
