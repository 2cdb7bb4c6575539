"""What `doctor`, `measure` and the benchmark say of devices, and that nothing else needs one."""

import tomllib
from pathlib import Path

import partita
from launch_support import command

NO_DRIVER = {"OCL_ICD_VENDORS": "no-such-driver.so"}


def test_opencl_is_loaded_only_for_devices(run_script):
    run_script("""
        import pathlib, numpy as np, partita
        assert partita.jit(lambda x: (x @ x).sum())(np.eye(3)) == 3
        loaded = pathlib.Path("/proc/self/maps").read_text()
        assert "_native" in loaded and "libOpenCL" not in loaded and "clblast" not in loaded
    """)


def test_doctor_reports_a_missing_driver_as_no_fault():
    done = command("doctor", **NO_DRIVER)
    assert done.returncode == 0 and "no OpenCL driver" in done.stdout


def test_doctor_lists_devices(opencl, tmp_path):
    name = partita.Cluster.local(devices="all").devices[0][0]
    done = command("doctor", PARTITA_CACHE_DIR=str(tmp_path))
    assert name in done.stdout and str(tmp_path) in done.stdout and "CLBlast" not in done.stdout
    done = command("doctor", PARTITA_CLBLAST_LIBRARY=str(tmp_path / "missing.so"))
    assert "devices do no matrix products" in done.stdout


def test_a_bundle_for_a_gpu_is_checked_without_one(tmp_path):
    (tmp_path / "gpu.toml").write_text("[[nodes]]\ncores = 2\ndevices = 1")
    cluster = partita.Cluster.from_file(tmp_path / "gpu.toml")
    plan = partita.compile(lambda x: x @ x, partita.spec((6000, 6000)), cluster=cluster)
    plan.save(tmp_path / "plan")
    done = command("check", tmp_path / "plan", **NO_DRIVER)
    assert done.returncode == 0 and "1 of 1 device" in done.stdout, done.stderr


def test_measure_times_kernels_and_both_directions(opencl, tmp_path):
    file = tmp_path / "measured.toml"
    done = command("measure", "--devices", "all", "-o", file)
    assert done.returncode == 0, done.stderr
    assert partita.Cluster.from_file(file).devices == partita.Cluster.local(devices="all").devices
    device = tomllib.loads(file.read_text())["nodes"][0]["devices"][0]
    assert device["upload"] != device["download"]


def test_the_benchmark_times_nothing_without_a_gpu(run_script):
    script = Path(__file__).parents[2] / "benchmarks" / "gpu.py"
    source = f"import runpy; runpy.run_path({str(script)!r}, run_name='__main__')"
    done = run_script(source, check=False, env=NO_DRIVER)
    assert done.returncode == 1 and done.stderr.startswith("Nothing was timed: no OpenCL driver")
