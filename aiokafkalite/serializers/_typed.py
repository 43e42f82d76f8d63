"""JSON and MessagePack, checked against a Python type as they are read."""

import dataclasses
import os
import types
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import (
    TYPE_CHECKING,
    Annotated,
    Any,
    TypeAlias,
    TypeVar,
    Union,
    get_args,
    get_origin,
    overload,
)

import msgspec

from ..errors import ConfigError
from ._interface import Gives, SerializationContext, check_instance
from ._json_schema import closed_schema, open_schema
from ._raw import Raw
from ._registered import Registered, SubjectStrategy
from ._registry import SchemaRegistry
from ._schema import Schema, SchemaReference
from ._schema_text import load_schema, parse_schema_text, without_comments

if TYPE_CHECKING:
    # Type checkers have this module built in; `typing` has neither name in Python 3.11.
    import typing_extensions
    from pydantic import TypeAdapter
    from typing_extensions import TypeForm

    T = typing_extensions.TypeVar("T", default=Any)
else:
    T = TypeVar("T")

JsonSchema: TypeAlias = str | os.PathLike[str] | Mapping[str, Any]

_BYTES = (bytes, bytearray, memoryview)


class Json(Registered[T]):
    """JSON for a `type`: a Struct, dataclass or Pydantic model, or anything else msgspec knows.

    Reading validates against the type. With a `registry`, the JSON Schema that is registered is
    made from the type, unless `schema` gives another, as text, a `Path` or a dict. Its title is
    the record's name.
    """

    _schema_type = "JSON"

    # TypeForm takes unions too, but only newer checkers know it.
    @overload
    def __init__(
        self,
        type: "type[T]",
        *,
        registry: SchemaRegistry | None = None,
        subject_strategy: SubjectStrategy = "topic",
        auto_register: bool = True,
        schema: JsonSchema | None = None,
        references: Sequence[SchemaReference] = (),
        use_latest_version: bool = False,
        normalize: bool = False,
    ) -> None: ...
    @overload
    def __init__(
        self,
        type: "TypeForm[T]" = ...,
        *,
        registry: SchemaRegistry | None = None,
        subject_strategy: SubjectStrategy = "topic",
        auto_register: bool = True,
        schema: JsonSchema | None = None,
        references: Sequence[SchemaReference] = (),
        use_latest_version: bool = False,
        normalize: bool = False,
    ) -> None: ...
    def __init__(
        self,
        type: Any = Any,
        *,
        registry: SchemaRegistry | None = None,
        subject_strategy: SubjectStrategy = "topic",
        auto_register: bool = True,
        schema: JsonSchema | None = None,
        references: Sequence[SchemaReference] = (),
        use_latest_version: bool = False,
        normalize: bool = False,
    ) -> None:
        self._class = _record_class(type)
        self._dump: Callable[[T], bytes]
        self._load: Callable[[bytes], T]
        if adapter := _pydantic_adapter(type):
            self._dump = partial(adapter.dump_json, by_alias=True, round_trip=True)
            self._load = _validator(adapter).validate_json
        else:
            self._dump = msgspec.json.Encoder().encode
            self._load = _decoder(msgspec.json.Decoder, type)
        self._refused = frozenset[object](() if _allows_bytes(type) else (*_BYTES, Raw))
        if registry is None and schema is not None:
            raise ConfigError("schema needs registry=")
        self._text, self._open_text, title = "", "", ""
        if registry is not None:
            self._text, self._open_text, title = _describe(type, adapter, schema)
        super().__init__(
            None if type is Any and schema is None else title,
            registry,
            subject_strategy,
            auto_register,
            references,
            use_latest_version=use_latest_version,
            normalize=normalize,
        )

    def _shortcut(self, method: str) -> Callable[[Any], Any] | None:
        """Spare the clients making a context, which only a registry needs."""
        if self._registry is not None:
            return None
        return self._load if method == "deserialize" else self._encode

    def _encoders(self) -> dict[type, Callable[[Any], object]]:
        """Give a producer the classes whose instances need no check, each with its encoder."""
        classes = (dict, list) if self._class is None else (self._class,)
        return dict.fromkeys(classes, self._dump) if self._registry is None else {}

    def _encode(self, value: T) -> bytes:
        if (cls := type(value)) is not self._class:
            if cls in self._refused:
                raise TypeError(
                    "Json would write these bytes as a base64 string. Wrap bytes that are already "
                    "serialized in Raw(...), or use Json(bytes) if base64 is meant"
                )
            if self._class is not None:
                check_instance(value, self._class)
        return self._dump(value)

    def _decode(self, data: bytes) -> T:
        return self._load(data)

    async def _describe(self, registry: SchemaRegistry) -> Schema:
        return Schema(self._text, "JSON", self._references)

    def _other_spellings(self) -> Sequence[str]:
        return [self._open_text] if self._open_text else []

    def _content(self, text: str) -> Any:
        return parse_schema_text(text)


