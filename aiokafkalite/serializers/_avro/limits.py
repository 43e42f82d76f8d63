"""Walks Avro data without decoding it, to refuse what fastavro cannot read safely, or to say where.

fastavro recurses in C without a limit, so deep data crashes the process, and it builds an array of
any claimed length if the items take no bytes. Most schemas allow neither, and their data is walked
only after fastavro has failed, to find the field at fault.
"""

from .._wire import read_zigzag
from .faults import Fault
from .schema import Type

MAX_DEPTH = 100
MAX_EMPTY_ITEMS = 100_000

_SIZES = {"null": 0, "boolean": 1, "float": 4, "double": 8}


def is_unbounded(root: Type) -> bool:
    """Tell whether data of this type can pass a limit."""
    survey = _Survey()
    survey.is_empty(root)
    return survey.is_unbounded


def walk(root: Type, data: bytes) -> None:
    """Raise a `Fault` if `data` is past a limit, or does not begin with a whole value."""
    _Walk(data).skip(root, 0)


class _Survey:
    def __init__(self) -> None:
        self._records: dict[Type, bool | None] = {}
        """Whether each is empty; None while its fields are being visited."""
        self.is_unbounded = False

    def is_empty(self, type: Type) -> bool:
        """Tell whether a value takes no bytes, and note the risks in all of its parts."""
        if type.kind == "record":
            return self._is_record_empty(type)
        for part in type.parts:
            if self.is_empty(part) and type.kind == "array":
                self.is_unbounded = True
        return type.kind == "null" or (type.kind == "fixed" and not type.size)

    def _is_record_empty(self, record: Type) -> bool:
        if record not in self._records:
            self._records[record] = None
            empties = [self.is_empty(field.type) for field in record.fields]
            self._records[record] = all(empties)
        elif self._records[record] is None:
            self.is_unbounded = True
        return bool(self._records[record])


class _Walk:
    def __init__(self, data: bytes) -> None:
        self._data = data
        self._position = 0
        self._empty_items = 0

    def skip(self, type: Type, depth: int) -> None:
        kind = type.kind
        if kind in _SIZES:
            self._advance(_SIZES[kind])
        elif kind == "record":
            self._skip_fields(type, depth + 1)
        elif kind == "union":
            index = self._number()
            if not 0 <= index < len(type.parts):
                raise Fault(f"is a union of {len(type.parts)}, which has no branch {index}")
            self.skip(type.parts[index], depth)
        elif kind in ("array", "map"):
            self._skip_blocks(type, depth)
        elif kind == "fixed":
            self._advance(type.size)
        elif kind == "bytes":
            self._advance(self._number())
        elif kind == "string":
            self._text()
        else:
            self._number()

    def _skip_fields(self, record: Type, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise Fault(f"has records that are nested more than {MAX_DEPTH} deep")
        for field in record.fields:
            try:
                self.skip(field.type, depth)
            except Fault as fault:
                raise fault.in_field(field.name) from None

    def _skip_blocks(self, container: Type, depth: int) -> None:
        index = 0
        while count := self._number():
            # A negative count is followed by the block's size, by which a reader may jump over it.
            end = self._number() + self._position if count < 0 else None
            for _ in range(abs(count)):
                start = self._position
                key = self._text() if container.kind == "map" else index
                try:
                    self.skip(container.parts[0], depth)
                except Fault as fault:
                    raise fault.in_item(key) from None
                index += 1
                self._empty_items += self._position == start
                if self._empty_items > MAX_EMPTY_ITEMS:
                    raise Fault(f"has more than {MAX_EMPTY_ITEMS} empty array items")
            if end not in (None, self._position):
                raise Fault("is damaged: a block's size disagrees with its items")

    def _text(self) -> str:
        size = self._number()
        self._advance(size)
        try:
            return str(self._data[self._position - size : self._position], "utf-8")
        except UnicodeDecodeError as error:
            raise Fault(f"is not text: {error}") from None

    def _number(self) -> int:
        try:
            number, self._position = read_zigzag(self._data, self._position)
        except ValueError as error:
            raise Fault(f"is damaged, or has another schema: {error}") from None
        return number

    def _advance(self, size: int) -> None:
        if not 0 <= size <= len(self._data) - self._position:
            raise Fault(
                f"is cut short, or has another schema: {size} bytes do not fit at byte "
                f"{self._position}"
            )
        self._position += size
