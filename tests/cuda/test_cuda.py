"""How cards and NVIDIA's libraries are found, and when they are refused."""

import ctypes.util
import shlex
import subprocess
import sys

import nvidia_compilers
import pytest
from conftest import _run
from cuda_support import stand_in, with_only
from launch_support import PARTITA, command

USE = """
import numpy as np, partita, pytest
from device_scenarios import FORCED

def use(cluster=None):
    x = np.arange(5.0)
    cluster = cluster or partita.Cluster.local(devices="cuda")
    plan = partita.compile(lambda x: x + 1, x, cluster=cluster, **FORCED)
    assert (plan(x) == x + 1).all() and plan.last_run.device_tasks
"""


@pytest.fixture
def on_stand_in(run_script, tmp_path):
    """`on_stand_in(source, **variables)` runs a script, and gives the lines of the driver's log."""

    def run(source, **variables):
        (log := tmp_path / "log").write_text("")
        env = stand_in() | {"CUDA_STAND_IN_LOG": str(log), "PARTITA_CACHE_DIR": str(tmp_path)}
        run_script(USE + source, env=env | variables)
        return log.read_text().splitlines()

    return run


def refusal(words):
    return f"with pytest.raises(partita.DeviceError, match={words!r}): use()"


def test_a_missing_driver_is_named(on_stand_in, tmp_path):
    # A host with a real driver cannot be without it, but it can be shown no card.
    words = "libcuda.*shows none" if ctypes.util.find_library("cuda") else "no CUDA driver: libcuda"
    on_stand_in(refusal(words), **with_only(tmp_path) | {"CUDA_VISIBLE_DEVICES": ""})


def test_a_driver_that_lacks_a_function_is_too_old(on_stand_in, tmp_path):
    build = ["gcc", "-shared", "-x", "c", "-", "-o", tmp_path / "libcuda.so.1"]
    subprocess.run(build, input=b"int cuInit(unsigned flags) { return 0; }", check=True)
    words = "libcuda.so.1 is too old: it lacks cuDriverGetVersion"
    on_stand_in(refusal(words), LD_LIBRARY_PATH=str(tmp_path))


def test_a_toolkits_stubs_are_passed_over(on_stand_in, tmp_path):
    (stubs := tmp_path / "stubs").mkdir()
    build = ["gcc", "-shared", "-x", "c", "-", "-Wl,-soname,libcuda.so.1", "-o"]
    subprocess.run([*build, stubs / "libcuda.so"], input=b"int cuInit() { return 34; }", check=True)
    (stubs / "libnvrtc.so").symlink_to("libcuda.so")
    path = f"{stubs}:{stand_in()['LD_LIBRARY_PATH']}"
    assert "context 0" in on_stand_in("use()", LD_LIBRARY_PATH=path)


def test_a_compiler_that_is_newer_than_the_driver_is_refused(on_stand_in):
    words = r"NVRTC.*libnvrtc.so.12 was not found.*partita\[cuda12\]"
    on_stand_in(refusal(words), CUDA_STAND_IN_RELEASE="12040")
    on_stand_in(refusal(words), CUDA_STAND_IN_ARCH="70")


def test_a_card_that_is_newer_than_the_compiler_gets_ptx(on_stand_in):
    assert "context 0" in on_stand_in("use()", CUDA_STAND_IN_ARCH="130")


@pytest.mark.parametrize("architecture", nvidia_compilers.ARCHITECTURES)
def test_the_real_nvrtc_is_found_in_its_wheel_and_builds_for_the_card(
    on_stand_in, tmp_path, architecture
):
    variables = with_only(tmp_path, "libcuda.so.1") | {"CUDA_STAND_IN_ARCH": str(architecture)}
    # The stand-in cannot run machine code for a card.
    log = on_stand_in(refusal("load a kernel: CUDA_ERROR_NO_BINARY_FOR_GPU"), **variables)
    assert log == ["context 0", f"cubin {architecture}"]


