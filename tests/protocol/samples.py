"""Every generated API, and messages for it whose fields are all filled in."""

import importlib
import pkgutil
import random
import types
import typing

import msgspec

from aiokafkalite._protocol import messages
from aiokafkalite._protocol.primitives import NO_UUID, Reader, Writer

_NAMES = [module.name for module in pkgutil.iter_modules(messages.__path__)]
_MODULES = [importlib.import_module(f"{messages.__name__}.{name}") for name in _NAMES]


class Body(typing.NamedTuple):
    """The request or the response of one API."""

    module: types.ModuleType
    side: str

    def __str__(self):
        return self.api.name + self.side.title()

    @property
    def api(self):
        return self.module.API

    @property
    def type(self):
        return getattr(self.module, str(self))

    @property
    def versions(self):
        return range(self.api.min_version, self.api.max_version + 1)

    def encode(self, message, version):
        writer = Writer(self.api.is_flexible(version))
        getattr(self.api, f"encode_{self.side}")(writer, message, version)
        return bytes(writer.buffer)

    def decode(self, data, version):
        reader = Reader(data, self.api.is_flexible(version))
        return getattr(self.api, f"decode_{self.side}")(reader, version)

    def filled(self):
        return _filled(self.type, random.Random(str(self)), lambda _: False)

    def with_nulls(self, version):
        """A message that is null wherever this version allows."""
        # ShareFetch has no null for its records, and None is written as none of them.
        needed = {"records"} if self.api.name == "ShareFetch" else set()
        while True:
            message = _filled(self.type, random.Random(str(self)), lambda name: name not in needed)
            try:
                self.encode(message, version)
            except ValueError as error:
                if (name := str(error).split()[0]) in needed:
                    raise
                needed.add(name)
            else:
                return message


BODIES = [
    Body(module, side)
    for module in _MODULES
    if hasattr(module, "API")
    for side in ("request", "response")
]


def _filled(struct, rng, is_null):
    values = {}
    for field in msgspec.structs.fields(struct):
        is_union = isinstance(field.type, types.UnionType)
        kind = typing.get_args(field.type)[0] if is_union else field.type
        if is_union and is_null(field.name):
            values[field.name] = None
        elif field.default == NO_UUID:
            values[field.name] = rng.randbytes(16)
        elif kind is bool:
            values[field.name] = not field.default
        else:
            values[field.name] = _value(kind, rng, is_null)
    return struct(**values)


def _value(kind, rng, is_null):
    if typing.get_origin(kind) is list:
        return [_value(*typing.get_args(kind), rng, is_null) for _ in range(2)]
    if kind is int:
        return rng.choice([-1, 1]) * rng.randint(40, 127)
    if kind is str:
        return f"é{rng.random()}"[: rng.randint(3, 8)]
    if kind in (bytes, memoryview):
        return kind(rng.randbytes(130))  # long enough for a varint of two bytes
    return _filled(kind, rng, is_null)


def filled(struct):
    """An instance of any generated struct, with no null in it."""
    return _filled(struct, random.Random(struct.__name__), lambda _: False)
