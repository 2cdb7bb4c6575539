"""`partita.schedule`, the command, and the user's costs in the compiler."""

import json
import math
import random
import subprocess
import sys
from xml.etree import ElementTree

import highspy
import numpy as np
import partita
import pytest

PIPELINE = {
    "machines": ["cpu", "gpu"],
    "latency": 0.5,
    "bandwidth": 100,
    "tasks": [{"id": "load", "cost": [3, None]}, {"id": "train", "cost": np.array([9, 2])}],
    "edges": [{"from": "load", "to": "train", "size": 50}],
}

FORK = "digraph { node [Weight=4]; a -> {b c} [Weight=1] }"


def random_problem(seed):
    rng = random.Random(seed)

    def matrix(choices):
        return [[rng.choice(choices) for _ in range(3)] for _ in range(3)]

    def task(index):
        cost = [rng.choice([None, 0, 9, rng.uniform(1, 9), rng.uniform(1, 9)]) for _ in range(3)]
        cost[index % 3] = rng.uniform(1, 9)
        return {"id": index, "cost": cost, "release": rng.choice([0, 0, 0, 5])}

    pairs = [(a, b) for b in range(7) for a in range(b) if rng.random() < 0.25]
    return {
        "machines": ["a", "b", "c"],
        "latency": matrix([0, 0.5, 2]),
        "bandwidth": matrix([1, 2, 4]),
        "tasks": [task(index) for index in range(7)],
        "edges": [{"from": a, "to": b, "size": rng.randint(0, 9)} for a, b in pairs],
    }


def command(*args):
    argv = [sys.executable, "-m", "partita", "schedule", *map(str, args)]
    return subprocess.run(argv, capture_output=True, text=True, timeout=120, check=False)


def test_a_dictionary_is_scheduled():
    schedule = partita.schedule(PIPELINE)
    assert (schedule.makespan, schedule.lower_bound, schedule.optimal) == (6, 6, True)
    assert schedule.tasks == [("load", "cpu", 0, 3), ("train", "gpu", 4, 6)]


def test_costs_may_be_functions():
    problem = {
        "machines": ["cpu", "gpu"],
        "tasks": [
            {"id": "load", "cost": lambda machine: 3 if machine == "cpu" else math.inf},
            {"id": "train", "cost": {"cpu": 9, "gpu": 2}.get},
        ],
        "edges": [{"from": "load", "to": "train", "time": lambda a, b: 2 if a == "cpu" else 99}],
    }
    assert partita.schedule(problem).makespan == 7


def test_a_mistake_in_a_dictionary_is_shown_with_its_surroundings():
    tasks = [{"id": "a", "cost": [math.inf] * 50}, {"id": "b", "cots": 1}, {"id": "c"}]
    with pytest.raises(ValueError, match=r'unknown field `cots`.*, near .*"b", "cots": 1},$'):
        partita.schedule({"tasks": tasks}, machines=2)


def test_refusals_are_exceptions():
    with pytest.raises(partita.InfeasibleError, match="proven that no schedule ends by 5"):
        partita.schedule(PIPELINE, max_makespan=5)
    with pytest.raises(ValueError, match='the cost of task "a" on "m0" is NaN'):
        partita.schedule({"tasks": [{"id": "a", "cost": math.nan}]}, machines=2)
    with pytest.raises(ValueError, match="algorithm must be one of"):
        partita.schedule(PIPELINE, algorithm="best")


@pytest.mark.parametrize("seed", range(10))
def test_highs_finds_the_same_optimum_from_the_linear_program(seed, tmp_path):
    schedule = partita.schedule(random_problem(seed), algorithm="exact")
    schedule.write_gantt(tmp_path / "gantt.svg")
    assert "<svg" in (tmp_path / "gantt.svg").read_text()
    schedule.write_lp(tmp_path / "problem.lp")
    highs = highspy.Highs()
    highs.setOptionValue("output_flag", False)
    highs.setOptionValue("mip_rel_gap", 0.0)
    assert highs.readModel(str(tmp_path / "problem.lp")) == highspy.HighsStatus.kOk
    highs.run()
    assert schedule.optimal
    assert highs.getObjectiveValue() == pytest.approx(schedule.makespan, abs=1e-4)


def test_the_command_prints_and_draws_a_schedule(tmp_path):
    (tmp_path / "fork.dot").write_text(FORK)
    done = command(tmp_path / "fork.dot", "--machines", 2, "--json", "--gantt", tmp_path / "g.svg")
    assert (done.returncode, done.stderr) == (0, "")
    assert json.loads(done.stdout) == partita.schedule(tmp_path / "fork.dot", machines=2).to_dict()
    titles = ElementTree.parse(tmp_path / "g.svg").findall(".//{*}title")
    assert [title.text for title in titles] == ["a: 0 to 4", "b: 4 to 8", "c: 5 to 9"]

    (tmp_path / "cluster.json").write_text('{"machines": ["slow", "fast"], "speed": [1, 4]}')
    done = command(tmp_path / "fork.dot", "--cluster", tmp_path / "cluster.json")
    assert "Makespan     3\nLower bound  3 (optimal)" in done.stdout


