"""Calls that use a device, alone or on every rank of one launch."""

import json
import math
import sys
import tempfile
from pathlib import Path

import numpy as np
import partita
import pytest
import trace_support
from call_support import assert_same
from programs import WORKLOADS


def on_device(task, machine):
    """A `comptime` that leaves the cores only what no device can run."""
    return math.inf if machine.kind == "cpu" and task.fits_device else 1e-3


FORCED = {"comptime": on_device}


def check_workload(name, cluster):
    function, make, _ = WORKLOADS[name]
    arguments = make(np.random.default_rng(7), 16 if name == "kalman_small" else 48)
    if name == "correlation":
        arguments = (arguments[0][:, :17].copy(),)
    plan = partita.compile(function, *arguments, cluster=cluster, **FORCED)
    for _ in range(2):
        assert_same(plan(*arguments), function(*arguments))
    launches = [task for task in plan.schedule if task.device is not None]
    assert plan.last_run.device_tasks == len(launches) > 0
    assert traced_on_devices(plan) == {task.task for task in launches}
    return plan


def traced_on_devices(plan):
    """The tasks that took time on a device's lane in the trace of the latest call."""
    events = json.loads(plan.report().perfetto())["traceEvents"]
    names = {e.get("tid", e["pid"]): e["args"]["name"] for e in events if e["ph"] == "M"}
    bars = [e for e in events if e["ph"] == "X" and names[e["pid"]].lower().startswith("measured")]
    return {e["args"]["task"] for e in bars if names[e["tid"]] == "device 0" and e["dur"] > 0}


def workloads():
    cluster = partita.Cluster.mpi(devices="all" if partita.world().rank == 1 else None)
    assert [len(names) > 0 for names in cluster.devices] == [False, True]
    for name in WORKLOADS:
        plan = check_workload(name, cluster)
        assert plan.last_run.bytes_sent > 0


def random_programs(drawn, cluster):
    from test_random_programs import make_arguments

    launches = 0
    for source, options in drawn:
        module = {"np": np, "__name__": __name__}
        exec(compile(source, __file__, "exec"), module)
        ours, theirs = make_arguments(*options), make_arguments(*options)
        jitted = partita.jit(module["program"], cluster=cluster, **FORCED)
        with np.errstate(all="ignore"):
            trace_support.assert_same(jitted(*ours), module["program"](*theirs))
        trace_support.assert_same(ours, theirs)
        launches += jitted.plan(*ours).last_run.device_tasks
    assert launches > 0


def ranks_share_out_devices():
    here = partita.Cluster.local(devices="all").devices[0]
    assert sorted(sum(partita.Cluster.mpi(devices="all").devices, ())) == sorted(here)
    with pytest.raises(partita.DeviceError, match="no device named"):
        partita.Cluster.mpi(devices=["all", "no such card"])


def second_rank_with(device):
    """A cluster from a file that says rank 1 has this device."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "cluster.toml")
        path.write_text(f"[[nodes]]\ncores = 1\n[[nodes]]\ncores = 1\ndevices = [{{ {device} }}]")
        return partita.Cluster.from_file(path)


def fails_on_every_rank(words, cluster, function=np.cos, error=partita.DeviceError):
    x = np.arange(5.0)
    for _ in range(2):
        with pytest.raises(error, match=f"(?s){words}.*on rank 1"):
            partita.jit(function, cluster=cluster, rewrites="none", **FORCED)(x)
    assert_same(partita.jit(np.cos, cluster=cluster)(x), np.cos(x))


def too_large(x):
    """Needs 8 TiB unless its steps are fused."""
    row = x[0] + np.arange(2.0**20)
    return (row[:, None] * row).max()


def failures():
    fails_on_every_rank("no device 200", second_rank_with("index = 200"))
    huge = second_rank_with("memory = '1000 TiB'")
    fails_on_every_rank("out of memory", huge, too_large, MemoryError)


def failed_build():
    fails_on_every_rank("could not build", second_rank_with("index = 0"))


def no_driver():
    with pytest.raises(partita.DeviceError, match="no OpenCL driver"):
        partita.Cluster.mpi(devices=[None, "gpu"])
    fails_on_every_rank("no OpenCL driver", second_rank_with("index = 0"))


def run(*scenarios):
    assert partita.world().uses_mpi
    for scenario in scenarios:
        scenario()
    sys.stdout.write(f"<{partita.world().rank}>")
