"""The names of the messages in a Protobuf schema, which a registry gives in either of two forms."""

import base64
import re
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

from .._optional import require

_TOKEN = re.compile(
    r"""//[^\n]*+|/\*.*?(?:\*/|\Z)|("(?:[^"\\]|\\.)*+"?|'(?:[^'\\]|\\.)*+'?|[\w.]++|\S)""",
    re.DOTALL,
)


class _Message(NamedTuple):
    name: str
    nested_type: list["_Message"]


class Outline(NamedTuple):
    """A file's package and messages. Each message has a `name` and its `nested_type`."""

    package: str
    messages: Sequence[Any]

    @classmethod
    def of(cls, text: str) -> Self:
        """Outline a file descriptor in Base64, or the source text of a `.proto` file."""
        if (file := file_descriptor(text)) is not None:
            return cls(file.package, file.message_type)
        package, messages = "", list[_Message]()
        scopes, statement = [messages], list[str]()
        for token in tokenize(text):
            if token not in ("{", "}", ";"):
                statement.append(token)
                continue
            if token == "{":
                scopes.append([])
                if len(statement) == 2 and statement[0] == "message":
                    scopes[-2].append(_Message(statement[1], scopes[-1]))
            elif token == "}" and len(scopes) > 1:
                scopes.pop()
            elif len(scopes) == 1 and statement[:1] == ["package"]:
                package = "".join(statement[1:])
            statement = []
        return cls(package, messages)

    def indexes(self, local_name: str) -> list[int] | None:
        """Return the path to the message with this name in the package, if the file has it."""
        indexes, messages = [], self.messages
        for name in local_name.split("."):
            names = [each.name for each in messages]
            if name not in names:
                return None
            indexes.append(names.index(name))
            messages = messages[indexes[-1]].nested_type
        return indexes

    def local_name(self, indexes: Sequence[int]) -> str:
        names, messages = [], self.messages
        for index in indexes:
            if index >= len(messages):
                raise ValueError(f"the schema has no message at the indexes {list(indexes)}")
            names.append(messages[index].name)
            messages = messages[index].nested_type
        return ".".join(names)

    def full_name(self, indexes: Sequence[int]) -> str:
        return f"{self.package}.{self.local_name(indexes)}".removeprefix(".")


def tokenize(text: str) -> list[str]:
    """Return the words, strings and marks of `.proto` source, without its comments."""
    return list(filter(None, _TOKEN.findall(text.removeprefix("\ufeff"))))


def file_descriptor(text: str) -> Any:
    """Return the `FileDescriptorProto` that `text` holds, or None if it is source text."""
    file_class = require("google.protobuf.descriptor_pb2", "protobuf").FileDescriptorProto
    try:
        return file_class.FromString(base64.b64decode(text, validate=True))
    except (ValueError, require("google.protobuf.message", "protobuf").DecodeError):
        return None
