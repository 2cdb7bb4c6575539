"""Lists what a trace may run: code that reads and changes nothing but its arguments."""

from __future__ import annotations

import inspect
import re
import sys
from pathlib import Path, PosixPath, PurePath, PurePosixPath
from types import (
    BuiltinFunctionType,
    EllipsisType,
    FunctionType,
    GenericAlias,
    MethodDescriptorType,
    MethodType,
    ModuleType,
    NotImplementedType,
    UnionType,
    WrapperDescriptorType,
)
from typing import Any

import numpy as np

from partita._tracing.spec import Spec
from partita._tracing.tape import PLAIN


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_VALUES = PLAIN - {frozenset, slice} | {
    *(EllipsisType, NotImplementedType, re.Pattern, Spec),
    *(Path, PosixPath, PurePath, PurePosixPath),
}
_FUNCTIONS = (FunctionType, BuiltinFunctionType, type(np.sum))

#: Modules of the standard library, of which everything is pure.
_WHOLE = _names(
    "math cmath operator _operator itertools copy dataclasses collections _collections "
    "collections.abc _collections_abc abc numbers fractions enum heapq _heapq bisect _bisect "
    "statistics re typing"
)
_IMPURE_IN_WHOLE = _names("get_type_hints reveal_type overload get_overloads NormalDist kde_random")
_PARTS = {
    "builtins": _names(
        "__build_class__ abs all any ascii bin bool bytearray bytes callable chr classmethod "
        "complex delattr dict divmod enumerate filter float format frozenset getattr hasattr hash "
        "hex id int isinstance issubclass iter len list locals map max min next object oct ord pow "
        "property range repr reversed round set setattr slice sorted staticmethod str sum super "
        "tuple type vars zip NoneType ellipsis function"
    ),
    "functools": _names(
        "partial wraps update_wrapper total_ordering cache lru_cache cached_property singledispatch"
    ),
    "_functools": _names("reduce cmp_to_key"),
    "contextlib": _names("suppress nullcontext contextmanager _GeneratorContextManager ExitStack"),
    "types": _names("SimpleNamespace"),
    "posix": _names("fspath"),
    "os": _names("PathLike fsdecode"),
    "posixpath": _names("join basename dirname split splitext normpath"),
    "pathlib": _names("Path PosixPath PurePath PurePosixPath"),
    "partita": _names(
        "jit spmd op spec load save repeat while_loop cond put send recv isend irecv Op Spec "
        "Request"
    ),
}

_NUMPY = re.compile(
    r"numpy($|\.(linalg|fft|polynomial|ma|char|strings|dtypes|exceptions|_?typing|_core|matrixlib"
    r"|lib\.(stride_tricks|scimath|array_utils|_\w+_impl))\b)"
)
_IMPURE_IN_NUMPY = re.compile(
    r"(load|save|[gs]et_?(err|buf|print|include)|show_|set_).*|genfromtxt|fromfile|fromregex"
    r"|(open_)?memmap|printoptions|info|test|DataSource|array2string|array_repr|array_str"
)
#: The other classes keep real arrays, which would not follow the traced ones that they came from.
_EXACT_CLASSES = (np.generic, np.dtype, np.finfo, np.iinfo, np.ndindex, np.errstate, np.vectorize)

_SCIPY = re.compile(
    r"scipy\.(linalg(?!\.interpolative)|special|fft|fftpack|integrate|interpolate|signal|ndimage"
    r"|constants|sparse(?!\.linalg)|spatial\.distance|stats|optimize\._zeros_py)\b"
)
_SCIPY_CLASSES = ("scipy.interpolate.", "scipy.sparse.")
_OF_SPARSE = _names("cg bicgstab gmres issparse")
_IMPURE_IN_SCIPY = re.compile(r"(load|save|[gs]et_?(err|workers)|set_|register_|skip_|rand).*|test")
_SEEDS = _names("rng seed random_state")
_OF_DISTRIBUTIONS = _names("pdf logpdf pmf logpmf cdf logcdf sf logsf ppf isf mean var std median")


def is_function(value: object) -> bool:
    kind = type(value)
    is_of_scipy_fft = (kind.__module__, kind.__name__) == ("uarray", "_Function")
    return kind in _FUNCTIONS or "cython_function" in kind.__name__ or is_of_scipy_fft


