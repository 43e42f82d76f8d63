"""Checks a value against its type and makes it plain, in one pass.

fastavro's writer alone would turn 1.5 into the int 1 and "no" into true, and would try each branch
of a union on a value before writing it.
"""

import array
import contextlib
import numbers
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from operator import attrgetter
from typing import Any

from .._lookups import remember
from .defaults import Branch, default_value
from .faults import Fault, unexpected
from .named import NamedRecord
from .plain import Plain, is_tagged
from .schema import NO_DEFAULT, PLAIN_CLASSES, Binding, Field, Type
from .steps import Step, chain, each_item, each_value, guarded

_MISSING = object()
_REMEMBERED_CLASSES = 100


class Writer:
    """Writes values of one type. With `is_framed`, as they follow a schema's id."""

    def __init__(self, root: Type, *, is_framed: bool = False) -> None:
        plain = Plain(root)
        self._name = root.name
        self._check = _Checks(plain).of(root)
        self._encode: Callable[[Any], bytes] = plain.encode
        if is_framed and root.kind == "bytes":
            # Confluent's format leaves out the length of a value that is nothing but bytes.
            self._check, self._encode = chain(_view_as_bytes, self._check), bytes

    def write(self, value: Any) -> bytes:
        """Return the encoding of `value`, or raise ValueError with the field at fault."""
        try:
            return self._encode(self._check(value))
        except Fault as fault:
            raise ValueError(fault.describe(self._name)) from fault.__cause__


def _view_as_bytes(value: Any) -> Any:
    return bytes(value) if isinstance(value, memoryview | array.array) else value


class _Checks:
    def __init__(self, plain: Plain) -> None:
        self._plain = plain
        self._records: dict[Type, Step] = {}
        self._fields: dict[Type, list[tuple[str, type | None, Step, Callable[[], Any]]]] = {}

    def of(self, type: Type) -> Step:
        check: Step
        if type.kind == "record":
            check = self._records.get(type) or self._record(type)
        elif type.kind == "union":
            check = _Union(type, list(map(self.of, type.parts)), self._plain).check
        elif type.kind == "array":
            check = partial(_check_array, self.of(type.parts[0]))
        elif type.kind == "map":
            check = partial(_check_map, self.of(type.parts[0]))
        else:
            check = scalar_check(type)
        if type.logical:
            check = chain(guarded(type.logical.dump, type), check)
        if type.binding is None:
            return check
        check = chain(guarded(type.binding.reduce, type), check)
        return (
            self._instance(type, type.binding, check)
            if type.binding.attributes and not type.logical
            else check
        )

    def _instance(self, record: Type, binding: Binding, check_any: Step) -> Step:
        """Check an instance of the record's own class from its attributes, with no dict between."""
        cls, fields = binding.cls, self._fields[record]
        read = attrgetter(*binding.attributes, "__class__")  # So that one attribute is a tuple too.

        def check(value: Any) -> Any:
            if type(value) is not cls:
                return check_any(value)
            try:
                values = read(value)
            except Exception:
                return check_any(value)  # It gives the error its place.
            plain, position = {}, 0
            try:
                for name, ready, check_field, _ in fields:
                    given = values[position]
                    position += 1
                    if type(given) is ready and (
                        type(given) is not int or -(2**31) <= given < 2**31
                    ):
                        plain[name] = given
                    else:
                        plain[name] = check_field(given)
            except Fault as fault:
                fault.in_field(name)
                raise
            return plain

        return check

    def _record(self, record: Type) -> Step:
        fields = self._fields[record] = []

        def check(value: Any) -> dict[str, Any]:
            if type(value) is not dict and not isinstance(value, Mapping):
                raise unexpected(value, record)
            if "-type" in value and value["-type"] != record.name:
                raise Fault(f"has the '-type' {value['-type']!r:.100}, but expected {record}")
            plain = {}
            try:
                for name, ready, check_field, default in fields:
                    given: Any = value.get(name, _MISSING)
                    if type(given) is ready and (
                        type(given) is not int or -(2**31) <= given < 2**31
                    ):
                        plain[name] = given
                    else:
                        plain[name] = default() if given is _MISSING else check_field(given)
            except Fault as fault:
                fault.in_field(name)
                raise
            return plain

        self._records[record] = check
        for field in record.fields:
            step = self.of(field.type)
            default = cache(partial(_plain_default, field, step))
            fields.append((field.name, _ready_class(field.type), step, default))
        return check


def _ready_class(scalar: Type) -> type | None:
    """Return the class whose values are plain as they are, but for an int's range."""
    is_simple = scalar.kind in ("boolean", "int", "long", "float", "double", "bytes", "string")
    is_converted = scalar.logical or (scalar.binding and scalar.binding.reduce)
    return PLAIN_CLASSES[scalar.kind] if is_simple and not is_converted else None


def _plain_default(field: Field, check: Step) -> Any:
    if field.default is not NO_DEFAULT:
        return check(default_value(field))
    try:
        return check(None)
    except Fault:
        raise Fault(f"is missing and has no default; expected {field.type}") from None


def _check_array(check_item: Step, value: Any) -> list[Any]:
    if type(value) is list or (
        isinstance(value, Sequence | array.array) and not isinstance(value, str)
    ):
        return each_item(check_item, value)
    raise unexpected(value, "array")


def _check_map(check_value: Step, value: Any) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise unexpected(value, "map")
    for key in value:
        if not isinstance(key, str):
            raise unexpected(key, "a string as the key").in_item(key)
    return each_value(check_value, value)


