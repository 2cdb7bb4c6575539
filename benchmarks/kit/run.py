#!/usr/bin/env python3
"""Tests and times Partita on this machine's GPU, the most important answers first.

answers  What `doctor` finds, the self-test, and the ten workloads against NumPy
tests    The kernels' tests and the package's, side by side
measure  The card's speeds, as a cluster file
race     The workloads beside CuPy and JAX, where those are installed

Each stage has a share of the time, and gets what earlier ones leave. The status is 0 only if all
passed. Everything that is printed also goes to kit.log.
"""

import argparse
import contextlib
import os
import signal
import subprocess
import sys
import tarfile
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TextIO

#: The share of the time that may have passed when each stage ends.
ENDS = {"answers": 0.2, "tests": 0.56, "measure": 0.64, "race": 1.0}
#: The first of these that finds a device is taken.
SELECTIONS = ("cuda", "gpu", "all")


def library_path() -> str:
    """For a program that has no Python to tell it where NVIDIA's wheels are."""
    folders = [it for path in sys.path for it in sorted(Path(path).glob("nvidia/*/lib"))]
    return os.pathsep.join(map(str, filter(None, [os.getenv("LD_LIBRARY_PATH"), *folders])))


class Kit:
    def __init__(self, contents: Path, results: Path, log: TextIO) -> None:
        self.contents, self.results, self._log = contents, results, log
        self.deadline, self.devices = 0.0, ""
        self._saying = threading.Lock()
        ours = (contents / folder for folder in ("python", "site-packages", "benchmarks"))
        paths = [*ours, os.environ.get("PYTHONPATH")]
        self.variables = os.environ | {
            "PYTHONPATH": os.pathsep.join(str(path) for path in paths if path),
            "PYTHONUNBUFFERED": "1",
            # Other plug-ins are not ours, and some take long to import.
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            # A pass that an earlier run has left would hide the self-test.
            "PARTITA_CACHE_DIR": str(contents / "cache"),
            "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        }
        self.python = [sys.executable, *["-S"] * sys.flags.no_site]

    def say(self, text: str) -> None:
        with self._saying:
            for stream in (sys.stdout, self._log):
                print(text, file=stream, flush=True)

    def run(self, words: list[str], prefix: str = "", **variables: str) -> str:
        """Shows a command's output as it comes, and says how it ended."""
        process = subprocess.Popen(
            words,
            cwd=self.contents,
            env=self.variables | variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            start_new_session=True,
        )

        def show() -> None:
            for line in process.stdout or ():
                self.say(prefix + line.rstrip())

        (shower := threading.Thread(target=show, daemon=True)).start()
        try:
            status = process.wait(max(self.deadline - time.monotonic(), 0))
        except subprocess.TimeoutExpired:
            return "ran out of time"
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            shower.join(2)
        return f"failed, with status {status}" if status else "passed"

    def choose_device(self, selections: list[str]) -> bool:
        for selection in selections:
            probe = (
                f"import partita; print(*partita.Cluster.local(devices={selection!r}).devices[0])"
            )
            probe = f"try: {probe}\nexcept Exception as error: raise SystemExit(error)"
            if self.run([*self.python, "-c", probe], f'devices="{selection}": ') == "passed":
                self.devices = self.variables["PARTITA_TEST_DEVICE"] = selection
                break
        if self.devices == "cuda":
            # The tests take the host's only device.
            card = self.variables.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
            self.variables |= {"CUDA_VISIBLE_DEVICES": card, "OCL_ICD_VENDORS": "no-such-driver.so"}
        elif self.devices:
            self.say("CUDA IS NOT BEING TESTED: this run uses OpenCL.")
        return bool(self.devices)

    def answers(self) -> str:
        self.run([*self.python, "-m", "partita", "doctor"])
        return self.run([*self.python, "benchmarks/kit/answers.py", self.devices])

    def tests(self) -> str:
        kernels = ["./kernel-tests", "--quiet", *["--include-ignored"] * (self.devices == "cuda")]
        path = library_path()
        package = [*self.python, "-m", "pytest", "-v", "--tb=short", "-m", "device and not launch"]
        package += ["tests/devices", "tests/numbers", "tests/programs/test_together.py"]
        with ThreadPoolExecutor() as pool:
            of_kernels = pool.submit(self.run, kernels, "kernels: ", LD_LIBRARY_PATH=path)
            # With CI set, a test that lacks something fails, and is not skipped.
            of_package = pool.submit(self.run, package, "package: ", CI="true")
        if of_kernels.result() == of_package.result():
            return of_kernels.result()
        return f"the kernels' {of_kernels.result()}; the package's {of_package.result()}"

    def measure(self) -> str:
        file = self.results / "cluster.toml"
        file.unlink(missing_ok=True)
        words = ["-m", "partita", "measure", "--devices", self.devices, "-o", str(file)]
        if (verdict := self.run([*self.python, *words])) == "passed":
            self.say(file.read_text())
        return verdict

    def race(self) -> str:
        words = ["benchmarks/gpu.py", "--devices", self.devices, "--repeats", "2"]
        if (measured := self.results / "cluster.toml").exists():
            words += ["--cluster", str(measured)]
        if self.devices == "all":
            # A driver for CPUs shows only that the race runs.
            words += ["--scale", "0.02"]
        return self.run([*self.python, *words])


def main() -> int:
    raw = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=raw)
    parser.add_argument("stages", nargs="*", help="default: all")
    parser.add_argument("--devices", choices=SELECTIONS, help="default: the first that finds one")
    parser.add_argument("--minutes", type=float, default=7.75, help="for all stages together")
    parser.add_argument("--output", type=Path, default=Path("results"), help="a folder")
    options, began = parser.parse_args(), time.monotonic()
    if unknown := set(options.stages) - set(ENDS):
        parser.error(f"no such stage: {', '.join(sorted(unknown))}")
    options.output.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as contents, open(options.output / "kit.log", "w") as log:
        with tarfile.open(Path(__file__).with_name("contents.tar.gz")) as archive:
            archive.extractall(contents, filter="data")
        kit = Kit(Path(contents), options.output.resolve(), log)
        kit.deadline = began + 60 * options.minutes * ENDS["answers"]
        if not kit.choose_device([options.devices] if options.devices else list(SELECTIONS)):
            kit.say("There is no device, so nothing was tested.")
            return 1
        stages, verdicts = [stage for stage in ENDS if stage in (options.stages or ENDS)], {}
        for stage in stages:
            kit.deadline = began + 60 * options.minutes * (stage == stages[-1] or ENDS[stage])
            kit.say(f"\n=== {stage}, from second {time.monotonic() - began:.0f}")
            work: Callable[[], str] = getattr(kit, stage)
            verdicts[stage] = work()
        kit.say(f'\n=== With devices="{kit.devices}", in {time.monotonic() - began:.0f} seconds')
        for stage, verdict in verdicts.items():
            kit.say(f"{stage}: {verdict}")
    return int(any(verdict != "passed" for verdict in verdicts.values()))


if __name__ == "__main__":
    sys.exit(main())
