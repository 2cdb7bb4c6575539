"""Turns a NumPy function into a graph, and says for which calls that graph is right."""

from partita import _numpy as _numpy
from partita import _scipy as _scipy
from partita._tracing.limit import Limit
from partita._tracing.op import Op, op
from partita._tracing.refusals import is_tracing
from partita._tracing.signature import signature, static_keys
from partita._tracing.spec import Spec, spec
from partita._tracing.traced import Traced, inline, trace

__all__ = [
    "Limit",
    "Op",
    "Spec",
    "Traced",
    "inline",
    "is_tracing",
    "op",
    "signature",
    "spec",
    "static_keys",
    "trace",
]
