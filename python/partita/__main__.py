"""The `partita` command."""

import os
import signal
import sys

from partita import _native


def main() -> None:
    # The command never returns to Python while it works, so Python could not act on Ctrl-C.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    # `partita launch` runs scripts with this.
    os.environ.setdefault("PARTITA_PYTHON", sys.executable)
    sys.exit(_native.run_command(sys.argv))


if __name__ == "__main__":
    main()
