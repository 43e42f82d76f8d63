"""Reads the annotations of a user's type, and the fields of Structs, dataclasses and models."""

import dataclasses
import enum
import re
import sys
import types
from collections.abc import Callable, Mapping, Sequence, Set
from datetime import date, datetime, time
from functools import partial
from typing import (
    Annotated,
    Any,
    Final,
    Literal,
    NamedTuple,
    Union,
    cast,
    get_args,
    get_origin,
    get_type_hints,
)

import msgspec

from .schema import NO_DEFAULT

_EMPTY_FACTORIES = (list, dict, set, frozenset, tuple)
_JSON_CLASSES: dict[str, type] = {"string": str, "integer": int, "number": float, "boolean": bool}
_FORMAT_CLASSES: dict[str, type] = {"date-time": datetime, "date": date, "time": time}


class Hint(NamedTuple):
    """One of the alternatives that an annotation allows."""

    annotation: Any
    metadata: tuple[Any, ...]

    def __str__(self) -> str:
        is_class = isinstance(self.annotation, type)
        return self.annotation.__qualname__ if is_class else str(self.annotation)

    @property
    def cls(self) -> type:
        """The class of its values, which is `object` if they may be anything."""
        origin = get_origin(self.annotation) or self.annotation
        if origin is Literal:
            return type(get_args(self.annotation)[0])
        if hasattr(origin, "__required_keys__"):
            return dict  # A TypedDict refuses `isinstance`.
        return origin if isinstance(origin, type) and origin is not Any else object

    @property
    def shape(self) -> Literal["record", "array", "map", "enum", "scalar"]:
        cls = self.cls
        if issubclass(cls, msgspec.Struct) or dataclasses.is_dataclass(cls) or is_model(cls):
            return "record"
        if issubclass(cls, enum.Enum):
            return "enum"
        if issubclass(cls, Mapping):
            return "map"
        is_array = issubclass(cls, Sequence | Set) and not issubclass(cls, str | bytes | bytearray)
        return "array" if is_array else "scalar"

    @property
    def content(self) -> Any:
        """The annotation of an array's items or a map's values."""
        arguments = [each for each in get_args(self.annotation) if each is not ...]
        if self.shape == "map":
            if arguments and any(each.cls not in (str, object) for each in hints(arguments[0])):
                raise TypeError(f"the keys of an Avro map are strings, unlike those of {self}")
            arguments = arguments[1:]
        if len(set(map(repr, arguments))) > 1:
            raise TypeError(f"the items of an Avro array have one type, unlike those of {self}")
        return arguments[0] if arguments else Any

    def constraint(self, name: str) -> Any:
        """Return what the metadata of msgspec or Pydantic says of `name`, or None."""
        nested = [inner for each in self.metadata for inner in getattr(each, "metadata", ())]
        found = (getattr(each, name, None) for each in (*self.metadata, *nested))
        return next((value for value in found if value is not None), None)


def hints(annotation: Any, metadata: tuple[Any, ...] = ()) -> list[Hint]:
    """Return the alternatives of an annotation, looking through aliases and wrappers."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated or origin is Final:
        return hints(arguments[0], (*metadata, *arguments[1:]))
    if origin is Union or origin is types.UnionType:
        return _with_literals_by_class([h for each in arguments for h in hints(each, metadata)])
    if origin is Literal:
        return _with_literals_by_class([Hint(annotation, metadata)])
    if hasattr(annotation, "__supertype__"):
        return hints(annotation.__supertype__, metadata)
    if type(annotation).__name__ == "TypeAliasType":
        return hints(annotation.__value__, metadata)
    if annotation is None or annotation is type(None):
        return [Hint(type(None), ())]
    return [Hint(annotation, metadata)]


def _with_literals_by_class(options: list[Hint]) -> list[Hint]:
    """Give each class one alternative, since a union of Avro's has one branch for it."""
    literals = [each for each in options if get_origin(each.annotation) is Literal]
    result = [each for each in options if each not in literals]
    values = [value for each in literals for value in get_args(each.annotation)]
    for cls in dict.fromkeys(map(type, values)):
        if all(each.cls is not cls for each in result):
            own = cast(Any, Literal)[tuple(value for value in values if type(value) is cls)]
            result.append(Hint(cls if cls is types.NoneType else own, ()))
    return result


