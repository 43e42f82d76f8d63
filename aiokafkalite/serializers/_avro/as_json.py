"""Avro values as JSON that a person can read, and from which the same value is written again."""

import base64
import contextlib
import json
import math
import struct
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

import msgspec

from .defaults import Branch
from .faults import Fault
from .logical_json import logical_form
from .plain import Plain, is_tagged
from .schema import Type
from .steps import Step, chain, each_item, each_value, unchanged
from .writing import Writer, scalar_check

_FLOAT = struct.Struct("<f")
_NOT_FINITE = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}


class _Fraction(float):
    """A JSON number that keeps its digits, which a decimal needs."""

    def __init__(self, text: str) -> None:
        self._text = text

    def __str__(self) -> str:
        return self._text


_decode = msgspec.json.Decoder(float_hook=_Fraction).decode


class AvroAsJson:
    """Converts the payloads that follow a schema's id."""

    def __init__(self, root: Type) -> None:
        self._name = root.name
        decode: Step = bytes if root.kind == "bytes" else Plain(root).decode
        self._show = chain(decode, _Showing().of(root))
        self._take = _Taking().of(root)
        self._write = Writer(root, is_framed=True).write

    def to_json(self, payload: bytes) -> bytes:
        return msgspec.json.encode(self._convert(self._show, payload))

    def from_json(self, text: bytes) -> bytes:
        return self._write(self._convert(self._take, _decode(text)))

    def _convert(self, step: Step, value: object) -> Any:
        try:
            return step(value)
        except Fault as fault:
            raise ValueError(fault.describe(self._name)) from None


def _labels(union: Type) -> list[str]:
    """Name the branches as Avro's JSON does. fastavro allows two of a kind, and Java does not."""
    names = [branch.name or branch.kind for branch in union.parts]
    return [name if names.index(name) == at else f"{name}.{at}" for at, name in enumerate(names)]


class _Showing:
    """Makes the steps from plain values to JSON's."""

    def __init__(self) -> None:
        self._records: dict[Type, Step] = {}

    def of(self, type: Type) -> Step:
        if type.kind == "record":
            return self._records.get(type) or self._record(type)
        if type.kind == "union":
            return self._union(type)
        if type.parts:
            return partial(
                each_item if type.kind == "array" else each_value, self.of(type.parts[0])
            )
        show = partial(_show_symbol, type) if type.kind == "enum" else _SHOWN.get(type.kind)
        if form := logical_form(type):
            return partial(_show_logical, form.show)
        return show or unchanged

    def _record(self, record: Type) -> Step:
        steps: list[tuple[str, Step]] = []

        def show(plain: dict[str, Any]) -> dict[str, Any]:
            for name, step in steps:
                try:
                    plain[name] = step(plain[name])
                except Fault as fault:
                    raise fault.in_field(name) from None
            return plain

        self._records[record] = show
        every = [(field.name, self.of(field.type)) for field in record.fields]
        steps.extend(each for each in every if each[1] is not unchanged)
        return show

    def _union(self, union: Type) -> Step:
        steps, labels = list(map(self.of, union.parts)), _labels(union)

        def show_tagged(plain: dict[str, Any]) -> dict[str, Any]:
            tag, value = plain.popitem()
            return {labels[int(tag)]: steps[int(tag)](value)}

        only = next((step for step in steps if step is not unchanged), unchanged)
        show = show_tagged if is_tagged(union) else only
        return lambda plain: None if plain is None else show(plain)


def _show_logical(show: Step, plain: Any) -> Any:
    try:
        return show(plain)
    except (ArithmeticError, EOFError, ValueError):  # Such as a date after the year 9999.
        # As text, a decimal's bytes could be taken for its digits.
        return {"base64": plain} if isinstance(plain, bytes) else plain


def _show_symbol(enum: Type, position: int) -> str:
    if not 0 <= position < len(enum.symbols):
        raise Fault(f"is damaged, or has another schema: {enum} has no symbol {position}")
    return enum.symbols[position]


def _show_bytes(plain: bytes) -> object:
    try:
        return plain.decode()
    except UnicodeDecodeError:
        return {"base64": plain}


def _show_double(plain: float) -> float | str:
    return plain if math.isfinite(plain) else _NOT_FINITE[str(plain)]


def _show_float(plain: float) -> float | str:
    """Leave out the digits that only a double has, as in 0.10000000149."""
    for digits in range(6, 10) if math.isfinite(plain) else ():
        with contextlib.suppress(OverflowError):
            if _FLOAT.pack(short := float(f"{plain:.{digits}g}")) == _FLOAT.pack(plain):
                return short
    return _show_double(plain)


