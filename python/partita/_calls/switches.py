"""The environment variables that turn Partita off, or check each of its calls against NumPy."""

from __future__ import annotations

import os
import threading


def _is_set(variable: str) -> bool:
    return os.environ.get(variable, "").lower() not in ("", "0", "false", "no", "off")


class _Switches(threading.local):
    disabled = _is_set("PARTITA_DISABLE")
    verifying = _is_set("PARTITA_VERIFY")


switches = _Switches()
