"""The public surface is what `surface.txt` lists, and all of it is documented.

A name that is added there is kept for good.
"""

import importlib
import inspect
import pkgutil
import subprocess
import sys
from pathlib import Path

import pytest

import aiokafkalite

MODULES = ["aiokafkalite"] + [
    module.name
    for module in pkgutil.walk_packages(aiokafkalite.__path__, "aiokafkalite.")
    if "._" not in module.name
]


def is_ours(value):
    return value.__module__.partition(".")[0] == "aiokafkalite"


def exports(module_name):
    module = importlib.import_module(module_name)
    return {name: getattr(module, name) for name in module.__all__}


def members(cls):
    """Return the public attributes and fields of `cls`, less those of its public bases."""
    public = [value for module in MODULES for value in exports(module).values()]
    inherited = [base for base in cls.__mro__[1:] if base in public]
    return declared(cls).difference(*map(declared, inherited))


def declared(cls):
    return {
        name
        for base in filter(is_ours, cls.__mro__)
        for name in (*vars(base), *inspect.get_annotations(base))
        if not name.startswith("_")
    }


def surface():
    for module in MODULES:
        for name, value in exports(module).items():
            yield f"{module}.{name}"
            # A class that two modules export is spelled out once.
            if inspect.isclass(value) and not (
                module.endswith(".types") and name in dir(aiokafkalite)
            ):
                yield from (f"{module}.{name}.{member}" for member in members(value))


def test_the_public_names_are_those_listed():
    listed = Path(__file__).with_name("surface.txt").read_text(encoding="utf-8").split()
    assert sorted(surface()) == listed


@pytest.mark.parametrize("module_name", MODULES)
def test_a_public_module_defines_nothing_that_it_does_not_export(module_name):
    module = importlib.import_module(module_name)
    defined = {
        name
        for name, value in vars(module).items()
        if (inspect.isclass(value) or inspect.isfunction(value))
        and value.__module__ == module_name
        and not name.startswith("_")
    }
    assert defined <= set(module.__all__)


def has_docstring(value):
    if not inspect.isclass(value):
        return bool(value.__doc__)
    # Named tuples and dataclasses make one up from their signature.
    own = vars(value).get("__doc__")
    return bool(own) and not own.startswith(f"{value.__name__}(")


def is_method(value):
    return inspect.isroutine(value) or isinstance(value, property)


@pytest.mark.parametrize("module_name", MODULES)
def test_every_class_function_and_method_has_a_docstring(module_name):
    missing = [] if importlib.import_module(module_name).__doc__ else [module_name]
    for name, value in exports(module_name).items():
        if (inspect.isclass(value) or inspect.isfunction(value)) and not has_docstring(value):
            missing.append(name)
        for member in declared(value) if inspect.isclass(value) else ():
            # An override may leave its contract to the method that it overrides.
            versions = [getattr(base, member, None) for base in filter(is_ours, value.__mro__)]
            if is_method(versions[0]) and not any(map(has_docstring, filter(is_method, versions))):
                missing.append(f"{name}.{member}")
    assert missing == []


def test_importing_the_clients_leaves_out_what_only_a_started_one_needs():
    program = "import sys; from aiokafkalite import Consumer, Producer; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "aiokafkalite._consumer.consumer" in loaded
    later = "._net", "._cluster", ".group", ".fetch.", "._producer.send", ".process.processor"
    assert [name for name in loaded if any(part in name for part in later)] == []
