"""Whether `scipy.fft` hands its calls to another library."""

import sys

_DOMAIN = "numpy.scipy.fft"


def has_other_backend() -> bool:
    """SciPy has no public way to ask. If its private one changes, the answer is yes."""
    try:
        everywhere, here, _ = sys.modules["scipy._lib.uarray"].get_state()._pickle()
        (first, *_), registered, _ = everywhere[_DOMAIN]
        is_scipys = first is sys.modules["scipy.fft._backend"]._ScipyBackend
        return not is_scipys or bool(registered) or any(here.get(_DOMAIN, ()))
    except (AttributeError, KeyError, TypeError, ValueError):
        return True