def scalar_check(scalar: Type) -> Step:
    limit = 2**31 if scalar.kind == "int" else 2**63
    positions = {symbol: position for position, symbol in enumerate(scalar.symbols)}
    classes = (bytes, bytearray) if scalar.kind == "bytes" else PLAIN_CLASSES[scalar.kind]

    def check_integer(value: Any) -> int:
        if type(value) is int and -limit <= value < limit:
            return value
        if _is_number(value, numbers.Integral) and -limit <= value < limit:
            return int(value)
        raise unexpected(value, scalar)

    def check_real(value: Any) -> float:
        if type(value) is float:
            return value
        if _is_number(value, numbers.Real):
            with contextlib.suppress(OverflowError):
                return float(value)
        raise unexpected(value, scalar)

    def check_symbol(value: Any) -> int:
        if isinstance(value, str) and value in positions:
            return positions[value]
        raise unexpected(value, f"a symbol of {scalar}: {', '.join(scalar.symbols)}")

    def check_fixed(value: Any) -> bytes:
        if isinstance(value, bytes | bytearray) and len(value) == scalar.size:
            return bytes(value)
        raise unexpected(value, scalar)

    def check_class(value: Any) -> Any:
        if isinstance(value, classes):
            return value
        raise unexpected(value, scalar)

    match scalar.kind:
        case "int" | "long":
            return check_integer
        case "float" | "double":
            return check_real
        case "enum":
            return check_symbol
        case "fixed":
            return check_fixed
    return check_class


def _is_number(value: object, cls: type) -> bool:
    return isinstance(value, cls) and not isinstance(value, bool)


class _Union:
    """Chooses a value's branch, and gives fastavro the pair that names it."""

    def __init__(self, union: Type, checks: Sequence[Step], plain: Plain) -> None:
        self._union = union
        self._checks = checks
        self._names = [plain.branch_name(union, position) for position in range(len(checks))]
        self._tags = [
            str(position) if branch.kind != "null" and is_tagged(union) else None
            for position, branch in enumerate(union.parts)
        ]
        self._records = [
            position for position, branch in enumerate(union.parts) if branch.kind == "record"
        ]
        self._by_name: dict[str, int] = {}
        for position, branch in reversed(list(enumerate(union.parts))):
            self._by_name[branch.name or branch.kind] = position
        # A tuple names a branch, unless the user's type has tuples here.
        self._has_tuples = any(each.binding and _affinity(each, tuple) > 0 for each in union.parts)
        self._candidates: dict[type, Sequence[int]] = {}

    def check(self, value: Any) -> tuple[str, Any]:
        positions = self._candidates.get(type(value))
        if positions is None:
            positions, value = self._choose(value)
        fault = None
        for position in positions:
            try:
                plain = self._checks[position](value)
            except Fault as refusal:
                fault = fault or self._explain(refusal, position, value)
                continue
            tag = self._tags[position]
            return self._names[position], plain if tag is None else {tag: plain}
        raise fault or unexpected(value, self._union)

    def _explain(self, refusal: Fault, position: int, value: Any) -> Fault | None:
        """Return a branch's refusal if it says more than that the value is of another kind."""
        branch = self._union.parts[position]
        if refusal.is_nested:
            return refusal.in_branch(branch.name) if len(self._records) > 1 else refusal
        return refusal if _affinity(branch, type(value)) > 0 else None

    def _choose(self, value: Any) -> tuple[Sequence[int], Any]:
        """Return the branches to try, best first, and the value without its branch's name."""
        if isinstance(value, Branch):
            return [value.position], value.value
        if isinstance(value, NamedRecord) and (named := self._named(value.record_name)):
            return named, value
        if isinstance(value, tuple) and not self._has_tuples:
            if len(value) == 2 and (named := self._named(value[0])):
                return named, value[1]
            names = ", ".join(reversed(self._by_name))
            raise unexpected(value, f"a tuple to be (name, value), with a name among {names}")
        cls, branches = type(value), self._union.parts
        ranks = [_affinity(branch, cls) for branch in branches]
        positions = [position for position, rank in enumerate(ranks) if rank >= 0]
        positions.sort(key=ranks.__getitem__, reverse=True)
        if isinstance(value, Mapping) and len(self._records) > 1:
            positions.sort(key=lambda position: -_keys_kept(branches[position], value))
        elif cls is not NamedRecord:
            remember(self._candidates, cls, positions, _REMEMBERED_CLASSES)
        return positions, value

    def _named(self, name: object) -> list[int]:
        if not isinstance(name, str):
            return []
        if name in self._by_name:
            return [self._by_name[name]]
        found = [i for i, branch in enumerate(self._union.parts) if branch.short_name == name]
        return found if name and len(found) == 1 else []


def _affinity(branch: Type, cls: type) -> int:
    """Rank a branch for values of a class: 0 if it may take them, and -1 if it must not."""
    holder = branch.binding or branch.logical
    if branch.kind == "record" and branch.binding and not branch.binding.cls:
        return -1
    own = (holder and holder.cls) or PLAIN_CLASSES[branch.kind]
    if not issubclass(cls, own):
        return -1 if branch.kind == "record" and own is not dict else 0
    # The most derived class wins. A double keeps all of a float, and a map all of a dict.
    return 2 * len(own.__mro__) + (branch.kind in ("double", "map"))


def _keys_kept(branch: Type, value: Mapping[str, Any]) -> int:
    if branch.kind == "map":
        return len(value)
    return sum(field.name in value for field in branch.fields)
