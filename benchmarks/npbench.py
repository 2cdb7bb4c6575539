"""Times the kernels of an NPBench checkout, unedited, beside NumPy and NPBench's ports to Numba.

Each contestant has a fresh process for each kernel, with no cache of plans, and each call has its
own copy of the inputs. A first call includes `jit(...)`, but not `import partita`.
"""

from __future__ import annotations

import argparse
import importlib.util
import json
import os
import pickle
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from peers import as_tuple
from timing import geometric_mean, print_heading, print_row, shown

# NPBench's suffixes for nopython mode: serial, parallel, and parallel with `prange`.
NUMBA_PORTS = ["numba_n", "numba_np", "numba_npr"]

# Warm calls go on until there are this many, or they and their copying have taken this long.
WARM_CALLS, WARM_SECONDS = 50, 0.6
# The first few get longer, since one of them may still compile.
FEW_CALLS, FEW_SECONDS = 3, 2.0

# Seconds for "first" and "warm", or the reason for having none under "error".
Times = dict[str, Any]


@dataclass
class Kernel:
    checkout: Path
    name: str

    def __post_init__(self) -> None:
        text = (self.checkout / "bench_info" / f"{self.name}.json").read_text()
        self.info = json.loads(text)["benchmark"]

    def file(self, port: str | None = None) -> Path:
        stem = self.info["module_name"] + (f"_{port}" if port else "")
        return self.checkout / "npbench/benchmarks" / self.info["relative_path"] / f"{stem}.py"

    def function(self, port: str | None, name: str) -> Callable[..., Any]:
        # By path, since this script's name hides the package `npbench`.
        spec = importlib.util.spec_from_file_location(self.file(port).stem, self.file(port))
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return getattr(module, name)

    def inputs(self, preset: str) -> list[Any]:
        values = dict(self.info["parameters"][preset])
        if init := self.info.get("init"):
            np.random.seed(0)
            made = self.function(None, init["func_name"])(*map(values.get, init["input_args"]))
            values.update(zip(init["output_args"], as_tuple(made), strict=True))
        return [values[name] for name in self.info["input_args"]]

    def agrees(self, found: Any, expected: Any) -> bool:
        """NPBench's test: close in each element, or else in the norm."""
        if np.shape(found) != np.shape(expected):
            return False
        rtol, atol = self.info.get("rtol", 1e-5), self.info.get("atol", 1e-8)
        if np.allclose(expected, found, rtol=rtol, atol=atol, equal_nan=True):
            return True
        error = np.linalg.norm(np.subtract(expected, found, dtype=complex))
        return bool(error < self.info.get("norm_error", 1e-5) * np.linalg.norm(expected))


def load(path: Path) -> Any:
    with path.open("rb") as file:
        return pickle.load(file)


def save(path: Path, value: Any) -> None:
    with path.open("wb") as file:
        pickle.dump(value, file, protocol=5)


def timed(function: Callable[..., Any], inputs: list[Any]) -> tuple[float, list[Any], list[Any]]:
    """The seconds of one call, its results, and its arguments as it left them."""
    args = [np.copy(x) if isinstance(x, np.ndarray) else x for x in inputs]
    start = time.perf_counter()
    result = function(*args)
    return time.perf_counter() - start, [] if result is None else list(as_tuple(result)), args


def is_chaotic(kernel: Kernel, inputs: list[Any], name: str, expected: Any) -> bool:
    """Whether NumPy itself leaves another argument there, once the inputs' last bits differ."""
    is_real = [isinstance(x, np.ndarray) and x.dtype.kind == "f" for x in inputs]
    nudged = [np.nextafter(x, np.inf) if it else x for x, it in zip(inputs, is_real, strict=True)]
    args = timed(kernel.function("numpy", kernel.info["func_name"]), nudged)[2]
    return not kernel.agrees(args[kernel.info["input_args"].index(name)], expected)


