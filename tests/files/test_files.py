"""`load`, `save` and `np.memmap` arguments, in one process."""

import errno
import os
import shutil
import signal
import subprocess
from pathlib import Path

import numpy as np
import partita
import pytest
from call_support import SPREAD, assert_same
from conftest import Scripts, unavailable
from file_scenarios import disk_full_after, names

X = np.random.default_rng(3).standard_normal((23, 17))


def stored(folder, array, name="x.npy"):
    np.save(folder / name, array)
    return str(folder / name)


def copy(source, target):
    x = partita.load(source)
    partita.save(target, x)
    return x


@pytest.fixture(params=["usual", "spread"])
def options(request):
    spread = {"cluster": partita.Cluster.simulated(3), **SPREAD}
    return spread if request.param == "spread" else {}


def test_every_layout_of_a_file_is_read_as_numpy_reads_it(tmp_path, options):
    jitted, source, target = partita.jit(copy, **options), tmp_path / "a.npy", tmp_path / "b.npy"
    numbers = np.arange(9 * 8 * 3).reshape(9, 8, 3) % 7
    arrays = [numbers.astype(code) for code in ("?", "i1", ">u2", "<i4", ">f4", ">f8")]
    arrays += [(numbers + 2j).astype(code) for code in (">c8", ">c16", "<c16")]
    arrays += [np.asfortranarray(numbers), np.array(2.5), np.zeros(0), np.zeros((3, 0), order="F")]
    for index, array in enumerate(arrays):
        with source.open("wb") as file:
            np.lib.format.write_array(file, array, version=(1 + index % 3, 0))
        native = array.astype(array.dtype.newbyteorder("="))
        np.testing.assert_array_equal(jitted(source, target), native, strict=True)
        np.testing.assert_array_equal(np.load(target), native, strict=True)
    header = b"{'descr': '<f8', 'fortran_order': False, 'shape': (23, 17)} \n"
    source.write_bytes(b"\x93NUMPY\1\0" + bytes([len(header), 0]) + header + X.tobytes())
    assert (10 + len(header)) % 8
    assert_same(jitted(source, target), X)


@pytest.mark.parametrize("order", "CF")
def test_programs_on_files_equal_numpys(tmp_path, options, order):
    def program(source, folder):
        x = partita.load(source)
        partita.save(folder / "gram.npy", x.T @ x)
        partita.save(folder / "means.npy", x.mean(axis=0))
        partita.save(folder / "laplacian.npy", x[2:] + x[:-2] - 2 * x[1:-1])
        partita.save(folder / "solved.npy", np.linalg.solve(x[:17], x[6:].T))
        flat = x.reshape(-1)
        flat[::5] = 0
        partita.save(folder / "changed.npy", x)
        return x[::-4, 3], np.diag(x), x[[4, -1]], np.sort(x, axis=0), flat.sum()

    source, ours, numpys = stored(tmp_path, X.copy(order)), tmp_path / "ours", tmp_path / "numpys"
    ours.mkdir()
    numpys.mkdir()
    assert_same(partita.jit(program, **options)(source, ours), program(source, numpys))
    assert names(ours) == names(numpys)
    for name in names(ours):
        assert_same(np.load(ours / name), np.load(numpys / name))
    assert_same(np.load(source), X)


@pytest.mark.parametrize("kind", [str, Path])
def test_one_trace_and_plan_serve_files_with_one_header(tmp_path, kind, traces):
    @partita.jit
    def double(path):
        assert isinstance(path, kind)
        other = path.replace(".npy", ".2.npy") if kind is str else path.with_suffix(".2.npy")
        partita.save(other, 2 * partita.load(path))
        return other

    paths = [kind(stored(tmp_path, X + step, f"{step}.npy")) for step in range(3)]
    for step, path in enumerate(paths):
        assert double(path) == kind(tmp_path / f"{step}.2.npy")
        assert_same(np.load(tmp_path / f"{step}.2.npy"), 2 * (X + step))
    assert double.plan(paths[0]) is double.plan(paths[2])
    assert len(traces) == 1
    np.save(paths[0], X[:5])
    assert_same(np.load(double(paths[0])), 2 * X[:5])


def test_a_function_that_looks_at_a_name_is_traced_for_each(tmp_path):
    @partita.jit
    def signed(path):
        return partita.load(path) * (-1 if "minus" in os.path.basename(path) else 1)

    assert_same(signed(stored(tmp_path, X, "plus.npy")), X)
    assert_same(signed(stored(tmp_path, X, "minus.npy")), -X)


