"""Another build's bundles are planned again from their graphs. The fixtures never change."""

import json
import re
from pathlib import Path

import numpy as np
import partita
import pytest
import stored_programs as programs
from bundle_support import command
from stored_programs import K, X
from trace_support import assert_same

FIXTURES = Path(__file__).parents[1] / "fixtures"
STORED = FIXTURES / "format2"


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(programs, "TOTALS", np.zeros(3))
    np.save("source.npy", X)


def test_every_operation_gives_numpy_s_values(source):
    plan = partita.load_plan(STORED / "operations")
    for x in X, -X:
        found = plan(x, K, "source.npy", "found.npy")
        expected = programs.operations(x, K, "source.npy", "expected.npy")
        assert_same(found, expected)
        assert_same(np.load("found.npy"), np.load("expected.npy"))


def test_solves_with_factors_and_with_bands():
    assert_same(partita.load_plan(STORED / "solves")(X), programs.solves(X))


def test_the_bits_of_floats():
    assert_same(partita.load_plan(STORED / "bits")(X), X.view("u8"))


def test_sparse_products_keep_their_outlines():
    assert_same(partita.load_plan(STORED / "sparse")(X), programs.sparse_products(X))


def test_constants_keep_every_bit(tmp_path):
    odd = np.array([0x7FF8_0000_DEAD_BEEF, 1 << 63, 1], np.uint64).view(float).tolist()
    partita.compile(lambda x: np.where(x, odd, -0.0), np.ones(3, bool)).save(tmp_path / "plan")
    plan = partita.load_plan(tmp_path / "plan")
    assert plan(np.ones(3, bool)).tobytes() == np.array(odd).tobytes()
    constants = (tmp_path / "plan/constants.bin").read_bytes()
    assert np.array(odd).tobytes() in constants and np.array(-0.0).tobytes() in constants


def test_real_transforms():
    assert_same(partita.load_plan(STORED / "real_transforms")(X), programs.real_transforms(X))


def test_messages_reach_their_peers():
    def main():
        rank = partita.world().rank
        return partita.load_plan(STORED / f"messages{rank}")(X + rank)

    assert_same(partita.Cluster.simulated(2).run(main), [X + 2 * (X + 1), X + 1 + 2 * X])


def test_check_run_and_report_after_planning_again(source, launch):
    bundle = STORED / "operations"
    assert "has planned it again" in command("check", bundle).stdout
    np.save("k.npy", K)
    words = ["run", bundle, "-i", "x=source.npy", "-i", "k=k.npy", "-o", "out"]
    done = command(*words, launcher=launch.launcher(2))
    assert (done.returncode, done.stderr) == (0, "")
    assert_same(np.load("out/TOTALS.npy"), X[0])
    done = command("report", bundle, "--run", "out", "-o", "trace.json")
    assert (done.returncode, done.stderr) == (0, "")
    assert "Measured rank 1" in Path("trace.json").read_text()


def test_saving_again_keeps_the_new_plan(tmp_path):
    partita.load_plan(STORED / "operations").save(tmp_path / "plan")
    done = command("check", tmp_path / "plan")
    assert done.returncode == 0 and "planned it again" not in done.stdout


def test_the_fixtures_use_every_word_of_the_format():
    """A new operation needs a new fixture, beside these."""
    format2 = FIXTURES.parents[1] / "crates/bundle/src/format2"
    variants = re.search(
        r"enum Operation \{(.*?)\n\}", (format2 / "operation.rs").read_text(), re.S
    )
    names = re.findall(r"^    ([A-Z]\w+)", variants[1], re.M)
    words = {re.sub(r"\B([A-Z])", r"_\1", name).lower() for name in names}
    words |= set(re.findall(r'[A-Z]\w+ "(\w+)"', (format2 / "words.rs").read_text()))
    nodes = [json.loads(it.read_text())["graph"]["nodes"] for it in STORED.glob("*/program.json")]
    assert words - set(re.findall(r'"(\w+)"', json.dumps(nodes))) == set()