def check(kernel: Kernel, contestant: str, inputs: list[Any], found: Any, expected: Any) -> None:
    """Raises unless the results and arguments are NumPy's."""
    (results, args), (true_results, true_args) = found, expected
    if contestant != "partita" and not results and kernel.info["output_args"]:
        true_results = []  # Such a port leaves them only in its arguments.
    if len(results) != len(true_results):
        raise ValueError("the number of results differs from NumPy's")
    pairs = {f"result {i}": pair for i, pair in enumerate(zip(results, true_results, strict=True))}
    for name, *pair in zip(kernel.info["input_args"], args, true_args, strict=True):
        # NPBench asks no more of its ports, some of which use other arguments as scratch.
        if contestant == "partita" or name in kernel.info["output_args"]:
            pairs[name] = pair
    for name, (ours, theirs) in pairs.items():
        is_retyped = contestant == "partita" and np.result_type(ours) != np.result_type(theirs)
        agrees = np.array_equal(ours, theirs) or kernel.agrees(ours, theirs)
        if not agrees and name in set(kernel.info["input_args"]) - set(kernel.info["output_args"]):
            agrees = is_chaotic(kernel, inputs, name, theirs)
        if is_retyped or not agrees:
            raise ValueError(f"{name} differs from NumPy's")


def measure(kernel: Kernel, contestant: str, folder: Path) -> Times:
    """Runs in a process of its own. NumPy goes first, and leaves its results in `folder`."""
    inputs = load(folder / "inputs")
    port = "numpy" if contestant == "partita" else contestant
    function, wrapping = kernel.function(port, kernel.info["func_name"]), 0.0
    if contestant == "partita":
        from partita import jit

        start = time.perf_counter()
        function = jit(function)
        wrapping = time.perf_counter() - start
    first, *first_outcome = timed(function, inputs)
    warm, start = [], time.perf_counter()
    while len(warm) < WARM_CALLS:
        # Freed first, so that the call can reuse the pages.
        outcome = None
        seconds, *outcome = timed(function, inputs)
        warm.append(seconds)
        if time.perf_counter() - start > (FEW_SECONDS if len(warm) < FEW_CALLS else WARM_SECONDS):
            break
    if contestant == "numpy":
        save(folder / "expected", first_outcome)
    else:
        expected = load(folder / "expected")
        check(kernel, contestant, inputs, first_outcome, expected)
        check(kernel, contestant, inputs, outcome, expected)
    return {"first": wrapping + first, "warm": min(warm)}


def in_process(kernel: Kernel, contestant: str, folder: Path, options: Any) -> Times:
    python = options.numba_python if contestant in NUMBA_PORTS else sys.executable
    command = [python, __file__, kernel.checkout, kernel.name, "--measure", contestant, folder]
    environment = {**os.environ, "PARTITA_CACHE_SIZE": "0"}
    try:
        done = subprocess.run(
            command, env=environment, capture_output=True, text=True, timeout=options.timeout
        )
    except subprocess.TimeoutExpired:
        return {"error": f"took over {options.timeout:g} s"}
    if done.returncode:
        return {"error": (done.stderr.strip() or f"status {done.returncode}").splitlines()[-1]}
    return json.loads(done.stdout.splitlines()[-1])


