"""Serializers that choose another, by a record's topic or by its type."""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar, overload

from .._runtime.hooks import close_hooks, configure_hooks, is_pending
from ..errors import ConfigError, SerializationError
from . import _wire
from ._interface import (
    AnyAsyncDeserializer,
    AnyDeserializer,
    AnySerializer,
    BytesLike,
    Gives,
    SerializationContext,
)
from ._lookups import remember
from ._registered import Registered

if TYPE_CHECKING:
    import typing_extensions

    T = typing_extensions.TypeVar("T", default=Any)
else:
    T = TypeVar("T")

Member: TypeAlias = AnySerializer[Any] | AnyDeserializer[Any]
Serialized: TypeAlias = BytesLike | Awaitable[BytesLike | None] | None
_Method: TypeAlias = Callable[[Any, SerializationContext], Any]

_MAX_CLASSES = 1000
_MAX_SCHEMAS = 1000


class _Route:
    """A serializer, a callable or None, with one way to call it in each direction."""

    def __init__(self, member: Any) -> None:
        is_object = hasattr(member, "serialize") or hasattr(member, "deserialize")
        if isinstance(member, type) and is_object:
            raise ConfigError(f"Give an object such as {member.__name__}(), not the class")
        if not (member is None or is_object or callable(member)):
            raise ConfigError(f"A {type(member).__name__} is neither a serializer nor a callable")
        self.member = member
        self.serialize = self._method("serialize")
        self.deserialize = self._method("deserialize")

    def _method(self, name: str) -> _Method:
        member = self.member
        if member is None:
            return lambda item, context: item
        if hasattr(member, name):
            method: _Method = getattr(member, name)
            return method
        if callable(member):
            return lambda item, context: member(item)

        def refuse(item: object, context: SerializationContext) -> None:
            raise ConfigError(f"The {type(member).__name__} for {context.topic!r} cannot {name}")

        return refuse


class _Router(Gives[T]):
    def __init__(self, routes: Iterable[_Route], default: object) -> None:
        self._default = None if default is None else _Route(default)
        self._members = [*(route.member for route in routes), default]

    async def configure(self, settings: Mapping[str, object]) -> None:
        """Pass the client's settings on to each serializer that has this method, once."""
        await configure_hooks(self._members, settings)

    async def close(self) -> None:
        """Close each serializer that has this method. What one raises is logged."""
        await close_hooks(self._members)


class ByTopic(_Router[T]):
    """Gives each topic its own serializer or deserializer.

    A topic that maps to None has plain bytes. One that is not listed goes to `default`, and is an
    error without one.
    """

    @overload
    def __init__(
        self,
        serializers: Mapping[str, AnyAsyncDeserializer[T]],
        default: AnyAsyncDeserializer[T] | None = None,
    ) -> None: ...
    @overload
    def __init__(
        self,
        serializers: Mapping[str, AnyDeserializer[T]],
        default: AnyDeserializer[T] | None = None,
    ) -> None: ...
    @overload
    def __init__(
        self, serializers: Mapping[str, Member | None], default: Member | None = None
    ) -> None: ...
    def __init__(self, serializers: Mapping[str, Any], default: Any = None) -> None:
        if not isinstance(serializers, Mapping) or not all(isinstance(t, str) for t in serializers):
            raise ConfigError("ByTopic takes a mapping from the names of topics to serializers")
        self._routes = {topic: _Route(member) for topic, member in serializers.items()}
        super().__init__(self._routes.values(), default)

    def serialize(self, value: T, context: SerializationContext) -> Serialized:
        """Encode `value` with the serializer of the context's topic."""
        route = self._routes.get(context.topic) or self._unlisted(context)
        data: Serialized = route.serialize(value, context)
        return data

    def deserialize(self, data: bytes, context: SerializationContext) -> T | Awaitable[T]:
        """Decode `data` with the deserializer of the context's topic."""
        route = self._routes.get(context.topic) or self._unlisted(context)
        value: T = route.deserialize(data, context)
        return value

    def _unlisted(self, context: SerializationContext) -> _Route:
        if self._default is None:
            raise SerializationError(
                f"ByTopic does not list the topic {context.topic!r}: add it, or give default="
            )
        return self._default


