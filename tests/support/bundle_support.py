"""Runs the `partita` command on bundles."""

import os
import subprocess
import sys


def command(*words, launcher=()):
    allowed = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    words = [*launcher, sys.executable, "-m", "partita", *map(str, words)]
    return subprocess.run(
        words, capture_output=True, text=True, timeout=90, env=os.environ | allowed
    )