def test_a_fixed_path_is_read_again_on_each_call(tmp_path):
    @partita.jit
    def total():
        try:
            return partita.load(tmp_path / "x.npy").sum()
        except FileNotFoundError:
            return None

    assert total() is None
    for array in (X, 2 * X, X[:3]):
        stored(tmp_path, array)
        assert_same(total(), array.sum())


def test_files_change_in_the_functions_order(tmp_path, options):
    def program(first, second):
        x = partita.load(first, mmap_mode="c")
        partita.save(first, x[::-1])
        x += 1
        partita.save(first, x + partita.load(second))
        return x

    jitted, path = partita.jit(program, **options), stored(tmp_path, X)
    assert_same(jitted(path, path), X + 1)
    assert_same(np.load(path), X + 1 + X[::-1])
    jitted(stored(tmp_path, X), stored(tmp_path, 3 * X, "y.npy"))
    assert_same(np.load(path), X + 1 + 3 * X)


def test_a_declared_file_is_checked_when_the_plan_runs(tmp_path):
    path = str(tmp_path / "x.npy")
    plan = partita.compile(lambda path: partita.load(path, "float64", (23, 17)) + 1, path)
    for wrong, error in [(X.astype("f4"), TypeError), (X[1:], ValueError), (X[0], ValueError)]:
        with pytest.raises(error, match=r"x\.npy"):
            plan(stored(tmp_path, wrong))
    assert_same(plan(stored(tmp_path, X)), X + 1)
    rows = partita.jit(lambda path: partita.load(path, shape=(None, 17)))
    assert_same(rows(stored(tmp_path, X[:2])), X[:2])
    with pytest.raises(ValueError, match=r"\(17, 23\), not \(None, 17\)"):
        rows(stored(tmp_path, X.T))


def test_a_plan_names_a_file_whose_header_does_not_suit_it(tmp_path):
    plan = partita.compile(lambda source: partita.load(source) + 1, stored(tmp_path, X))
    with pytest.raises(partita.ArgumentError, match=r"\(C or Fortran\) of the file `source`"):
        plan(stored(tmp_path, X.copy("F")))


@pytest.mark.parametrize("save", [partita.save, partita.jit(lambda *args: partita.save(*args))])
def test_the_path_comes_first(tmp_path, save):
    with pytest.raises(TypeError, match="the path comes first"):
        save(X, tmp_path / "x.npy")


@pytest.mark.parametrize("load", [partita.load, partita.jit(lambda *args: partita.load(*args))])
def test_bad_files_are_refused_by_name(tmp_path, load):
    path = tmp_path / "x.npy"
    with pytest.raises(FileNotFoundError, match=r"x\.npy"):
        load(path)
    with pytest.raises(IsADirectoryError):
        load(tmp_path)
    np.savez(tmp_path / "both.npz", X)
    whole = Path(stored(tmp_path, X)).read_bytes()
    for mode in ("r", "r+", "w+"):
        with pytest.raises(ValueError, match="mmap_mode"):
            load(path, None, None, mode)
    for contents, reason in [
        (whole[:-1], "truncated"),
        (whole[:30], "truncated"),
        (b"", "empty"),
        (b"1,2,3\n4,5,6\n", "not an .npy"),
        ((tmp_path / "both.npz").read_bytes(), ".npz"),
        (np.array([None]), "objects"),
        (np.zeros(2, "f8,i4"), "records"),
        (np.zeros(2, "f2"), "f2"),
    ]:
        path.write_bytes(contents) if isinstance(contents, bytes) else np.save(path, contents)
        with pytest.raises(ValueError, match=rf"x\.npy: .*{reason}"):
            load(path)


@pytest.mark.parametrize("save", [partita.save, partita.jit(lambda *args: partita.save(*args))])
def test_an_older_file_survives_a_failure_and_passes_on_its_link_and_mode(tmp_path, save):
    path, link = stored(tmp_path, X[0]), tmp_path / "link.npy"
    link.symlink_to("x.npy")
    os.chmod(path, 0o640)
    with disk_full_after(1000), pytest.raises(OSError, match=r"\.npy"):
        save(link, X)
    assert_same(np.load(path), X[0])
    with pytest.raises(FileNotFoundError, match="nowhere"):
        save(tmp_path / "nowhere" / "x.npy", X)
    with pytest.raises(IsADirectoryError):
        save(tmp_path, X)
    save(link, X)
    assert_same(np.load(path), X)
    assert (link.is_symlink(), os.stat(path).st_mode & 0o777) == (True, 0o640)
    assert names(tmp_path) == ["link.npy", "x.npy"]