class MsgPack(Gives[T]):
    """MessagePack for a `type`, which is as for `Json`. Reading validates against it."""

    @overload
    def __init__(self, type: "type[T]") -> None: ...
    @overload
    def __init__(self, type: "TypeForm[T]" = ...) -> None: ...
    def __init__(self, type: Any = Any) -> None:
        self._class = _record_class(type)
        self._dump: Callable[[T], bytes]
        self._load: Callable[[bytes], T]
        if adapter := _pydantic_adapter(type):
            from pydantic_core import to_jsonable_python

            dump = partial(adapter.dump_python, by_alias=True, round_trip=True)
            encode = msgspec.msgpack.Encoder(enc_hook=to_jsonable_python).encode
            self._dump = lambda value: encode(dump(value))
            # Not strictly, since a UUID or a date, say, comes back as text.
            validate = partial(_validator(adapter).validate_python, strict=False)
            self._load = lambda data: validate(msgspec.msgpack.decode(data))
        else:
            self._dump = msgspec.msgpack.Encoder().encode
            self._load = _decoder(msgspec.msgpack.Decoder, type)

    def _encoders(self) -> dict[type, Callable[[Any], object]]:
        return dict.fromkeys((dict, list) if self._class is None else (self._class,), self._dump)

    def serialize(self, value: T, context: SerializationContext | None = None) -> bytes:
        """Encode `value`, raising TypeError if its class is wrong. Fields are not checked."""
        if self._class is not None:
            check_instance(value, self._class)
        return self._dump(value)

    def deserialize(self, data: bytes, context: SerializationContext | None = None) -> T:
        """Decode `data`, raising msgspec's or Pydantic's error if it does not fit the type."""
        return self._load(data)


def _record_class(kind: Any) -> type | None:
    """Return the class that values must have. The encoders would take any value at all."""
    cls = get_origin(kind) or kind
    if not isinstance(cls, type):
        return None
    is_record = issubclass(cls, msgspec.Struct) or dataclasses.is_dataclass(cls)
    return cls if is_record or _uses_pydantic(cls) else None


def _uses_pydantic(kind: object) -> bool:
    return hasattr(kind, "__pydantic_validator__") or any(map(_uses_pydantic, get_args(kind)))


def _pydantic_adapter(kind: Any) -> "TypeAdapter[Any] | None":
    if not _uses_pydantic(kind):
        return None
    from pydantic import TypeAdapter

    return TypeAdapter(kind)


def _decoder(factory: Callable[[Any], Any], kind: object) -> Callable[[bytes], Any]:
    try:
        decode: Callable[[bytes], Any] = factory(kind).decode
    except TypeError as error:
        raise ConfigError(f"Cannot decode the type {kind!r}: {error}") from error
    return decode


def _describe(
    kind: object, adapter: "TypeAdapter[Any] | None", given: JsonSchema | None
) -> tuple[str, str, str]:
    """Return the schema's text, that of the open one if it was made here, and its title."""
    content, text = load_schema(given, "JSON Schema")
    open_text = ""
    try:
        if given is None:
            content = closed_schema(kind, adapter)
            open_text = _json_text(open_schema(kind, adapter))
        title = msgspec.convert(content, dict).get("title", "")
        return without_comments(text) if text else _json_text(content), open_text, title
    except (TypeError, msgspec.ValidationError) as error:
        raise ConfigError(f"Invalid JSON Schema for {kind!r}: {error}") from error


def _json_text(content: object) -> str:
    return msgspec.json.encode(content).decode()


def _allows_bytes(kind: object) -> bool:
    if get_origin(kind) in (Annotated, Union, types.UnionType):
        return any(map(_allows_bytes, get_args(kind)))
    if inner := getattr(kind, "__supertype__", None) or getattr(kind, "__value__", None):
        return _allows_bytes(inner)  # It is a NewType or an alias.
    return isinstance(kind, type) and issubclass(kind, _BYTES)


def _validator(adapter: "TypeAdapter[Any]") -> Any:
    """Return a validator that takes each field by the name that it is written with, too."""
    from pydantic_core import SchemaValidator

    renamed = []

    def accepting(node: Any, name: object = None) -> Any:
        if type(node) is list:
            return list(map(accepting, node))
        if type(node) is not dict:
            return node
        is_field = node.get("type") in ("model-field", "dataclass-field", "typed-dict-field")
        copy = {key: accepting(value, key) for key, value in node.items()}
        name = node.get("name", name)
        written, read = node.get("serialization_alias", name), node.get("validation_alias", name)
        if is_field and written != read:
            paths: Any = [[read]] if isinstance(read, str) else read
            paths = paths if isinstance(paths[0], list) else [paths]
            copy["validation_alias"] = [[written], *paths]
            renamed.append(name)
        return copy

    schema = accepting(adapter.core_schema)
    if not renamed:
        return adapter
    try:
        # A model's own validator would be used in place of the changed schema.
        return SchemaValidator(schema, _use_prebuilt=False)
    except TypeError:
        return SchemaValidator(schema)  # Pydantic has that argument from 2.13 on.