def is_model(cls: type) -> bool:
    """Tell whether Pydantic validates this class field by field."""
    is_root = getattr(cls, "__pydantic_root_model__", False)
    return hasattr(cls, "__pydantic_fields__") and not is_root


def pydantic_class(hint: Hint) -> type | None:
    """Return the standard class behind one of Pydantic's own, such as `HttpUrl`."""
    if "pydantic" not in sys.modules or not hasattr(hint.cls, "__get_pydantic_core_schema__"):
        return None
    schema = sys.modules["pydantic"].TypeAdapter(hint.annotation).json_schema()
    return _FORMAT_CLASSES.get(schema.get("format")) or _JSON_CLASSES.get(schema.get("type"))


class Attribute(NamedTuple):
    """A field of a class."""

    name: str
    encoded_name: str
    annotation: Any
    is_required: bool
    default: Any
    """`NO_DEFAULT` unless it is the same each time, which a factory such as `uuid4` is not."""


def attributes(hint: Hint) -> list[Attribute]:
    cls: Any = hint.cls
    if is_model(cls):
        if not cls.__pydantic_complete__ and hasattr(cls, "model_rebuild"):
            cls.model_rebuild()
        fields = cls.__pydantic_fields__.items()
        return [_model_attribute(*each) for each in fields if not each[1].exclude]
    if issubclass(cls, msgspec.Struct):
        return [
            _attribute(each, each.encode_name, each.type, msgspec.NODEFAULT)
            for each in msgspec.structs.fields(hint.annotation)
        ]
    annotations = get_type_hints(cls, localns={cls.__name__: cls}, include_extras=True)
    return [
        _attribute(each, each.name, annotations[each.name], dataclasses.MISSING)
        for each in dataclasses.fields(cls)
    ]


def _attribute(field: Any, encoded_name: str, annotation: Any, missing: object) -> Attribute:
    default = NO_DEFAULT if field.default is missing else field.default
    if field.default_factory in _EMPTY_FACTORIES:
        default = field.default_factory()
    is_required = field.default is field.default_factory is missing and getattr(field, "init", True)
    return Attribute(field.name, encoded_name, annotation, is_required, default)


def _model_attribute(name: str, field: Any) -> Attribute:
    default = NO_DEFAULT if field.is_required() or field.default_factory else field.default
    if field.default_factory in _EMPTY_FACTORIES:
        default = field.default_factory()
    annotation = field.annotation
    if field.metadata:
        annotation = Annotated[annotation, *field.metadata]
    return Attribute(
        name, field.serialization_alias or name, annotation, field.is_required(), default
    )


def constructor(cls: Any) -> Callable[[dict[str, Any]], Any]:
    """Return what makes an instance from a dict of its attributes."""
    if is_model(cls):
        # Not strictly, since a URL, say, is given as text.
        validate = cls.__pydantic_validator__.validate_python
        return partial(validate, strict=False, by_alias=False, by_name=True)
    fields = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
    later = [each.name for each in fields if not each.init]
    if not later:
        return lambda values: cls(**values)

    def construct(values: dict[str, Any]) -> Any:
        instance = cls(**{name: value for name, value in values.items() if name not in later})
        for name in values.keys() & later:
            object.__setattr__(instance, name, values[name])
        return instance

    return construct


def record_name(hint: Hint) -> str:
    """Return the Avro name of a record's or an enum's class."""
    name = vars(hint.cls).get("__avro_name__")
    if name is None and hint.shape == "enum":
        return hint.cls.__name__
    if name is None:
        words = [
            hint.cls.__name__,
            *(str(each) for a in get_args(hint.annotation) for each in hints(a)),
        ]
        name = re.sub(r"[^A-Za-z0-9_]+", "_", "_".join(words)).rstrip("_")
    return str(name)
