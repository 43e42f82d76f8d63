"""How JSON spells the values of logical types. Nothing is rounded in either direction."""

import re
import struct
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from functools import partial
from typing import Any, NamedTuple
from uuid import UUID

from .logical import Logical
from .schema import Type
from .steps import Step

_EPOCH = datetime(1970, 1, 1)
_SECOND = timedelta(seconds=1)
_DIGITS = {"millis": 3, "micros": 6, "nanos": 9}
_FRACTION = re.compile(r"(?<=:\d\d:\d\d)[.,](\d+)")
_DURATION = struct.Struct("<III")
_DURATION_FIELDS = ("months", "days", "milliseconds")


class Form(NamedTuple):
    show: Step
    """From a plain value. It raises for one that has no spelling, which is then shown plain."""
    take: Step
    """To a plain value. It returns what is not in its spelling, which may be plain already."""


def logical_form(scalar: Type) -> Form | None:
    logical = scalar.logical
    if logical is None:
        return None
    match logical.meaning:
        case "decimal":
            return Form(partial(_show_decimal, logical), partial(_take_decimal, logical))
        case "date":
            return Form(_show_date, _take_date)
        case "time" | "timestamp" | "local-timestamp":
            clock = _Clock(logical.meaning, _DIGITS[logical.name.rpartition("-")[2]])
            return Form(clock.show, clock.take)
        case "uuid" if scalar.kind == "fixed":
            return Form(lambda plain: str(UUID(bytes=plain)), _take_uuid)
        case "duration":
            return Form(_show_duration, _take_duration)
    return None


def _show_decimal(logical: Logical, plain: bytes) -> str:
    number = logical.load(plain)
    logical.dump(number)  # One with too many digits could not be written again.
    return f"{number:f}" if -100 < number.as_tuple().exponent <= 0 else str(number)


def _take_decimal(logical: Logical, given: Any) -> Any:
    is_number = isinstance(given, str | int | float) and not isinstance(given, bool)
    return logical.dump(Decimal(str(given))) if is_number else given


def _show_date(plain: int) -> str:
    return (_EPOCH.date() + timedelta(plain)).isoformat()


def _take_date(given: Any) -> Any:
    return (date.fromisoformat(given) - _EPOCH.date()).days if type(given) is str else given


def _take_uuid(given: Any) -> Any:
    return UUID(given).bytes if type(given) is str else given


def _show_duration(plain: bytes) -> dict[str, int]:
    return dict(zip(_DURATION_FIELDS, _DURATION.unpack(plain), strict=True))


def _take_duration(given: Any) -> Any:
    if type(given) is not dict or not given.keys() <= {*_DURATION_FIELDS}:
        return given
    numbers = [given.get(name, 0) for name in _DURATION_FIELDS]
    if not all(type(number) is int and 0 <= number < 2**32 for number in numbers):
        raise ValueError("its parts must be whole numbers from 0 to 4294967295")
    return _DURATION.pack(*numbers)


class _Clock(NamedTuple):
    """ISO 8601. The fraction of a second is kept apart, since a datetime has no nanoseconds."""

    meaning: str
    digits: int

    def show(self, plain: int) -> str:
        seconds, fraction = divmod(plain, 10**self.digits)
        text = f"{(_EPOCH + seconds * _SECOND).isoformat()}.{fraction:0{self.digits}}"
        if self.meaning != "time":
            return f"{text}Z" if self.meaning == "timestamp" else text
        if not text.startswith("1970-01-01T"):
            raise OverflowError
        return text.partition("T")[2]

    def take(self, given: Any) -> Any:
        if type(given) is not str:
            return given
        found = _FRACTION.search(given)
        fraction = found[1].rstrip("0") if found else ""
        text = _FRACTION.sub("", given, count=1)
        try:
            moment = datetime.fromisoformat(
                f"1970-01-01T{text}" if self.meaning == "time" else text
            )
        except ValueError:
            raise ValueError(f"write it like {self.show(45296 * 10**self.digits)}") from None
        if len(fraction) > self.digits or moment.microsecond:
            raise ValueError(f"a second may have {self.digits} decimal places, as in 12:00:00.5")
        if (moment.tzinfo is None) == (self.meaning == "timestamp"):
            raise ValueError("it must have no zone" if moment.tzinfo else "add a zone, such as Z")
        seconds = (moment - _EPOCH.replace(tzinfo=moment.tzinfo and UTC)) // _SECOND
        return seconds * 10**self.digits + int(fraction.ljust(self.digits, "0"))
