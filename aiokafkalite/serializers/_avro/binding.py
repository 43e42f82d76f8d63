"""Ties the parts of a schema to the parts of a user's type, and refuses those that cannot agree."""

import enum
import inspect
import sys
import types
from collections.abc import Callable, Mapping, Set
from dataclasses import replace
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import partial
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network
from pathlib import PurePath
from typing import Annotated, Any, NoReturn, get_args
from uuid import UUID

import msgspec

from .hints import Hint, attributes, constructor, hints, is_model, pydantic_class, record_name
from .schema import PLAIN_CLASSES, Binding, Type

_AS_TEXT = (datetime, date, time, timedelta, Decimal, UUID)
_AS_STR = (IPv4Address, IPv4Network, IPv6Address, IPv6Network, PurePath)
_CONSTRAINTS = ("gt", "ge", "lt", "le", "multiple_of", "pattern", "min_length", "max_length", "tz")


def bind(root: Type, annotation: Any, *, is_for_reading: bool) -> Type:
    """Return a copy of `root` whose values are those of `annotation`, or raise TypeError."""
    return _Binder(is_for_reading).bind(root, annotation, root.name or "the value", False)


def enum_symbols(cls: Any) -> dict[Any, str]:
    """Return each member's symbol: its value if all of them are names, and otherwise its name."""
    are_names = all(
        isinstance(each.value, str) and each.value.isascii() and each.value.isidentifier()
        for each in cls
    )
    return {each: each.value if are_names else each.name for each in cls}


def standard_class(hint: Hint) -> type:
    """Return the standard class that a scalar's or an enum's values are, or are made from."""
    if hint.shape == "enum":
        classes = {type(member.value) for member in hint.cls}  # type: ignore[attr-defined]
        return classes.pop() if len(classes) == 1 else hint.cls
    if issubclass(hint.cls, bytearray):
        return bytes
    if issubclass(hint.cls, _AS_STR):
        return str
    bases = (bool, int, float, str, bytes, *_AS_TEXT)
    base = next((each for each in bases if issubclass(hint.cls, each)), None)
    return base or pydantic_class(hint) or hint.cls


def _fit(type: Type, hint: Hint) -> int:
    """Rank how well a hint suits a type that is not a union. At 0 it does not."""
    if hint.cls is object:
        return 1
    if type.kind in ("record", "enum") and hint.shape == type.kind:
        name = record_name(hint)
        if name == type.name or name in type.aliases:
            return 7
        names = [each.rpartition(".")[2] for each in (type.name, *type.aliases)]
        return 6 if name.rpartition(".")[2] in names else 3
    if type.logical and type.logical.cls is None:
        return 1
    if hint.shape in ("record", "array", "map"):
        return 5 if hint.shape == type.kind else 2 * (hint.shape == "map" and type.kind == "record")
    cls, plain = standard_class(hint), PLAIN_CLASSES.get(type.kind)
    if type.logical and cls is type.logical.cls:
        return 5
    if cls is plain:
        return 4 if hint.shape == "scalar" and type.kind != "enum" else 2
    return int((cls is float and plain is int) or (cls in _AS_TEXT and type.kind == "string"))


def _refuse(expected: str, _: object) -> NoReturn:
    raise TypeError(f"the type allows only {expected}")


class _Binder:
    def __init__(self, is_for_reading: bool) -> None:
        self._is_for_reading = is_for_reading
        self._records: dict[tuple[Type, Any], Type] = {}

    def bind(self, type: Type, annotation: Any, place: str, is_validated: bool) -> Type:
        """`is_validated` says that a Pydantic model will check and convert what is read here."""
        options = hints(annotation)
        branches = list(type.parts) if type.kind == "union" else [type]
        chosen = [self._choose(branch, branches, options) for branch in branches]
        expected = " | ".join(map(str, options))
        if not any(
            hint and (hint.cls is not types.NoneType or len(options) == 1) for hint in chosen
        ):
            raise TypeError(f"{place} is {type} in the schema, but {expected} in the type")
        bound = [
            self._bind_one(branch, hint, options, place, is_validated)
            if hint
            else replace(branch, binding=Binding(None, partial(_refuse, expected), None))
            for branch, hint in zip(branches, chosen, strict=True)
        ]
        return replace(type, parts=bound) if type.kind == "union" else bound[0]

    def _choose(self, branch: Type, branches: list[Type], options: list[Hint]) -> Hint | None:
        best = max(options, key=partial(_fit, branch))
        if branch.kind == best.shape and _fit(branch, best) == 3:
            # Their names differ, so they belong together only if neither has another choice.
            rivals = [each for each in branches if each.kind == branch.kind]
            if len(rivals) > 1 or sum(each.shape == best.shape for each in options) > 1:
                others = [each for each in options if each.shape != best.shape]
                return self._choose(branch, branches, others) if others else None
        return best if _fit(branch, best) else None

    def _bind_one(
        self, type: Type, hint: Hint, options: list[Hint], place: str, is_validated: bool
    ) -> Type:
        if hint.cls is object:
            return type
        if type.kind == "record":
            return self._record(type, hint) if hint.shape == "record" else type
        if type.logical and type.logical.cls is None:
            return type
        if type.kind == "enum" and hint.shape == "enum":
            return replace(type, binding=_enum_binding(type, hint.cls))
        if type.parts:
            content = self.bind(type.parts[0], hint.content, place, is_validated)
            return replace(type, parts=[content], binding=_container_binding(hint, is_validated))
        return _bind_scalar(type, hint, options, is_validated)

    def _record(self, record: Type, hint: Hint) -> Type:
        if (record, hint.annotation) in self._records:
            return self._records[record, hint.annotation]
        cls, found = hint.cls, attributes(hint)
        known = {each.name: each for each in found} | {each.encoded_name: each for each in found}
        names = {each.name: known[each.name].name for each in record.fields if each.name in known}
        lacking = [
            each.name for each in found if each.is_required and each.name not in names.values()
        ]
        if lacking and self._is_for_reading:
            raise TypeError(f"{hint} needs the field {lacking[0]!r}, which {record.name} lacks")
        construct, pairs = constructor(cls), list(names.items())

        def build(values: dict[str, Any]) -> Any:
            return construct({attribute: values[field] for field, attribute in pairs})

        def reduce(value: Any) -> Any:
            if not isinstance(value, cls):
                return value
            return {field: getattr(value, attribute) for field, attribute in pairs}

        is_direct = len(pairs) == len(record.fields) and all(a == b for a, b in pairs)
        held = list(names.values()) if len(pairs) == len(record.fields) else []
        binding = Binding(cls, construct if is_direct else build, reduce, held)
        bound = self._records[record, hint.annotation] = replace(record, fields=[], binding=binding)
        for field in record.fields:
            if field.name in known:
                annotation, place = known[field.name].annotation, f"{record.name}.{field.name}"
                field = field._replace(type=self.bind(field.type, annotation, place, is_model(cls)))
            bound.fields.append(field)
        return bound


