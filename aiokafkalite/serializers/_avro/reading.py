"""Resolves a writer's plain data into a reader's type, by the rules of Java's Avro.

Types that do not match are refused only when a value of them is met, as in Java. Two things are
stricter here, since Java would give a wrong value without a word: a record keeps its name where
that tells one kind of event from another, and a number keeps its writer's unit and scale.
"""

import struct
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NoReturn

from ..._optional import require
from .defaults import default_value
from .faults import Fault, Unresolvable
from .named import NamedRecord
from .plain import Plain, is_tagged
from .schema import NO_DEFAULT, Field, Type
from .steps import Step, chain, each_item, each_value, guarded, unchanged
from .writing import Writer

_FLOAT = struct.Struct("f")


def _nearest_float(number: int) -> Any:
    return _FLOAT.unpack(_FLOAT.pack(number))[0]


_PROMOTIONS: dict[tuple[str, str], Step] = {
    ("int", "long"): unchanged,
    ("int", "float"): _nearest_float,
    ("int", "double"): float,
    ("long", "float"): _nearest_float,
    ("long", "double"): float,
    ("float", "double"): unchanged,
    ("string", "bytes"): str.encode,
    ("bytes", "string"): guarded(bytes.decode, "string"),
}


class Reader:
    """Reads data of one type as another. With `is_framed`, as it follows a schema's id."""

    def __init__(self, writer: Type, reader: Type, *, is_framed: bool = False) -> None:
        self._name = writer.name
        # Confluent's format leaves out the length of a value that is nothing but bytes.
        decode: Step = bytes if is_framed and writer.kind == "bytes" else Plain(writer).decode
        self._read = chain(decode, _Resolver().resolve(writer, reader, is_named=True))

    def read(self, data: bytes) -> Any:
        """Return the value in `data`, or raise an error that names the field at fault."""
        try:
            return self._read(data)
        except Unresolvable as fault:
            error = require("fastavro", "avro").read.SchemaResolutionError
            raise error(fault.describe(self._name)) from None
        except Fault as fault:
            raise ValueError(fault.describe(self._name)) from fault.__cause__


def _refuse(problem: str, *_: object) -> NoReturn:
    raise Unresolvable(problem)


def _mismatch(writer: Type, reader: Type) -> Step:
    problem = f"was written as {writer}, which cannot be read as {reader}"
    if writer.name and writer.short_name != reader.short_name and writer.kind == reader.kind:
        problem += ". If it was renamed, list its other name in the reader's aliases"
    return partial(_refuse, problem)


def _likeness(writer: Type, reader: Type) -> int:
    """Rank how well a reader's type fits by its kind and name. At 0 it does not."""
    if writer.kind != reader.kind:
        return int((writer.kind, reader.kind) in _PROMOTIONS)
    if not writer.name:
        # Java allows one branch of each kind, but fastavro several with other logical types.
        return 2 + (str(writer) == str(reader))
    if writer.name == reader.name:
        return 4
    if writer.name in reader.aliases:
        return 3
    short_names = [name.rpartition(".")[2] for name in (reader.name, *reader.aliases)]
    return 2 if writer.short_name in short_names else 0