def test_a_write_that_fails_in_mid_run_leaves_nothing(run_script, tmp_path):
    script = f"""
        import errno, resource, numpy as np, partita, pytest
        @partita.op(result=lambda x: x)
        def fill_disk(x):
            resource.setrlimit(resource.RLIMIT_FSIZE, (1000, resource.RLIM_INFINITY))
            return x
        with pytest.raises(OSError, match="out.npy") as raised:
            partita.jit(lambda x: partita.save("{tmp_path}/out.npy", fill_disk(x)))(np.ones(999))
        assert raised.value.errno == {errno.EFBIG}
    """
    run_script(script)
    assert not [name for name in names(tmp_path) if name.endswith((".npy", ".tmp"))]


@pytest.mark.parametrize("save", [partita.save, partita.jit(lambda *args: partita.save(*args))])
def test_a_folders_name_is_not_taken_for_a_files(tmp_path, save):
    path = stored(tmp_path, X[0])
    for name in (f"{path}/", f"{path}/.", f"{tmp_path}/results/"):
        with pytest.raises(IsADirectoryError, match="names a folder"):
            save(name, X)
    assert_same(np.load(path), X[0])
    assert names(tmp_path) == ["x.npy"]


def test_a_protected_file_is_not_replaced(run_script):
    script = """
        import os, tempfile, numpy as np, partita, pytest
        jitted = partita.jit(lambda *args: partita.save(*args))
        with tempfile.TemporaryDirectory() as folder:
            path = f"{folder}/x.npy"
            jitted(path, np.zeros(3))
            os.chmod(folder, 0o777)
            os.chmod(path, 0o444)
            user = os.geteuid()
            os.seteuid(user or 65534)  # Root may write to anything.
            for save in (partita.save, jitted):
                with pytest.raises(PermissionError, match="x.npy"):
                    save(path, np.ones(3))
            os.seteuid(user)
            assert os.listdir(folder) == ["x.npy"] and not np.load(path).any()
    """
    run_script(script)


@pytest.mark.parametrize("way", ["jitted", "plain"])
def test_a_kill_in_mid_save_leaves_the_older_file_whole(run_script, tmp_path, way):
    path = Path(stored(tmp_path, X))
    older = path.read_bytes()
    script = f"""
        import ctypes, resource, signal, numpy as np, partita

        @partita.op(result=lambda x: x)
        def die_after_4_kib(x):
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
            # Python ignores this signal, and only its main thread may use `signal.signal`.
            ctypes.CDLL(None).signal(signal.SIGXFSZ, None)
            return x

        def plain(x):
            partita.save({str(path)!r}, die_after_4_kib(x))

        jitted = partita.jit(plain)
        {way}(np.full(10_000, 7.0))
    """
    assert run_script(script, check=False).returncode == -signal.SIGXFSZ
    assert path.read_bytes() == older
    assert names(tmp_path) == ["script.py", "x.npy"]


def kill_two_ranks_in_mid_save(launch, path, setup=""):
    script = f"""
        import os, signal, numpy as np, partita, file_scenarios
        {setup}

        @partita.op(result=lambda x: x)
        def die(x):
            os.kill(os.getpid(), signal.SIGKILL)

        spread = partita.jit(lambda x: partita.save({path!r}, x + 1), **file_scenarios.SPREAD)
        spread(np.zeros(99))
        partita.jit(lambda x: partita.save({path!r}, die(x)))(np.ones(999))
    """
    assert launch(script, check=False).returncode != 0
    assert_same(np.load(path), np.ones(99))


def test_a_kill_of_ranks_on_one_host_leaves_nothing(launch, tmp_path):
    kill_two_ranks_in_mid_save(launch, stored(tmp_path, X))
    assert names(tmp_path) == ["script.py", "x.npy"]


def test_the_next_save_clears_up_after_ranks_that_shared_a_hidden_file(launch, tmp_path):
    kill_two_ranks_in_mid_save(launch, stored(tmp_path, X), "file_scenarios.keep_ranks_apart()")
    assert len(list(tmp_path.glob(".partita-*.tmp"))) == 1
    launch(f"import partita; partita.save({str(tmp_path / 'y.npy')!r}, [1])", ranks=1)
    assert names(tmp_path) == ["script.py", "x.npy", "y.npy"]