_SHOWN: dict[str, Step] = {
    "bytes": _show_bytes,
    "fixed": _show_bytes,
    "double": _show_double,
    "float": _show_float,
}


class _Taking:
    """Makes the steps from JSON's values to those that a `Writer` takes."""

    def __init__(self) -> None:
        self._records: dict[Type, Step] = {}

    def of(self, type: Type) -> Step:
        if type.kind == "record":
            return self._records.get(type) or self._record(type)
        if type.kind == "union":
            return _Union(type, list(map(self.of, type.parts))).take
        if type.parts:
            return partial(_take_container, type, self.of(type.parts[0]))
        return _scalar_step(type)

    def _record(self, record: Type) -> Step:
        steps: dict[str, Step] = {}

        def take(given: Any) -> dict[str, Any]:
            if type(given) is not dict:
                _refuse(given, record)
            values = {}
            for name, value in given.items():
                try:
                    if name not in steps:
                        raise Fault(f"is not in the schema, whose fields are {', '.join(steps)}")
                    values[name] = steps[name](value)
                except Fault as fault:
                    raise fault.in_field(name[:100]) from None
            return values

        self._records[record] = take
        steps.update({field.name: self.of(field.type) for field in record.fields})
        return take


def _refuse(given: object, expected: object) -> NoReturn:
    kinds: dict[type, str] = {dict: "an object", list: "an array"}
    shown = kinds.get(type(given)) or json.dumps(given, ensure_ascii=False)
    raise Fault(f"is {shown:.100}, but expected {expected}")


def _take_container(container: Type, step: Step, given: Any) -> Any:
    if container.kind == "array" and type(given) is list:
        return each_item(step, given)
    if container.kind == "map" and type(given) is dict:
        return each_value(step, given)
    _refuse(given, container.kind)


def _scalar_step(scalar: Type) -> Step:
    check, form = scalar_check(scalar), logical_form(scalar)
    convert: Callable[[Any], Any] = _TAKEN.get(scalar.kind, unchanged)
    expected = f"one of {', '.join(scalar.symbols)}" if scalar.symbols else str(scalar)

    def take(given: Any) -> Any:
        try:
            value = convert(form.take(given) if form else given)
            check(value)
        except (Fault, ArithmeticError):
            _refuse(given, expected)
        except ValueError as error:
            _refuse(given, f"{expected}: {error}")
        return value

    return take


def _take_bytes(given: Any) -> Any:
    match given:
        case str():
            return given.encode()
        case {"base64": str(text)} if len(given) == 1:
            return base64.b64decode(text, validate=True)
    return given


def _take_double(given: Any) -> Any:
    if type(given) is _Fraction and not math.isfinite(given):
        raise OverflowError
    return float(given) if given in _NOT_FINITE.values() else given


def _take_float(given: Any) -> Any:
    if isinstance(value := _take_double(given), int | float):
        _FLOAT.pack(float(value))  # fastavro would write one that is too large as infinity.
    return value


_TAKEN: dict[str, Step] = {
    "bytes": _take_bytes,
    "fixed": _take_bytes,
    "double": _take_double,
    "float": _take_float,
}


class _Union:
    """Takes `{"branch": value}`, or a bare value. The spelling that is shown is tried first."""

    def __init__(self, union: Type, steps: list[Step]) -> None:
        self._union = union
        self._steps = steps
        self._labels = {label: position for position, label in enumerate(_labels(union))}
        self._is_tagged = is_tagged(union)
        self._objects = [
            at for at, each in enumerate(union.parts) if each.kind in ("record", "map")
        ]
        self._arrays = [at for at, each in enumerate(union.parts) if each.kind == "array"]
        self._others = [at for at, each in enumerate(union.parts) if each.kind != "null"]

    def take(self, given: Any) -> Branch:
        if given is None and "null" in self._labels:
            return Branch(self._labels["null"], None)
        label = next(iter(given)) if type(given) is dict and len(given) == 1 else None
        if label not in self._labels:
            return self._bare(given)
        if not self._is_tagged:
            with contextlib.suppress(Fault):
                return self._bare(given)
        return self._branch(self._labels[label], given[label])

    def _bare(self, given: Any) -> Branch:
        positions = self._others
        if type(given) in (dict, list):
            positions = (self._objects if type(given) is dict else self._arrays) or positions
        if len(positions) == 1:
            return self._branch(positions[0], given)
        if positions is not self._others:
            names = ", ".join(self._labels)
            raise Fault(f'must name its type, as in {{"NAME": value}}, with one of {names}')
        for position in positions:
            with contextlib.suppress(Fault):
                return self._branch(position, given)
        _refuse(given, self._union)

    def _branch(self, position: int, given: Any) -> Branch:
        return Branch(position, self._steps[position](given))
