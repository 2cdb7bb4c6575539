"""Compares jitted calls with NumPy's, on one rank and spread over several."""

import builtins
import itertools
import warnings

import numpy as np
import partita
from partita._tracing.containers import leaves
from trace_support import Whole, assert_same

PLACES = {
    "one rank": {"cluster": partita.Cluster.local(cores=2)},
    "three ranks": {"cluster": partita.Cluster.simulated(3), "scheduler": "round-robin"},
}


def check(function, make_args, places=PLACES, tile=3):
    """The result or the kind of error, and the arguments afterwards, are NumPy's in each place.

    Gives whether NumPy accepted the call.
    """
    theirs = make_args()
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            expected, failure = function(*theirs), None
        except Exception as error:
            failure = error
        for place in places:
            tiles = {"tile": tile} if "scheduler" in PLACES[place] else {}
            ours, jitted = make_args(), Whole(function, **PLACES[place], **tiles)
            if failure is None:
                assert_same(found := jitted(*ours), expected)
                assert _sharing(found, ours) == _sharing(expected, theirs)
                assert_same(list(ours), list(theirs))
            else:
                _assert_raises_like(failure, jitted, ours)
    return failure is None


def _sharing(result, args):
    """Which results share memory with which arguments and other results."""
    arrays = list(enumerate(leaves((args, result))))
    pairs = itertools.combinations([(i, x) for i, x in arrays if isinstance(x, np.ndarray)], 2)
    return [(i, j) for (i, x), (j, y) in pairs if np.shares_memory(x, y)]


def _assert_raises_like(failure, jitted, args):
    kind = next(k for k in type(failure).__mro__ if vars(builtins).get(k.__name__) is k)
    try:
        jitted(*args)
    except partita.errors.TraceError:
        raise
    except kind:
        return
    raise AssertionError(f"NumPy raises {failure!r}")
