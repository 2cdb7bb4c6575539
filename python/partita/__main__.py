"""The `partita` command."""

import os
import signal
import sys

from partita import _native
from partita._scripts import command_line, program


def _run_natively(words: list[str]) -> int:
    # The command never returns to Python while it works, so Python could not act on Ctrl-C.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    # `partita launch` runs scripts with this.
    os.environ.setdefault("PARTITA_PYTHON", sys.executable)
    return _native.run_command([sys.argv[0], *words])


def main() -> None:
    words = sys.argv[1:]
    if words[:1] != ["run"] or not command_line.is_for_script(words[1:]):
        sys.exit(_run_natively(words))
    try:
        request = command_line.parse(words[1:])
        if request is None:
            sys.exit(_run_natively(["run", "--help"]))
        if request.launch:
            command_line.check_target(request)
            sys.exit(_run_natively(request.as_launch()))
        program.run(request)
    except command_line.UsageError as error:
        print(f"partita: {error}", file=sys.stderr)
        sys.exit(2)


if __name__ == "__main__":
    main()
