"""Runs a script under `python` and under `partita run`, in a folder of its own."""

import os
import re
import subprocess
import sys
import textwrap

PYTHON = [sys.executable]
PARTITA_RUN = [sys.executable, "-m", "partita", "run"]
#: Enough work for plans, on whole numbers, so that rounding plays no part.
LOOP = """\
import numpy as np
u = np.arange(500.0 * 500).reshape(500, 500) % 7
for step in range(40):
    u[1:-1] = np.minimum(np.abs(u[:-2] + u[2:] - 2 * u[1:-1] - 1), 5.0)
"""


class Folder:
    def __init__(self, path):
        self.path = path

    def write(self, name, *parts):
        file = self.path / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("".join(map(textwrap.dedent, parts)))
        return file

    def run(self, command, *words, stdin="", **variables):
        """The status, the output and the errors."""
        env = os.environ | {"OPENBLAS_NUM_THREADS": "1"} | variables
        done = subprocess.run(
            [*command, *map(str, words)],
            cwd=self.path,
            env=env,
            input=stdin,
            capture_output=True,
            text=True,
            timeout=60,
        )
        return done.returncode, done.stdout, done.stderr

    def partita(self, *words, **options):
        return self.run(PARTITA_RUN, *words, **options)

    def same(self, *words, **options):
        """What both commands give."""
        expected, found = self.run(PYTHON, *words, **options), self.partita(*words, **options)
        assert found == expected, f"\n{found}\n{expected}"
        return expected

    def same_with_plans(self, *words, **options):
        """As `same`, for a script that must have gained from being recorded."""
        expected = self.run(PYTHON, *words, **options)
        status, out, err = self.partita("--verify", *words, **options)
        err, verdicts = re.subn(r"partita: verified \d+ flush.*\n\Z", "", err)
        assert (status, out, err) == expected, f"\n{status, out, err}\n{expected}"
        assert verdicts == 1
        return expected
