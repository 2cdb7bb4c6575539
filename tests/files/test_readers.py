"""Files that people type or save: their ordinary variants, their limits and their versions."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import partita
import pytest

STORED = Path(__file__).parents[2] / "crates/partita/tests/stored"

SAVED_AS = {
    "windows": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "old mac": lambda text: text.replace("\n", "\r").encode(),
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "padded": lambda text: ("\n" + text.replace("\n", " \t\n\n").rstrip()).encode(),
}


@pytest.fixture
def write(tmp_path):
    def path(data, name="file"):
        (tmp_path / name).write_bytes(data if isinstance(data, bytes) else data.encode())
        return tmp_path / name

    return path


@pytest.mark.parametrize("saved", SAVED_AS)
def test_editors_make_no_difference(saved, write):
    def variant(name):
        return write(SAVED_AS[saved]((STORED / name).read_text()), name)

    assert partita.Cluster.from_file(variant("cluster.toml")).cores == (4,) * 6 + (3, 3)
    assert partita.Cluster.from_file(variant("hostfile")).cores == (1,) * 6
    assert partita.schedule(variant("problem.json"), load=variant("schedule.json")).makespan == 7.25


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ("a\n# café\nb".encode("latin-1"), "file: line 2: this is not UTF-8"),
        ("a\nb".encode("utf-16-le"), "file: line 1: this is not UTF-8"),
        ("[[nodes]]\ncores = " + "[" * 100_000, "line 2: .*recurs"),
        (f"[[nodes]]\ncores = 1\nname = '{'x' * 201}'", "line 3: .*at most 200"),
        ("[[nodes]]\ncores =\u00a02", "line 2: .*plain space or quote in place of .*a0"),
        ("format = 2\n[[racks]]", "line 1: .*reads only format 1; upgrade"),
        ("a:262144\nb", "line 2: .*at most 262144 cores"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_cluster_file_is_refused_with_the_cause(data, cause, write):
    with pytest.raises(ValueError, match=cause):
        partita.Cluster.from_file(write(data))


def test_a_huge_cluster_file_is_refused_unread(write):
    with write("").open("wb") as file:
        file.truncate(2**36)
    with pytest.raises(ValueError, match="larger than the limit of 64 MiB"):
        partita.Cluster.from_file(file.name)


def test_slurm_variables_are_read_or_named(monkeypatch):
    def read(**variables):
        usual = dict.fromkeys(["NTASKS", "MEM_PER_NODE", "MEM_PER_CPU"], "")
        usual |= {"JOB_NODELIST": " n[1-2], x\n", "JOB_CPUS_PER_NODE": "8(x2), 4\r"}
        for name, value in (usual | variables).items():
            monkeypatch.setenv(f"SLURM_{name}", value)
        return partita.Cluster.from_slurm().cores

    assert read() == (8, 8, 4)
    for name, value in [("MEM_PER_NODE", "4G"), ("JOB_NODELIST", "n[0-99999999999]")]:
        with pytest.raises(ValueError, match=f"SLURM_{name}"):
            read(**{name: value})


@pytest.mark.parametrize(
    ("length", "shape", "cause"),
    [
        (2**32 - 1, "()", "too long"),
        (None, str((1,) * 65), "too large"),
        (None, "(" * 9999, "damaged"),
    ],
    ids=["length", "axes", "nesting"],
)
def test_the_header_of_an_array_has_limits(length, shape, cause, write):
    text = f"{{'descr': '<f8', 'fortran_order': False, 'shape': {shape}}}".encode()
    path = write(b"\x93NUMPY\2\0" + (length or len(text)).to_bytes(4, "little") + text + bytes(8))
    with pytest.raises(ValueError, match=cause):
        partita.jit(lambda: partita.load(path) + np.float64(1))()


def test_a_saved_schedule_is_checked_and_drawn_again(tmp_path):
    problem, saved = STORED / "problem.json", tmp_path / "saved.json"
    schedule = partita.schedule(problem)
    schedule.save(saved)
    assert partita.schedule(problem, load=saved).tasks == schedule.tasks

    command = [sys.executable, "-m", "partita", "schedule", problem, "--load", saved, "--json"]
    done = subprocess.run(
        [*command, "--gantt", tmp_path / "a.svg"], capture_output=True, check=True
    )
    assert json.loads(done.stdout)["tasks"] == schedule.to_dict()["tasks"]
    assert "train" in (tmp_path / "a.svg").read_text()

    slower = json.loads(problem.read_text()) | {"bandwidth": 1}
    with pytest.raises(ValueError, match=r'saved.json: task "train" starts at 4, but "load"'):
        partita.schedule(slower, load=saved)
    with pytest.raises(ValueError, match="load makes no search"):
        partita.schedule(problem, load=saved, time_limit=1)


def test_a_manifest_may_be_saved_again_but_no_file_of_a_bundle_be_huge(tmp_path):
    partita.compile(lambda x: -x, np.ones(3)).save(tmp_path)
    manifest = tmp_path / "manifest.txt"
    text = manifest.read_text()
    for saved in ("windows", "old mac", "padded"):
        manifest.write_bytes(SAVED_AS[saved](text))
        assert partita.load_plan(tmp_path)(np.ones(3)).tolist() == [-1, -1, -1]
    for name, mebibytes in [("hostfile", 64), ("plan.bin", 65536), ("manifest.txt", 64)]:
        os.truncate(tmp_path / name, (mebibytes << 20) + 1)
        with pytest.raises(ValueError, match=f"{name} is larger than the limit of {mebibytes} MiB"):
            partita.load_plan(tmp_path)