def test_the_wheels_of_the_drivers_release_are_taken(tmp_path):
    variables = with_only(tmp_path, "libcuda.so.1") | {"PYTHONPATH": str(tmp_path)}
    for place, major in [("cublas/lib/libcublas.so.12", 12), ("cu13/lib/libcublas.so.13", 13)]:
        (path := tmp_path / "nvidia" / place).parent.mkdir(parents=True)
        names = [
            "Create_v2",
            "SetStream_v2",
            "SetMathMode",
            "Sgemm_v2",
            "Dgemm_v2",
            "Strsm_v2",
            "Dtrsm_v2",
        ]
        source = "".join(f"void cublas{name}(void) {{}}" for name in names)
        source += (
            f"void cublasGetProperty(int which, int *value) {{ *value = which ? 7 : {major}; }}"
        )
        build = ["gcc", "-shared", "-x", "c", "-", f"-Wl,-soname,{path.name}", "-o", path]
        subprocess.run(build, input=source.encode(), check=True)
    for release, folder in [("12080", "cublas"), ("13000", "cu13")]:
        done = command("doctor", **variables, CUDA_STAND_IN_RELEASE=release)
        assert f"cuBLAS {release[:2]}.7.7, from {tmp_path}/nvidia/{folder}/" in done.stdout
    # The stand-in is a toolkit of CUDA 13, which comes first only if the driver can run it.
    variables = stand_in() | {"PYTHONPATH": str(tmp_path)}
    for release, found in [("12080", "12.7.7, from /"), ("13000", "13.0.0, from libcublas.so.13")]:
        done = command("doctor", **variables, CUDA_STAND_IN_RELEASE=release)
        assert f"cuBLAS {found}" in done.stdout


def test_a_card_without_libraries_does_the_rest(on_stand_in, tmp_path):
    variables = with_only(tmp_path, "libcuda.so.1", "libnvrtc.so.13")
    source = """
f = lambda a: np.fft.fft(np.linalg.solve(a @ a + 1, a)).real
a, cluster = np.eye(40), partita.Cluster.local(devices="gpu")
assert np.allclose(partita.compile(f, a, cluster=cluster, **FORCED)(a), f(a))
"""
    assert "context 0" in on_stand_in(source, **variables)
    text = command("doctor", **variables).stdout
    for name in ["cuBLAS", "cuSOLVER", "cuFFT"]:
        assert f"CUDA has no {name}" in text
    assert "pip install 'partita[cuda]'" in text


def test_cuda_comes_first_and_loads_no_opencl(opencl, on_stand_in):
    source = """
use()
assert "libOpenCL" not in open("/proc/self/maps").read()
names = [partita.Cluster.local(devices=it).devices[0] for it in ["gpu", "opencl", "all"]]
assert names[0] == ("Stand-in for a card",) and names[2] == names[0] + names[1]
"""
    on_stand_in(source, OCL_ICD_VENDORS="/etc/OpenCL/vendors")


def test_only_visible_cards_are_used_and_only_used_ones_get_a_context(on_stand_in):
    variables = {"CUDA_STAND_IN_CARDS": "4", "CUDA_VISIBLE_DEVICES": "3,1"}
    source = "assert len(partita.Cluster.local(devices='cuda').devices[0]) == 2"
    assert on_stand_in(source, **variables) == []
    contexts = [line for line in on_stand_in("use()", **variables) if "context" in line]
    assert contexts in (["context 3"], ["context 1"])
    on_stand_in(refusal('shows none, with CUDA_VISIBLE_DEVICES="-1"'), CUDA_VISIBLE_DEVICES="-1")


def test_two_cards_share_a_plan(on_stand_in):
    source = """
f, a = lambda a: np.tanh(a @ a).T + a, np.random.default_rng(0).random((80, 80)) / 80
cluster = partita.Cluster.local(1, devices="cuda")
plan = partita.compile(f, a, cluster=cluster, tile=40, scheduler="round-robin")
assert np.allclose(plan(a), f(a)) and {task.device for task in plan.schedule} == {None, 0, 1}
"""
    log = on_stand_in(source, CUDA_STAND_IN_CARDS="2", CUDA_VISIBLE_DEVICES="0,1")
    assert {"context 0", "context 1"} <= set(log)


@pytest.mark.parametrize(
    ("shown", "counts"), [("str(rank)", [1, 1]), ("'0,1'", [1, 1]), ("'1'", [1, 0])]
)
def test_ranks_follow_the_binding_of_their_cards(launch, shown, counts):
    """Slurm's `--gpus-per-task` shows each task its own card, and `--gpus-per-node` shows all."""
    source = f"""
import os
rank = partita.world().rank
os.environ["CUDA_VISIBLE_DEVICES"] = {shown}
cluster = partita.Cluster.mpi(devices="cuda")
assert list(map(len, cluster.devices)) == {counts}
use(cluster)
"""
    launch(USE + source, env=stand_in() | {"CUDA_STAND_IN_CARDS": "2"})