class _Resolver:
    def __init__(self) -> None:
        self._records: dict[tuple[Type, Type], Step] = {}

    def resolve(self, writer: Type, reader: Type, *, is_named: bool = False) -> Step:
        """Return what converts the plain values. With `is_named`, records must match by name."""
        if writer.kind == "union":
            return self._from_union(writer, reader, is_named or len(writer.records) > 1)
        if reader.kind == "union":
            return self._to_union(writer, reader, is_named)
        is_any_record = writer.kind == reader.kind == "record" and not is_named
        if not (_likeness(writer, reader) or is_any_record) or writer.size != reader.size:
            return _mismatch(writer, reader)
        if writer.kind == "record":
            step = self._records.get((writer, reader)) or self._record(writer, reader)
        elif writer.kind == "enum":
            step = _symbol_step(writer, reader)
        elif writer.parts:
            step = self.resolve(writer.parts[0], reader.parts[0])
            if step is not unchanged:
                step = partial(each_item if writer.kind == "array" else each_value, step)
        else:
            step = _PROMOTIONS.get((writer.kind, reader.kind), unchanged)
        step = chain(step, _logical_step(writer, reader))
        if reader.binding is None:
            return step
        cls = reader.binding.cls
        return chain(step, guarded(reader.binding.build, cls.__name__ if cls else "value here"))

    def _from_union(self, union: Type, reader: Type, is_named: bool) -> Step:
        steps = [self.resolve(branch, reader, is_named=is_named) for branch in union.parts]
        by_kind = {each.kind == "null": step for each, step in zip(union.parts, steps, strict=True)}
        for_null, for_other = by_kind.get(True, unchanged), by_kind.get(False, unchanged)
        if is_tagged(union):
            by_tag = {str(position): step for position, step in enumerate(steps)}

            def for_other(tagged: dict[str, Any]) -> Any:
                tag, plain = tagged.popitem()
                return by_tag[tag](plain)

        if for_null is for_other is unchanged:
            return unchanged
        return lambda plain: for_null(None) if plain is None else for_other(plain)

    def _to_union(self, writer: Type, union: Type, is_named: bool) -> Step:
        records = union.records
        branch = max(union.parts, key=partial(_likeness, writer), default=None)
        if branch is None or not _likeness(writer, branch):
            if writer.kind != "record" or len(records) != 1 or is_named:
                return _mismatch(writer, union)
            branch = records[0]
        step = self.resolve(writer, branch)
        has_rival = sum(each.kind in ("record", "map") for each in union.parts) > 1
        if branch.kind == "record" and has_rival and not (branch.binding or branch.logical):
            return chain(step, partial(NamedRecord.of, branch.name))
        return step

    def _record(self, writer: Type, reader: Type) -> Step:
        # Until the step is known, a record that holds itself looks it up for each value.
        self._records[writer, reader] = lambda plain: step(plain)
        sources = _sources(writer, reader)
        steps = [
            (field.name, source.name, self.resolve(source.type, field.type))
            if (source := sources.get(field.name))
            else (field.name, None, _default_step(field))
            for field in reader.fields
        ]
        is_same_shape = len(steps) == len(writer.fields) and all(a == b for a, b, _ in steps)
        if is_same_shape:
            steps = [each for each in steps if each[2] is not unchanged]

        def convert(plain: dict[Any, Any]) -> dict[str, Any]:
            result = plain if is_same_shape else {}
            try:
                for name, source, step in steps:
                    value = plain.get(source)
                    result[name] = value if step is unchanged else step(value)
            except Fault as fault:
                fault.in_field(name)
                raise
            return result

        step: Step = unchanged if is_same_shape and not steps else convert
        self._records[writer, reader] = step
        return step


def _sources(writer: Type, reader: Type) -> dict[str, Field]:
    """Return the writer's fields by the names that the reader knows them by."""
    written = {field.name: field for field in writer.fields}
    renamed = {
        alias: field.name
        for field in reader.fields
        if field.name not in written
        for alias in field.aliases
    }
    return {renamed.get(name, name): field for name, field in written.items()}


def _default_step(field: Field) -> Step:
    if field.default is NO_DEFAULT:
        return partial(_refuse, "was not written, and the reader's schema has no default for it")
    # A record's default may hold that record, so nothing is prepared before it is needed.
    prepared = cache(partial(_default_maker, field))
    return lambda _: prepared()()


def _default_maker(field: Field) -> Callable[[], Any]:
    """Encode the default, as Java does, so that each record can decode a copy of its own."""
    data = Writer(field.type).write(default_value(field))
    plain, convert = Plain(field.type), _Resolver().resolve(field.type, field.type)
    if isinstance(plain.decode(data), list | dict):
        return lambda: convert(plain.decode(data))
    constant = convert(plain.decode(data))
    return lambda: constant


def _symbol_step(writer: Type, reader: Type) -> Step:
    known = set(reader.symbols)
    symbols = [each if each in known else reader.default_symbol for each in writer.symbols]

    def convert(position: int) -> str:
        if not 0 <= position < len(symbols):
            raise Fault(f"is damaged, or has another schema: {writer} has no symbol {position}")
        if (symbol := symbols[position]) is None:
            raise Unresolvable(
                f"is {writer.symbols[position]!r}, but the reader's {reader} has neither that "
                "symbol nor a default"
            )
        return symbol

    return convert


def _logical_step(writer: Type, reader: Type) -> Step:
    written, wanted = writer.logical, reader.logical
    if wanted is None:
        return unchanged
    if written and written.meaning == wanted.meaning:
        is_plain = not (written.is_exact or wanted.is_exact or reader.binding)
        return unchanged if is_plain else guarded(written.load, writer)
    if written and written.name.removeprefix("local-") != wanted.name.removeprefix("local-"):
        return _mismatch(writer, reader)
    return guarded(wanted.load, reader) if wanted.is_exact or reader.binding else unchanged
