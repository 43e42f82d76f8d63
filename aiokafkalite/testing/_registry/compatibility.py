"""Whether a schema may follow others. For Avro, the rules are the specification's on resolution."""

from collections.abc import Iterable, Mapping

from aiokafkalite.testing._registry.avro import Field, Type
from aiokafkalite.testing._registry.schemas import Schema

LEVELS = (
    "NONE",
    "BACKWARD",
    "BACKWARD_TRANSITIVE",
    "FORWARD",
    "FORWARD_TRANSITIVE",
    "FULL",
    "FULL_TRANSITIVE",
)

# The writer's types that a reader's type can read besides its own.
_PROMOTIONS = {
    "long": ("int",),
    "float": ("int", "long"),
    "double": ("int", "long", "float"),
    "bytes": ("string",),
    "string": ("bytes",),
}


def problems(level: str, new: Schema, earlier: Mapping[int, Schema]) -> list[str]:
    """Say why `new` may not follow the `earlier` versions, which are in ascending order."""
    direction, _, transitive = level.partition("_")
    if direction == "NONE":
        return []
    found = []
    for number in list(earlier) if transitive else list(earlier)[-1:]:
        old = earlier[number]
        if old.type != new.type:
            found.append(f"The new schema is {new.type}, but version {number} is {old.type}")
        elif old.root and new.root:
            if direction != "FORWARD" and (why := _Resolution().problem(new.root, old.root)):
                found.append(f"The new schema cannot read data of version {number}: {why}")
            if direction != "BACKWARD" and (why := _Resolution().problem(old.root, new.root)):
                found.append(f"Version {number} cannot read data of the new schema: {why}")
    return found


class _Resolution:
    def __init__(self) -> None:
        self._verdicts: dict[tuple[Type, Type], str | None] = {}

    def problem(self, reader: Type, writer: Type) -> str | None:
        """Return the first reason why `reader` cannot read all that `writer` can write."""
        pair = reader, writer
        if pair not in self._verdicts:
            self._verdicts[pair] = None  # A recursive type is sound where it meets itself again.
            self._verdicts[pair] = self._compare(reader, writer)
        return self._verdicts[pair]

    def _compare(self, reader: Type, writer: Type) -> str | None:
        if writer.kind == "union":
            return _first(self.problem(reader, branch) for branch in writer.children)
        if reader.kind == "union":
            reasons = {branch: self.problem(branch, writer) for branch in reader.children}
            if not all(reasons.values()):
                return None
            namesake = (why for branch, why in reasons.items() if str(branch) == str(writer))
            return _first(namesake) or f"the reader's union has no branch for {writer}"
        if writer.kind in _PROMOTIONS.get(reader.kind, ()):
            return None
        if reader.kind != writer.kind or not _names_match(reader, writer):
            return f"{writer} cannot be read as {reader}"
        if reader.children:
            return self.problem(reader.children[0], writer.children[0])
        if reader.size != writer.size:
            return f"{writer} has {writer.size} bytes, and the reader expects {reader.size}"
        if not reader.has_default and (missing := set(writer.symbols) - set(reader.symbols)):
            return f"the reader's {reader} has no default, and lacks {', '.join(sorted(missing))}"
        written = {field.name: field for field in writer.fields}
        return _first(self._field_problem(field, written) for field in reader.fields)

    def _field_problem(self, field: Field, written: Mapping[str, Field]) -> str | None:
        sources = [written[name] for name in (field.name, *field.aliases) if name in written]
        if not sources:
            reason = f"the field {field.name} has no default, and the writer lacks it"
            return None if field.has_default else reason
        if len(sources) > 1:
            return f"the field {field.name} and its aliases match several of the writer's fields"
        why = self.problem(field.type, sources[0].type)
        return why and f"in the field {field.name}, {why}"


def _names_match(reader: Type, writer: Type) -> bool:
    """Namespaces count only in aliases."""
    is_same = reader.name.rpartition(".")[2] == writer.name.rpartition(".")[2]
    return is_same or writer.name in reader.aliases


def _first(reasons: Iterable[str | None]) -> str | None:
    return next(filter(None, reasons), None)
