"""The stub of the native module is true, and the public names are the intended ones."""

import inspect
import pickle
import subprocess
import sys

import partita
import pytest


def test_the_stub_matches_the_native_module(tmp_path):
    # PyO3 makes `__all__` itself, from every name.
    (tmp_path / "allowed").write_text("partita._native.__all__\n")
    (tmp_path / "mypy.ini").write_text("[mypy]\nignore_missing_imports = True\n")
    options = ["--concise", "--allowlist", "allowed", "--mypy-config-file", "mypy.ini"]
    command = [sys.executable, "-m", "mypy.stubtest", "partita._native", *options]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("module", [partita, partita.errors, partita.order, partita.compat])
def test_every_public_name_is_listed(module):
    def is_own(value):
        return getattr(value, "__module__", "") == module.__name__

    found = vars(module).items()
    defined = {name for name, value in found if module is partita or is_own(value)}
    assert {name for name in defined if not name.startswith("_")} <= set(module.__all__)
    assert all(hasattr(module, name) for name in module.__all__)


def test_every_error_is_in_one_module():
    for name in partita.__all__:
        value = getattr(partita, name)
        if inspect.isclass(value) and issubclass(value, Exception):
            assert getattr(partita.errors, name) is value


@pytest.mark.parametrize("module", [partita, partita.errors, partita.order, partita.compat])
def test_no_public_name_shows_a_private_module(module):
    for name in module.__all__:
        value = getattr(module, name)
        if inspect.isclass(value) or inspect.isfunction(value):
            assert "._" not in value.__module__, name
            assert pickle.loads(pickle.dumps(value)) is value


MADE = "Cluster Jitted Op Plan Report Request Resident Schedule Spec Spmd World"


@pytest.mark.parametrize("name", MADE.split())
@pytest.mark.parametrize("args", [(), (len,), ((3, 3), "float64")])
def test_a_class_that_a_function_makes_names_that_function(name, args):
    with pytest.raises(TypeError, match=f"^{name} cannot be made directly: use "):
        getattr(partita, name)(*args)


def undocumented(label, value):
    value = getattr(value, "__func__", value)
    if inspect.isfunction(value) or isinstance(value, type | property):
        if not value.__doc__:
            yield label
        for name, member in vars(value).items() if inspect.isclass(value) else ():
            if name[0] != "_" and not any(hasattr(base, name) for base in value.__mro__[1:]):
                yield from undocumented(f"{label}.{name}", member)


@pytest.mark.parametrize("module", [partita, partita.errors, partita.order])
def test_every_public_name_has_a_docstring(module):
    missing = (label for n in module.__all__ for label in undocumented(n, getattr(module, n)))
    assert list(missing) == []