def home(value: object) -> str:
    """The module that defines a function, a class or an object's class. No code of theirs runs."""
    kind = type(value)
    if issubclass(kind, ModuleType):
        return str(vars(value).get("__name__"))
    if kind is MethodType or kind is BuiltinFunctionType:
        owner = value.__self__  # type: ignore[attr-defined]
        if owner is not None and not isinstance(owner, ModuleType):
            return home(owner)
    found = getattr(
        value if issubclass(kind, type) or is_function(value) else kind, "__module__", None
    )
    return found.removesuffix("._local") if isinstance(found, str) else ""


def is_immutable(value: Any) -> bool:
    """Whether nothing that can change, and no code of the user's, is reached through the value."""
    kind = type(value)
    if kind in _VALUES:
        return True
    if kind is tuple or kind is frozenset:
        return all(map(is_immutable, value))
    if kind is slice:
        return is_immutable((value.start, value.stop, value.step))
    if issubclass(kind, type):
        return is_pure(value, exact=True)
    if issubclass(kind, np.generic):
        return kind.__module__ == "numpy" and not issubclass(kind, np.void)
    return issubclass(kind, np.dtype) or kind.__module__ == "fractions"


def is_pure_module(name: str) -> bool:
    """Whether the methods of the objects that a trace gets from this module are pure too."""
    package = name.partition(".")[0]
    is_listed = package in _WHOLE or package in ("functools", "contextlib", "types")
    return is_listed or package in ("numpy", "scipy", "partita")


def is_pure_path_code(module: str, name: str) -> bool:
    """Whether a function of `pathlib` or `os.path` only works on names."""
    if module.partition(".")[0] != "pathlib":
        return name in _PARTS.get(module, ())
    return name.startswith(("PurePath", "_PathParents")) or name.endswith(("__new__", "__init__"))


def is_pure(value: Any, exact: bool) -> bool:
    """Whether a library's function, class or annotation is listed.

    With `exact`, those are left out that may take long unseen, or alias otherwise than in NumPy.
    """
    kind, module = type(value), home(value)
    if kind is np.ufunc:
        homes = ("numpy", "numpy._core.umath", "scipy.special", "scipy.special._ufuncs")
        return any(vars(sys.modules.get(it, np)).get(value.__name__) is value for it in homes)
    if kind is MethodDescriptorType or kind is WrapperDescriptorType:
        return home(value.__objclass__) == "builtins" and is_pure(value.__objclass__, exact)
    if kind is GenericAlias or kind is UnionType or kind.__module__ == "typing":
        return True
    if kind is BuiltinFunctionType and not isinstance(value.__self__, ModuleType | None):
        owner = value.__self__
        return is_pure(owner, exact) if type(owner) is np.ufunc else is_immutable(owner)
    if kind is MethodType:
        return not exact and _is_of_distribution(value)
    if not (issubclass(kind, type) or is_function(value)):
        return False
    name = value.__name__
    if module in _WHOLE:
        return name not in _IMPURE_IN_WHOLE
    if module.startswith("partita._"):
        return kind is FunctionType and name.startswith("_")  # Partita traces these itself.
    if _NUMPY.match(module):
        is_loose = isinstance(value, type) and not issubclass(value, _EXACT_CLASSES)
        is_loose = (is_loose and value is not np.ndarray) or module.startswith("numpy.ma.")
        return not _IMPURE_IN_NUMPY.fullmatch(name) and not (exact and is_loose)
    if module.startswith(("scipy.sparse.linalg.", "scipy._lib._sparse")):
        return name in _OF_SPARSE
    if _SCIPY.match(module):
        if isinstance(value, type):
            return not exact and module.startswith(_SCIPY_CLASSES)
        return not _IMPURE_IN_SCIPY.fullmatch(name) and not takes_seed(value)
    if module == "builtins" and isinstance(value, type) and issubclass(value, BaseException):
        return True
    return name in _PARTS.get(module, ())


def _is_of_distribution(method: MethodType) -> bool:
    """Whether it is one such as `scipy.stats.norm.pdf`, of a distribution that holds no data."""
    owner = method.__self__
    if not home(owner).startswith("scipy.stats.") or method.__name__ not in _OF_DISTRIBUTIONS:
        return False
    return vars(sys.modules["scipy.stats"]).get(vars(owner).get("name", "")) is owner


def takes_seed(function: Any) -> bool:
    try:
        return not _SEEDS.isdisjoint(inspect.signature(function).parameters)
    except (TypeError, ValueError):
        return False
