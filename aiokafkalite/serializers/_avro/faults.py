"""What is wrong with a value or with data, and in which field."""

import reprlib

_SHOWN_STEPS = 12


class Fault(Exception):
    """Passes up through a value, and each container that it leaves adds its step to the path."""

    def __init__(self, problem: str) -> None:
        self._problem = problem
        self._steps: list[str] = []

    def in_field(self, name: str) -> "Fault":
        self._steps.append(f".{name}")
        return self

    def in_item(self, key: object) -> "Fault":
        self._steps.append(f"[{reprlib.repr(key)}]")
        return self

    def in_branch(self, name: str) -> "Fault":
        self._steps.append(f"({name})" if name else "")
        return self

    @property
    def is_nested(self) -> bool:
        """Whether the fault is in a part of the value, and not in what kind of value it is."""
        return bool(self._steps)

    def describe(self, root: str) -> str:
        """Return a sentence about the value of the type named `root`."""
        steps = self._steps[::-1]
        if len(steps) > _SHOWN_STEPS:
            steps[_SHOWN_STEPS // 2 : -_SHOWN_STEPS // 2] = [".."]
        return f"{root or 'value'}{''.join(steps)} {self._problem:.1000}"


class Unresolvable(Fault):
    """The data is sound, but the reader's schema has no place for it."""


def unexpected(value: object, expected: object) -> Fault:
    return Fault(f"is {reprlib.repr(value)} ({type(value).__name__}), but expected {expected}")
