"""Runs the `partita` commands that start or examine ranks."""

import os
import subprocess
import sys

PARTITA = [sys.executable, "-m", "partita"]
AS_ROOT = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}


def command(*words, **variables):
    inherited = {name: value for name, value in os.environ.items() if "_NUM_THREADS" not in name}
    words, env = [*PARTITA, *map(str, words)], inherited | AS_ROOT | variables
    return subprocess.run(words, capture_output=True, text=True, timeout=150, env=env)
