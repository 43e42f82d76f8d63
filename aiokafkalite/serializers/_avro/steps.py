"""Combines the functions that convert the parts of a value, in either direction."""

import reprlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

from .faults import Fault

Step: TypeAlias = Callable[[Any], Any]
"""Converts a value, or raises a `Fault`."""


def unchanged(value: Any) -> Any:
    """The step that does nothing. Whoever can leave it out does, so plain data costs no call."""
    return value


def chain(first: Step, second: Step) -> Step:
    if first is unchanged or second is unchanged:
        return second if first is unchanged else first
    return lambda value: second(first(value))


def guarded(function: Callable[[Any], Any] | None, target: object) -> Step:
    """Make a step of a function that refuses with errors of its own, as a user's class does."""
    if function is None:
        return unchanged

    def step(value: Any) -> Any:
        try:
            return function(value)
        except (Fault, RecursionError):
            raise
        except Exception as error:
            raise Fault(f"is {reprlib.repr(value)}, which is no valid {target}: {error}") from error

    return step


def each_item(step: Step, items: Iterable[Any]) -> list[Any]:
    results: list[Any] = []
    try:
        for item in items:
            results.append(step(item))
    except Fault as fault:
        fault.in_item(len(results))
        raise
    return results


def each_value(step: Step, mapping: Mapping[str, Any]) -> dict[str, Any]:
    results = {}
    for key, value in mapping.items():
        try:
            results[key] = step(value)
        except Fault as fault:
            fault.in_item(key)
            raise
    return results