@pytest.mark.parametrize(
    ("text", "options", "status", "message"),
    [
        (FORK.replace("c}", "a}"), [], 2, 'graph.dot: the tasks form a cycle: "a" -> "a"'),
        (FORK, ["--time-limit", -1], 2, "--time-limit"),
        (FORK, ["--max-makespan", 8], 1, "it is proven"),
    ],
)
def test_the_command_fails_with_a_reason(tmp_path, text, options, status, message):
    (tmp_path / "graph.dot").write_text(text)
    done = command(tmp_path / "graph.dot", "--machines", 2, *options)
    assert (done.returncode, done.stdout) == (status, "")
    assert message in done.stderr


X = np.arange(12.0)


def double(x):
    return x * 2


def plan(**options):
    return partita.compile(double, X, cluster=partita.Cluster.simulated(3), tile=4, **options)


@pytest.mark.parametrize("scheduler", ["auto", "heft", "peft", "cpop", "exact", "round-robin"])
def test_the_users_costs_decide_the_plan(scheduler):
    planned = plan(
        scheduler=scheduler,
        comptime=lambda task, machine: 2 if machine.rank == 1 else math.inf,
        commtime=lambda value, source, target: 0.5,
        outputs="root",
    )
    assert [task.rank for task in planned.schedule] == [1, 1, 1]
    assert (planned.makespan, planned.lower_bound) == pytest.approx((6.5, 6))
    np.testing.assert_array_equal(planned(X), X * 2)


def test_cost_functions_are_shown_tasks_values_and_machines():
    tasks, values = [], []
    plan(
        comptime=lambda *asked: tasks.append(asked) or 1,
        commtime=lambda *asked: values.append(asked) or 0,
    )
    task, machine = tasks[0]
    assert (task.shapes, task.dtypes, task.bytes) == (((4,), (4,)), (np.float64, np.float64), 64)
    assert task.operations and task.flops > 0 and "test_schedule.py:" in task.line
    assert (machine.name, machine.kind, machine.rank) == ("rank 0", "cpu", 0)
    assert values[0][0] == ((4,), np.float64, 32)


def test_forbidden_transfers_keep_work_at_home_or_refuse_the_plan():
    costs = {"comptime": lambda *_: 1, "commtime": lambda *_: math.inf}
    assert plan(outputs="root", **costs).makespan == 3
    with pytest.raises(partita.InfeasibleError, match="commtime forbids"):
        plan(outputs="all", **costs)


def test_a_slow_plan_is_refused():
    costs = {"comptime": lambda *_: 1, "commtime": lambda *_: 0}
    assert plan(max_makespan=1, **costs).makespan == 1
    with pytest.raises(partita.InfeasibleError, match=r"takes 1\.00 s.* it is proven"):
        plan(max_makespan=0.9, **costs)


@pytest.mark.parametrize("option", ["comptime", "commtime"])
def test_faulty_cost_functions_are_reported(option):
    with pytest.raises(ZeroDivisionError):
        plan(**{option: lambda *_: 1 / 0})
    with pytest.raises(ValueError, match=f"{option} of .* is -1"):
        plan(**{option: lambda *_: -1})
    with pytest.raises(TypeError, match=f"{option} must return seconds"):
        plan(**{option: lambda *_: None})


def test_the_machines_may_be_a_cluster_file_s_cores(tmp_path):
    graph, cluster = tmp_path / "fan.dot", tmp_path / "cluster.toml"
    nodes = "[[nodes]]\ncores = 2\n[[nodes]]\ncores = 1\nspeed = 0.5\n"
    cluster.write_text(nodes + '[links.network]\nlatency = "1 s"\nbandwidth = "1 GB/s"')
    graph.write_text("digraph { node [Weight=4]; a -> {b c} [Weight=1000000000] }")
    assert partita.schedule(graph, cluster=cluster).makespan == 8
    # The slow node gets its data at 6 s and needs 8 s, while the fast cores could end at 16 s.
    graph.write_text("digraph { node [Weight=4]; a -> {b c d e f} [Weight=1000000000] }")
    words = [sys.executable, "-m", "partita", "schedule", graph, "--cluster", cluster, "--json"]
    printed = subprocess.run(words, capture_output=True, text=True, check=True).stdout
    assert json.loads(printed)["makespan"] == 14 and "rank1.0" in printed
    (tmp_path / "hosts").write_text("a slots=2\nb\n")
    on_hosts = partita.schedule(graph, cluster=tmp_path / "hosts")
    assert {task.machine for task in on_hosts.tasks} == {"rank0.0", "rank1.0", "rank2.0"}
    cluster.write_text("[[nodes]]\ncoers = 2")
    with pytest.raises(ValueError, match=r"line 2: .*did you mean `cores`"):
        partita.schedule(graph, cluster=cluster)