@pytest.fixture
def on_small_disk(tmp_path):
    """Runs a scenario through `scripts`, in a folder with 1 MiB that only its processes can see."""
    folder, mount = tmp_path / "disk", 'mount -t tmpfs -o size=1m tmpfs "$0" && exec "$@"'
    folder.mkdir()
    as_root = [] if os.geteuid() == 0 else ["--map-root-user"]
    prefix = ["unshare", *as_root, "--mount", "sh", "-c", mount, str(folder)]
    if shutil.which("unshare") is None:
        unavailable("unshare is missing: install Debian's util-linux package")
    if (probe := subprocess.run([*prefix, "true"], capture_output=True, text=True)).returncode:
        unavailable(f"cannot mount a tmpfs in a namespace: {probe.stderr.strip()}")

    def run(scripts):
        confined = Scripts(tmp_path, lambda ranks: [*prefix, *scripts.launcher(ranks)])
        confined(f"import file_scenarios; file_scenarios.fill_the_disk({str(folder)!r})")
        assert names(folder) == []

    return run


def test_a_full_disk_on_one_rank(on_small_disk, run_script):
    on_small_disk(run_script)


def test_a_full_disk_on_two_ranks(on_small_disk, launch):
    on_small_disk(launch)


@pytest.fixture
def large(tmp_path):
    array = np.random.default_rng(0).standard_normal((1200, 900))
    return stored(tmp_path, array), array


def test_views_of_a_memmap_are_read_in_blocks(large):
    path, array = large
    np.save(swapped := path + ".swapped.npy", array.astype(">f8"))
    for source, mode in [(path, "r"), (path, "c"), (swapped, "r+")]:
        mapped = np.load(source, mmap_mode=mode)
        for view in (lambda x: x, lambda x: x.T, lambda x: x[::-2, 5:-1:3]):
            plan = partita.compile(lambda x: x.sum(axis=0), view(mapped), memory="1 MiB")
            assert_same(plan(view(mapped)), view(array).sum(axis=0))
        assert resident_kib(mapped) == 0


def resident_kib(mapped):
    regions = Path("/proc/self/smaps").read_text().split(str(mapped.filename) + "\n")[1:]
    assert regions
    return sum(int(region.split("Rss:")[1].split()[0]) for region in regions)


def test_a_memmap_that_differs_from_its_file_keeps_its_own_values(large):
    path, array = large
    total = partita.jit(lambda x: x.sum())
    private, shared = np.load(path, mmap_mode="c"), np.load(path, mmap_mode="r+")
    private[-1, -1] += 100
    assert_same(total(private), array.sum() + 100)
    assert_same(total(shared.copy()), array.sum())
    partita.jit(lambda x: x[0].fill(0))(shared)
    assert_same(total(shared), array[1:].sum())
    partita.save(path, array + 1)
    assert_same(total(shared), array[1:].sum())


@pytest.mark.parametrize("view", [lambda x: x, np.asarray, lambda x: x[:3, ::2]])
def test_a_load_sees_an_earlier_write_through_a_mapping(large, view):
    path, array = large
    os.link(path, link := path + ".link.npy")
    np.save(other := path + ".other.npy", array)

    @partita.jit
    def program(mapped, early, late):
        before = partita.load(early)[0, 0]
        mapped[0, 0] += 1
        return before, partita.load(late)[0, 0]

    first, shared = array[0, 0], view(np.load(path, mmap_mode="r+"))
    assert_same(program(view(np.load(path, mmap_mode="c")), path, path), (first, first))
    assert_same(program(shared, path, other), (first, first))
    for name in (path, link):
        with pytest.raises(NotImplementedError, match=r"test_files\.py:\d+: .*npy is loaded after"):
            program.plan(shared, other, name)
    assert_same(program(shared, link, path), (first + 1, first + 1 + 1))


def test_a_write_shows_in_a_second_mapping_of_its_bytes(large):
    path, array = large

    @partita.jit
    def program(target, source):
        target[0] = 5
        return source.sum()

    first, second = np.load(path, mmap_mode="r+"), np.load(path, mmap_mode="r")
    assert_same(program(first[:2], second[2:4]), array[2:4].sum())
    with pytest.raises(NotImplementedError, match="`source` is a second mapping"):
        program.plan(first[:2], second[:2])
    target, source = np.asarray(first[6:]), np.asarray(second[6:])
    assert_same(program(target, source), 5 * 900 + array[7:].sum())
    assert_same(program(first[4:6], first[4:6]), 5 * 900 + array[5].sum())