def run(kernel: Kernel, numba: dict[str, Any], options: Any) -> dict[str, Times]:
    """The times of each contestant. Adds those of Numba's ports to `numba` if it lacks them."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        save(folder / "inputs", kernel.inputs(options.preset))
        times = {"numpy": in_process(kernel, "numpy", folder, options)}
        if "error" in times["numpy"]:
            return times
        times["partita"] = in_process(kernel, "partita", folder, options)
        if kernel.name not in numba and not options.without_numba:
            ports = [port for port in NUMBA_PORTS if kernel.file(port).exists()]
            numba[kernel.name] = {port: in_process(kernel, port, folder, options) for port in ports}
    return times


def print_summary(title: str, ratios: dict[str, float]) -> None:
    if ratios:
        worst = min(ratios, key=ratios.__getitem__)
        mean = f"{geometric_mean(ratios.values()):.2f}"
        print_row([title, str(len(ratios)), mean, f"{ratios[worst]:.3g} ({worst})"])


def compare(names: list[str], options: Any) -> bool:
    """Prints the tables, and says whether every kernel ran and was right."""
    file = options.numba_times
    stored = json.loads(file.read_text()) if file and file.exists() else {}
    numba = stored.setdefault(options.preset, {})
    over_numpy, over_better, at_first, failures, no_port = {}, {}, {}, [], []
    heading = ["kernel", "NumPy first", "Partita first", "lead"]
    print_heading([*heading, "NumPy", "Numba", "Partita", "lead over the better"])
    for name in names:
        times = run(Kernel(options.checkout, name), numba, options)
        if file:
            file.write_text(json.dumps(stored, indent=1))
        errors = [f"{name}, {who}: {t['error']}" for who, t in times.items() if "error" in t]
        if errors:
            failures += errors
            print_row([name, "failed", *["-"] * 6])
            continue
        theirs, ours = times["numpy"], times["partita"]
        ported = min((t["warm"] for t in numba.get(name, {}).values() if "warm" in t), default=None)
        no_port += [name] * (ported is None)
        at_first[name] = theirs["first"] / ours["first"]
        over_numpy[name] = theirs["warm"] / ours["warm"]
        over_better[name] = min(theirs["warm"], ported or np.inf) / ours["warm"]
        firsts = [shown(theirs["first"]), shown(ours["first"]), f"{at_first[name]:.2f}"]
        warms = [shown(seconds) for seconds in (theirs["warm"], ported, ours["warm"])]
        print_row([name, *firsts, *warms, f"{over_better[name]:.2f}"])
    print_heading(
        [f"Partita's lead at preset {options.preset}", "kernels", "geometric mean", "worst"]
    )
    print_summary("Warm, over NumPy", over_numpy)
    if len(no_port) < len(over_better):
        print_summary("Warm, over the better of NumPy and Numba", over_better)
    print_summary("First call, over NumPy", at_first)
    print()
    if 0 < len(no_port) < len(over_better):
        print("Compared with NumPy alone, for want of a time from Numba:", ", ".join(no_port))
    for name in names:
        for port, times in numba.get(name, {}).items():
            if "error" in times:
                print(f"Left out: {name}, {port}: {times['error']}")
    for failure in failures:
        print("FAILED", failure)
    return not failures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("checkout", type=Path, help="a checkout of github.com/spcl/npbench")
    add("kernels", nargs="*", help="all of them by default")
    add("--preset", default="M", choices=["S", "M", "L", "paper"])
    add("--without-numba", action="store_true", help="run no port; stored times still count")
    add("--numba-times", type=Path, metavar="FILE", help="reuse Numba's times, and store new ones")
    add("--numba-python", default=sys.executable, metavar="PATH", help="a Python that has Numba")
    add("--timeout", type=float, default=180, metavar="SECONDS", help="for each process")
    add("--measure", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_intermixed_args()
    if options.measure:
        contestant, folder = options.measure
        kernel = Kernel(options.checkout, *options.kernels)
        print(json.dumps(measure(kernel, contestant, Path(folder))))
        return
    known = sorted(path.stem for path in options.checkout.glob("bench_info/*.json"))
    if not known:
        parser.error(f"{options.checkout} is not a checkout of NPBench")
    if unknown := sorted(set(options.kernels) - set(known)):
        parser.error(f"there is no kernel {unknown[0]}; choose from {', '.join(known)}")
    # Otherwise every port would be stored as one that fails.
    probe = [options.numba_python, "-c", "import numba, scipy"]
    if not options.without_numba and subprocess.run(probe, capture_output=True).returncode:
        parser.error("the ports need Numba and SciPy: pass --numba-python or --without-numba")
    sys.exit(not compare(options.kernels or known, options))


if __name__ == "__main__":
    main()