def _enum_binding(type: Type, cls: Any) -> Binding:
    symbols = {each: each.value if each.value in type.symbols else each.name for each in cls}
    members = {symbol: each for each, symbol in symbols.items()}
    # Pydantic's `use_enum_values` leaves the value in place of the member.
    by_value = {
        each.value: symbol for each, symbol in symbols.items() if isinstance(each.value, int | str)
    }

    def build(symbol: str) -> Any:
        if symbol not in members:
            raise ValueError("it has no such member")
        return members[symbol]

    def reduce(value: Any) -> Any:
        if isinstance(value, cls):
            return symbols[value]
        return by_value.get(value, value) if value.__class__ in (int, str) else value

    return Binding(cls, build, reduce)


def _constrained(hint: Hint, annotation: Any) -> Any:
    """Return `annotation` with those of the hint's metadata that msgspec checks."""
    checks = [
        each
        for each in hint.metadata
        if isinstance(each, msgspec.Meta)
        and any(getattr(each, name) is not None for name in _CONSTRAINTS)
    ]
    return Annotated[annotation, *checks] if checks else annotation


def _container_binding(hint: Hint, is_validated: bool) -> Binding:
    cls, plain = hint.cls, dict if hint.shape == "map" else list
    is_plain = cls is plain or inspect.isabstract(cls) or issubclass(cls, Mapping)
    is_set = issubclass(cls, Set)
    made = (frozenset if is_set else plain) if is_plain else cls
    # A tuple without an ellipsis has a length, which msgspec checks.
    arguments = tuple(each if each is ... else Any for each in get_args(hint.annotation))
    target = _constrained(hint, tuple[arguments] if cls is tuple and arguments else made)  # type: ignore[valid-type]
    build: Callable[[Any], Any] | None = made if made is not plain else None
    if target is not made:
        build = partial(msgspec.convert, type=target)

    def reduce(value: Any) -> Any:
        return list(value) if isinstance(value, Set) else value

    own = dict if plain is dict else cls
    return Binding(own, None if is_validated else build, reduce if is_set else None)


def _bind_scalar(type: Type, hint: Hint, options: list[Hint], is_validated: bool) -> Type:
    standard, plain = standard_class(hint), PLAIN_CLASSES[type.kind]
    if type.logical and standard is not type.logical.cls:
        type = replace(type, logical=None)
    given = type.logical.cls if type.logical else plain
    assert given is not None
    target = _constrained(hint, hint.annotation)
    if target is given and not type.logical:
        return type
    build: Callable[[Any], Any] | None = partial(msgspec.convert, type=target, dec_hook=_construct)
    if target is given:
        allowed = (given, plain) if any(each.cls is plain for each in options) else given
        build = partial(_check_loaded, allowed)
    elif pydantic_class(hint) and not is_validated:
        build = sys.modules["pydantic"].TypeAdapter(hint.annotation).validate_python
    elif is_validated:
        build = None

    def reduce(value: Any) -> Any:
        if isinstance(value, enum.Enum):
            return value.value
        if isinstance(value, given) or not isinstance(value, hint.cls):
            return value
        return msgspec.to_builtins(value, builtin_types=[bytes, bytearray], enc_hook=_as_builtin)

    return replace(type, binding=Binding(hint.cls, build, None if hint.cls is given else reduce))


def _check_loaded(allowed: Any, value: Any) -> Any:
    """A logical type gives the plain value if Python's class cannot hold it."""
    if not isinstance(value, allowed):
        raise ValueError("that class cannot hold it")
    return value


def _construct(cls: type, value: Any) -> Any:
    return cls(value)


def _as_builtin(value: Any) -> Any:
    if isinstance(value, _AS_STR):
        return str(value)
    return sys.modules["pydantic"].TypeAdapter(type(value)).dump_python(value, mode="json")
