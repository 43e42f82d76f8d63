"""A record that knows which branch of a union it came from."""

from typing import Any


class NamedRecord(dict[str, Any]):
    """A dict that is written to the branch called `record_name`.

    It also equals `(record_name, dict)`, so a value equals what was written in either spelling.
    """

    record_name: str

    @classmethod
    def of(cls, record_name: str, fields: dict[str, Any]) -> "NamedRecord":
        record = cls(fields)
        record.record_name = record_name
        return record

    def copy(self) -> "NamedRecord":
        return self.of(self.record_name, self)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, tuple):
            return (self.record_name, dict(self)) == other
        if isinstance(other, NamedRecord) and other.record_name != self.record_name:
            return False
        return super().__eq__(other)

    def __ne__(self, other: object) -> bool:
        return not self == other
