"""Predictions for this machine come from timing it, which changes no plan and no result."""

import numpy as np
import partita
import pytest

SCRIPT = """
import hashlib
import numpy as np, partita

a = np.random.default_rng(0).normal(size=(700, 700))
plan = partita.compile(lambda a: (np.exp(a) @ a).sum(axis=0), a)
print(hashlib.sha256(plan(a).tobytes() + str(plan.instructions).encode()).hexdigest())
"""
ASKING = SCRIPT + "print(plan.makespan, partita.compile(lambda a: 1 / a, a).makespan)"


def test_nothing_is_timed_until_a_prediction_is_asked_for(run_script, tmp_path):
    env = {"PARTITA_CACHE_DIR": str(tmp_path / "cache")}
    plain = run_script(SCRIPT, env=env).stdout.split()
    assert not (tmp_path / "cache/speeds").exists()
    first = run_script(ASKING, env=env).stdout.split()
    assert run_script(ASKING, env=env).stdout.split() == first, "the figures are kept"
    assert first[:1] == plain == run_script(SCRIPT, env=env).stdout.split()


def test_damaged_figures_are_taken_again(run_script, tmp_path):
    env = {"PARTITA_CACHE_DIR": str(tmp_path / "cache")}
    run_script(ASKING, env=env)
    (file,) = (tmp_path / "cache/speeds").glob("*.bin")
    file.write_bytes(damaged := file.read_bytes()[:-3])
    assert float(run_script(ASKING, env=env).stdout.split()[1]) > 0
    assert file.read_bytes() != damaged


def test_a_folder_that_cannot_be_made_does_no_harm(run_script):
    done = run_script(ASKING, env={"PARTITA_CACHE_DIR": "/dev/null/cache"})
    assert float(done.stdout.split()[1]) > 0


def test_ranks_that_share_the_folder_predict_alike(launch, tmp_path):
    source = SCRIPT + "open(f'{__file__}.{partita.world().rank}', 'w').write(repr(plan.makespan))"
    launch(source, 2, env={"PARTITA_CACHE_DIR": str(tmp_path / "cache")})
    assert len({(tmp_path / f"script.py.{rank}").read_text() for rank in range(2)}) == 1


def test_the_limit_applies_to_the_time_that_is_shown():
    def compiled(**options):
        return partita.compile(lambda a: np.sin(a) @ a, partita.spec((900, 900)), **options)

    plan = compiled()
    assert plan.lower_bound <= plan.makespan
    assert max(task.end for task in plan.schedule) == pytest.approx(plan.makespan)
    assert compiled(max_makespan=1.001 * plan.makespan).makespan == plan.makespan
    with pytest.raises(partita.InfeasibleError):
        compiled(max_makespan=0.999 * plan.makespan)
