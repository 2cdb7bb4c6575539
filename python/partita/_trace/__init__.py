"""Turns a NumPy function into a graph, and says for which calls that graph is right."""

from partita._trace import functions as functions
from partita._trace.op import Op, op
from partita._trace.refusals import is_tracing
from partita._trace.signature import signature, static_keys
from partita._trace.spec import Spec, spec
from partita._trace.traced import Traced, inline, trace

__all__ = [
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
