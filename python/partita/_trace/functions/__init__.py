"""The supported functions. Importing a module enters its functions in the table."""

from partita._trace.functions import creation, elementwise, linalg, reductions, shapes

__all__ = ["creation", "elementwise", "linalg", "reductions", "shapes"]
