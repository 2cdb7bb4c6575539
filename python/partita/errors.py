"""Every error and warning of Partita's own.

Mistakes that NumPy also refuses, such as shapes that do not match, keep NumPy's exception types.
"""

__all__ = [
    "ArgumentError",
    "ArraySubclassError",
    "CommunicationError",
    "DataDependentShapeError",
    "DeviceError",
    "DisagreementError",
    "EscapedTracerError",
    "ExceptionHandlerError",
    "InfeasibleError",
    "InternalError",
    "MessageError",
    "PerformanceWarning",
    "RandomWhileTracingError",
    "RemoteError",
    "TraceError",
    "TraceTooLongError",
    "TracedBranchError",
    "TracedValueError",
    "UnsupportedOperationError",
    "VerificationError",
]


class TraceError(Exception):
    """The function cannot be one whole plan. The message names the line and a way forward."""


class TracedValueError(TraceError, TypeError):
    """Python needed the value of an array that is known only when the program runs."""


class TracedBranchError(TracedValueError):
    """A plan cannot take a branch or a loop that depends on the values in an array."""


class DataDependentShapeError(TraceError, ValueError):
    """The shape of a result depends on the values in an array."""


class UnsupportedOperationError(TraceError, NotImplementedError):
    """A function, keyword or dtype is not supported in a whole plan."""


class RandomWhileTracingError(TraceError, RuntimeError):
    """Random numbers were drawn while tracing, so every call would repeat them."""


class ArraySubclassError(TraceError, TypeError):
    """An array carries more than its values, such as a mask or a unit."""


class EscapedTracerError(TraceError, RuntimeError):
    """A traced array was used outside the trace that made it."""


class TraceTooLongError(TraceError, RuntimeError):
    """The function's loops unroll into more operations than a plan may hold."""


class ExceptionHandlerError(TraceError, RuntimeError):
    """An operation that may fail when it runs lies inside a `try` that would catch its error."""


class ArgumentError(TypeError):
    """The arguments do not suit the plan."""


class InfeasibleError(ValueError):
    """No plan meets `memory`, `max_makespan` or the cost functions."""


class DisagreementError(ValueError):
    """The ranks did not all make the same call."""


class MessageError(ValueError):
    """Hand-placed messages do not fit together."""


class CommunicationError(RuntimeError):
    """MPI could not start, or another rank has exited or not arrived."""


class DeviceError(RuntimeError):
    """A device or its driver is missing, has failed, or miscalculates."""


class RemoteError(RuntimeError):
    """Another rank raised an exception that this one cannot rebuild."""


class InternalError(RuntimeError):
    """A fault in Partita itself."""


class PerformanceWarning(UserWarning):
    """Results are right, but something makes them slower than they need be."""


class VerificationError(AssertionError):
    """Under `PARTITA_VERIFY=1`, a call gave something other than NumPy does."""
