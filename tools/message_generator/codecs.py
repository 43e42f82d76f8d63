"""Writes the read and write function of one struct."""

from collections.abc import Iterable, Iterator
from itertools import groupby

from message_generator.classes import FIXED_FORMATS, default_value, indent
from message_generator.specs import Field, Struct, snake_case

_READS = {"string": "string", "bytes": "blob"}
_WRITES = {"string": "string", "bytes": "blob", "records": "blob"}


class Codecs:
    """Emits functions, and collects the `struct.Struct` constants that they use."""

    def __init__(self, has_tags: bool) -> None:
        self._has_tags = has_tags
        self.layouts: dict[str, str] = {}

    def read_function(self, struct: Struct) -> list[str]:
        body = [f"message = {struct.name}()"]
        for versions, runs in _sections(struct):
            lines = [line for run in runs for line in self._read(run, "reader")]
            body += _only_in(versions, struct.versions, lines)
        if tagged := _tagged(struct):
            body.append("for tag, field in reader.tags():")
            for field in tagged:
                test = _all(f"tag == {field.tag}", _condition(field.versions, struct.versions))
                body += indent([f"if {test}:", *indent(self._read([field], "field"))])
        elif self._has_tags:
            body.append("reader.tags()")
        name = f"read_{snake_case(struct.name)}"
        signature = f"def {name}(reader: Reader, version: int) -> {struct.name}:"
        return [signature, *indent([*body, "return message"])]

    def write_function(self, struct: Struct) -> list[str]:
        body = []
        for versions, runs in _sections(struct):
            lines = [line for run in runs for line in self._write(run, "writer")]
            body += _only_in(versions, struct.versions, lines)
        if tagged := _tagged(struct):
            body.append("tags = {}")
            for field in tagged:
                test = _all(_condition(field.versions, struct.versions), _is_not_default(field))
                opening = f"field = tags[{field.tag}] = Writer(flexible=True)"
                body += [f"if {test}:", *indent([opening, *self._write([field], "field")])]
            body.append("writer.tags(tags)")
        elif self._has_tags:
            body.append("writer.tags()")
        name = f"write_{snake_case(struct.name)}"
        signature = f"def {name}(writer: Writer, message: {struct.name}, version: int) -> None:"
        return [signature, *indent(body)]

    def _read(self, run: list[Field], reader: str) -> list[str]:
        field = run[0]
        target = f"message.{field.name}"
        if _is_fixed(field):
            targets = ", ".join(f"message.{each.name}" for each in run)
            targets = targets if len(run) > 1 else f"({targets},)"
            return [f"{targets} = {reader}.unpack({self._layout(run)})"]
        if _is_number_array(field):
            return [f"{target} = {reader}.{field.type}_array()"]
        if field.is_array:
            if field.type in FIXED_FORMATS:
                item = f"{reader}.unpack({self._layout(run)})[0]"
            else:
                item = _read_value(field.type, reader, nullable=False)
            if not field.nullable_versions:
                return [f"{target} = [{item} for _ in range({reader}.count())]"]
            return [
                f"count = {reader}.nullable_count()",
                f"{target} = None if count < 0 else [{item} for _ in range(count)]",
            ]
        return [f"{target} = {_read_value(field.type, reader, bool(field.nullable_versions))}"]

    def _write(self, run: list[Field], writer: str) -> list[str]:
        field = run[0]
        value = f"message.{field.name}"
        if _is_fixed(field):
            values = ", ".join(f"message.{each.name}" for each in run)
            return [f"{writer}.pack({self._layout(run)}, {values})"]
        if _is_number_array(field):
            return [f"{writer}.{field.type}_array({value})"]
        lines = []
        if field.nullable_versions and field.nullable_versions != field.versions:
            test = _condition(_complement(field.nullable_versions, field.versions), field.versions)
            lines = [f"if {test}:", f'    required({value}, "{field.name}", version)']
        if field.is_array:
            item = f"{field.name}_item"
            loop = f"for {item} in {writer}.array({value}):"
            if field.type in FIXED_FORMATS:
                return [*lines, loop, *indent([f"{writer}.pack({self._layout(run)}, {item})"])]
            return [*lines, loop, *indent([_write_value(field.type, writer, item)])]
        if field.type == "records" and not field.nullable_versions:
            value += ' or b""'
        write = _write_value(field.type, writer, value)
        if field.nullable_versions and field.type not in _WRITES:
            test = f"{value} is not None"
            return [*lines, f"{writer}.present({test})", f"if {test}:", *indent([write])]
        return [*lines, write]

    def _layout(self, run: list[Field]) -> str:
        name = "_" + "_".join(field.type.upper() for field in run)
        self.layouts[name] = ">" + "".join(FIXED_FORMATS[field.type] for field in run)
        return name


def _sections(struct: Struct) -> Iterator[tuple[range, list[list[Field]]]]:
    """Group neighbours of equal versions, and within those, runs of fixed-size fields."""
    untagged = (field for field in struct.fields if field.tag is None)
    for versions, fields in groupby(untagged, lambda field: field.versions):
        runs: list[list[Field]] = []
        for is_fixed, group in groupby(fields, _is_fixed):
            run = list(group)
            runs += [run] if is_fixed else [[field] for field in run]
        yield versions, runs


def _tagged(struct: Struct) -> list[Field]:
    tagged = (field for field in struct.fields if field.tag is not None)
    return sorted(tagged, key=lambda field: field.tag or 0)


def _is_fixed(field: Field) -> bool:
    return field.type in FIXED_FORMATS and not field.is_array


def _is_number_array(field: Field) -> bool:
    return field.is_array and field.type in ("int8", "int32") and not field.nullable_versions


def _read_value(kind: str, reader: str, nullable: bool) -> str:
    if kind == "records":
        return f"{reader}.records()"
    if kind in _READS:
        return f"{reader}.{'nullable_' if nullable else ''}{_READS[kind]}()"
    read = f"read_{snake_case(kind)}({reader}, version)"
    return f"{read} if {reader}.present() else None" if nullable else read


def _write_value(kind: str, writer: str, value: str) -> str:
    if kind in _WRITES:
        return f"{writer}.{_WRITES[kind]}({value})"
    return f"write_{snake_case(kind)}({writer}, {value}, version)"


def _is_not_default(field: Field) -> str:
    value, default = f"message.{field.name}", default_value(field)
    tests = {"None": f"{value} is not None", "False": value, "True": f"not {value}"}
    return tests.get(default, f"{value} != {default}")


def _complement(part: range, whole: range) -> range:
    if part.stop != whole.stop:
        raise ValueError("A field that stops being nullable is not supported")
    return range(whole.start, part.start)


def _condition(versions: range, within: range) -> str:
    """Return a test for `versions`, or nothing if it holds for all of `within`."""
    first, last = versions[0], versions[-1]
    if first == within[0]:
        return "" if last == within[-1] else f"version <= {last}"
    return f"version >= {first}" if last == within[-1] else f"{first} <= version <= {last}"


def _all(*tests: str) -> str:
    return " and ".join(test for test in tests if test)


def _only_in(versions: range, within: range, lines: Iterable[str]) -> list[str]:
    test = _condition(versions, within)
    return [f"if {test}:", *indent(lines)] if test else list(lines)