def test_the_callers_context_is_left_alone_and_a_fork_is_refused(on_stand_in):
    source = """
import ctypes, os
cluster, current = partita.Cluster.local(devices="cuda"), ctypes.c_void_p(1)
use(cluster)
ctypes.CDLL("libcuda.so").cuCtxGetCurrent(ctypes.byref(current))
assert current.value is None
handle = partita.jit(np.negative, cluster=cluster, outputs="resident", **FORCED)(np.ones(9))
if not (child := os.fork()):
    for attempt in [use, lambda: use(cluster), lambda: handle[0]]:
        with pytest.raises(partita.DeviceError, match="forked"):
            attempt()
    del handle, cluster
    os._exit(0)
assert os.waitpid(child, 0)[1] == 0 and handle[0] == -1
"""
    on_stand_in(source, PYTHONWARNINGS="ignore::DeprecationWarning")


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("fma", "add of float32"),
        ("sin", "sin of float32"),
        ("gaps", "an input of"),
        ("tf32", "a matrix product of float32"),
        ("trsm", "a triangular solve"),
        ("getrf", "the pivots"),
        ("potrf", "a Cholesky factorisation of float64 wrongly raised"),
        ("fft", "a Fourier transform"),
    ],
)
def test_a_card_that_miscalculates_is_refused(on_stand_in, tmp_path, fault, words):
    twice = "\n".join([refusal(f"Stand-in.* failed its self-test: {words}")] * 2)
    on_stand_in(twice, CUDA_STAND_IN_FAULT=fault)
    assert not (tmp_path / "self-tests").exists()


def test_a_pass_is_remembered_for_one_card_and_driver(on_stand_in, tmp_path):
    def is_tested(**variables):
        return len(on_stand_in("use()", **variables)) > 10

    def doctor():
        return command("doctor", **stand_in(), PARTITA_CACHE_DIR=str(tmp_path)).stdout

    assert "Stand-in for a card: GPU" in doctor() and "runs at its first use" in doctor()
    assert [is_tested(), is_tested(), is_tested(CUDA_STAND_IN_RELEASE="13010")] == [
        True,
        False,
        True,
    ]
    assert is_tested(CUDA_STAND_IN_CARDS="2", CUDA_VISIBLE_DEVICES="1")
    assert "has passed its self-test" in doctor() and "cuSOLVER 12.0.0, from" in doctor()


def test_the_real_compiler_rounds_each_operation_in_its_own_precision(on_stand_in, tmp_path):
    on_stand_in("use()", CUDA_STAND_IN_SOURCES=str(tmp_path))
    (options,) = {
        tuple(nvidia_compilers.options_of(it.read_text())) for it in tmp_path.glob("*.cu")
    }
    calls = [
        f"{name}(1.f)"
        for name in ["fabs", "cbrt", "exp2", "log1p", "asinh", "rint", "erfc", "lgamma"]
    ]
    calls += [
        f"{name}(1.f, 1.f)"
        for name in ["fmod", "pow", "atan2", "hypot", "copysign", "nextafter", "fmin"]
    ]
    source = "".join(f"static_assert(sizeof({call}) == 4);" for call in calls)
    source += "x[0] = sqrt(x[1] * x[2] + x[3]) / x[4];"
    source = f'extern "C" __global__ void run(float *x) {{ {source} }}'
    ptx, log = nvidia_compilers.to_ptx(source, list(options), 90)
    assert not log and "fma" not in ptx and "ftz" not in ptx
    assert all(f"{name}.rn.f32" in ptx for name in ["mul", "add", "sqrt", "div"])


def test_a_warning_of_the_real_compiler_is_noticed(tmp_path):
    (tmp_path / "a.cu").write_text('//\nextern "C" __global__ void run() { int unused; }\n')
    with pytest.raises(SystemExit, match="never referenced"):
        nvidia_compilers.main(str(tmp_path))


@pytest.mark.parametrize(
    ("start", "cards"),
    [
        ("srun -N1 -n2 --gpus-per-task=1", [1, 1]),
        ("srun -N1 -n2 --gpus-per-node=4 --gpu-bind=map_gpu:3,3", [1, 0]),
        ("salloc -Q -N1 -n2 --gpus-per-task=1 LAUNCH -n 1", [2]),
        ("salloc -Q -N1 -n1 -c4 --gpus-per-task=2 LAUNCH -n 2", [1, 1]),
    ],
)
def test_ranks_share_out_the_cards_that_slurm_gives(slurm, tmp_path, start, cards):
    (script := tmp_path / "cards.py").write_text(
        "import partita\n"
        "cluster = partita.Cluster.mpi(devices='cuda')\n"
        "partita.world().rank or print([len(names) for names in cluster.devices])"
    )
    words = shlex.split(start.replace("LAUNCH", shlex.join([*PARTITA, "launch"])))
    variables = slurm.environment | stand_in() | {"CUDA_STAND_IN_CARDS": "4"}
    done = _run([*words, sys.executable, str(script)], variables)
    assert (done.returncode, done.stdout) == (0, f"{cards}\n"), done.stderr