class ByType(_Router[T]):
    """Lets one topic carry several types, each with its own serializer.

    A value is written by the serializer of its class, or of the nearest base class that is listed.
    A record is read by the one whose record name is that of the writer's schema, which takes a
    registry. All else goes to `default`, and is an error without one.
    """

    @overload
    def __init__(
        self,
        serializers: Mapping[type[Any], Gives[T]],
        default: AnyAsyncDeserializer[T] | None = None,
    ) -> None: ...
    @overload
    def __init__(
        self, serializers: Mapping[type[Any], Member | None], default: Member | None = None
    ) -> None: ...
    def __init__(self, serializers: Mapping[type[Any], Any], default: Any = None) -> None:
        if not isinstance(serializers, Mapping) or not all(
            isinstance(c, type) for c in serializers
        ):
            raise ConfigError("ByType takes a mapping from classes to serializers")
        self._listed = {cls: _Route(member) for cls, member in serializers.items()}
        super().__init__(self._listed.values(), default)
        self._writers = dict(self._listed)
        self._named = [
            (member._record_name or cls.__name__, member, self._listed[cls])
            for cls, member in serializers.items()
            if isinstance(member, Registered) and member._registry is not None
        ]
        self._formats: dict[_wire.Origin, Registered[Any] | None] = {}
        """For each schema id, a deserializer of its format, which can tell where a marker ends."""
        self._names: dict[_wire.Origin, Sequence[tuple[str, _Route | None]]] = {}
        """For each marker, the record's name and reader; in an Avro union, each branch's."""

    def serialize(self, value: T, context: SerializationContext) -> Serialized:
        """Encode `value` with the serializer of its class."""
        route = self._writers.get(type(value)) or self._writer_of(type(value))
        data: Serialized = route.serialize(value, context)
        return data

    def deserialize(self, data: bytes, context: SerializationContext) -> T | Awaitable[T]:
        """Decode `data`. The result is awaitable only when the registry must be asked."""
        if not self._named:
            raise ConfigError("ByType reads by a schema's name, so its serializers need registry=")
        try:
            origin, payload = self._named[0][1]._split(data, context, with_indexes=False)
        except ValueError:
            if self._default is None:
                raise
            return self._read(self._default, "", data, context)
        if (member := self._formats.get(origin)) is not None:
            if member._indexes is not None:
                origin, payload = member._split(data, context)
            if (names := self._names.get(origin)) is not None:
                return self._read_named(names, payload, data, context)
        elif origin in self._formats:
            return self._read(self._default, "a schema in another format", data, context)
        return self._deserialize_first(origin, data, context)

    def _writer_of(self, cls: type) -> _Route:
        route = next((self._listed[base] for base in cls.__mro__ if base in self._listed), None)
        if (route := route or self._default) is None:
            raise SerializationError(
                f"ByType does not list the class {cls.__qualname__}: add it, or give default="
            )
        return remember(self._writers, cls, route, len(self._listed) + _MAX_CLASSES)

    async def _deserialize_first(
        self, origin: _wire.Origin, data: bytes, context: SerializationContext
    ) -> T:
        first = self._named[0][1]
        origin, _ = first._split(data, context, with_indexes=False)
        _, schema = await first._writer_schema(origin[0], context, by_name=False)
        members = (each for _, each, _ in self._named if each._schema_type == schema.type)
        if member := remember(self._formats, origin, next(members, None), _MAX_SCHEMAS):
            origin, payload = member._split(data, context)
            with _wire.naming_schema(origin[0]):
                _, schema = await member._writer_schema(origin[0], context)
                found = member._record_names(schema, _wire.read_marker(origin[0])[1])
            names = [(name, self._reader_of(name, schema.type)) for name in found]
            remember(self._names, origin, names, _MAX_SCHEMAS)
            value: Any = self._read_named(names, payload, data, context)
        else:
            value = self._read(self._default, "a schema in another format", data, context)
        result: T = await value if is_pending(value) else value
        return result

    def _reader_of(self, name: str, schema_type: str) -> _Route | None:
        # A schema that is derived from a class may have no namespace where the writer's has one.
        for wanted in name, name.rpartition(".")[2]:
            for own, member, route in self._named:
                if own == wanted and member._schema_type == schema_type:
                    return route
        return self._default

    def _read_named(
        self,
        names: Sequence[tuple[str, _Route | None]],
        payload: bytes,
        data: bytes,
        context: SerializationContext,
    ) -> T | Awaitable[T]:
        branch = 0 if len(names) == 1 else _wire.read_zigzag(payload, 0)[0]
        if not 0 <= branch < len(names):
            raise ValueError(f"the schema's union of {len(names)} has no branch {branch}")
        name, route = names[branch]
        return self._read(route, name or "a schema without a name", data, context)

    def _read(
        self, route: _Route | None, name: str, data: bytes, context: SerializationContext
    ) -> T | Awaitable[T]:
        if route is None:
            error = SerializationError(
                f"the record holds {name}, and ByType lists only "
                f"{', '.join(own for own, _, _ in self._named)}: add it, or give default="
            )
            origin, _ = self._named[0][1]._split(data, context, with_indexes=False)
            error.add_note(_wire.describe(origin[0]))
            raise error
        value: T = route.deserialize(data, context)
        return value


class ByValue:
    """Makes a serializer for each class that it meets, as Java's find the schema in the object."""

    def __init__(
        self, make: Callable[[type], Registered[Any]], close: Callable[[], Awaitable[None]]
    ) -> None:
        self.close = close
        self._make = make
        self._made: dict[type, Registered[Any]] = {}

    def serialize(self, value: object, context: SerializationContext) -> Serialized:
        cls = type(value)
        made = self._made.get(cls) or remember(self._made, cls, self._make(cls), _MAX_CLASSES)
        return made.serialize(value, context)


def uses_registry(hook: object) -> bool:
    if isinstance(hook, _Router):
        return any(map(uses_registry, hook._members))
    return isinstance(hook, Registered) and hook._registry is not None
