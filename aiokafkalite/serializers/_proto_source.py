"""Makes a file descriptor from `.proto` source, which is all that some registries give.

It keeps what decides a message's bytes and its JSON, and passes over services, extensions and
custom options. The registry has checked the source, and the descriptor pool resolves its names.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

from .._optional import require
from ._proto_outline import tokenize

_SCALARS = {
    *("double", "float", "bool", "string", "bytes", "int32", "int64", "uint32", "uint64"),
    *("sint32", "sint64", "fixed32", "fixed64", "sfixed32", "sfixed64"),
}
_PASSED_OVER = ("service", "extend", "extensions", "reserved")
_KEPT_OPTIONS = ("packed", "allow_alias", "features")
_QUOTES = ('"', "'")


def parse_source(text: str) -> Any:
    """Return the `FileDescriptorProto` of `text`, or raise ValueError."""
    return _Parser(text).read_file()


class _Parser:
    def __init__(self, text: str) -> None:
        self._tokens = tokenize(text)[::-1]
        self._file = require("google.protobuf.descriptor_pb2", "protobuf").FileDescriptorProto()
        self._text_format = require("google.protobuf.text_format", "protobuf")

    def read_file(self) -> Any:
        file = self._file
        while self._tokens:
            word = self._take()
            if word in ("syntax", "edition"):
                self._expect("=")
                file.syntax = _unquoted(self._take())
                if word == "edition":
                    file.syntax, file.edition = "editions", f"EDITION_{file.syntax}"
            elif word == "package":
                file.package = "".join(self._until(";"))
            elif word == "import":
                *modifiers, path = self._until(";")
                if "public" in modifiers:
                    file.public_dependency.append(len(file.dependency))
                if "option" not in modifiers:
                    file.dependency.append(_unquoted(path))
            elif not self._declaration(word, file, file.message_type):
                raise ValueError(f"{word!r:.100} does not begin a statement of a .proto file")
        return file

    def _declaration(self, word: str, owner: Any, messages: Any) -> bool:
        """Read a statement that both a file and a message may have, if `word` begins one."""
        if word in ("export", "local") and self._peek() in ("message", "enum"):
            word = self._take()
        if word == "message":
            self._message(messages.add(name=self._take()))
        elif word == "enum":
            self._enum(owner.enum_type.add(name=self._take()))
        elif word == "option":
            self._option(owner, ";")
        elif word in _PASSED_OVER:
            self._until("}" if word in ("service", "extend") else ";")
        else:
            return word == ";"
        return True

    def _message(self, message: Any) -> None:
        for word in self._block():
            if word == "oneof":
                oneof = message.oneof_decl.add(name=self._take())
                for first in self._block():
                    if not self._declaration(first, oneof, None):
                        self._field(first, message).oneof_index = len(message.oneof_decl) - 1
            elif not self._declaration(word, message, message.nested_type):
                self._field(word, message)
        # In proto3, `optional` stands for a oneof of one field, which comes after the real ones.
        for field in message.field:
            if field.proto3_optional:
                field.oneof_index = len(message.oneof_decl)
                message.oneof_decl.add(name=f"_{field.name}")

    def _field(self, word: str, message: Any) -> Any:
        field = message.field.add(label="LABEL_OPTIONAL")
        if word in ("optional", "required", "repeated"):
            field.label = f"LABEL_{word.upper()}"
            if word == "optional" and self._file.syntax == "proto3":
                field.proto3_optional = True
            word = self._take()
        if word == "map" and self._peek() == "<":
            _, key, _, value = self._until(">")
            field.name, field.label = self._take(), "LABEL_REPEATED"
            word = "".join(part[:1].upper() + part[1:] for part in field.name.split("_")) + "Entry"
            entry = message.nested_type.add(name=word, options={"map_entry": True})
            for number, (name, kind) in enumerate([("key", key), ("value", value)], 1):
                _set_type(entry.field.add(name=name, number=number, label="LABEL_OPTIONAL"), kind)
        else:
            field.name = self._take()
        _set_type(field, word)
        self._number_and_options(field)
        if word == "group" and self._peek() == "{":
            field.type, field.type_name, field.name = "TYPE_GROUP", field.name, field.name.lower()
            self._message(message.nested_type.add(name=field.type_name))
        return field

    def _enum(self, enum: Any) -> None:
        for word in self._block():
            if self._peek() == "=" or not self._declaration(word, enum, None):
                self._number_and_options(enum.value.add(name=word))

    def _number_and_options(self, owner: Any) -> None:
        self._expect("=")
        sign = -1 if self._accept("-") else 1
        digits = self._take().lower()
        base = 16 if digits.startswith("0x") else 8 if digits.startswith("0") else 10
        owner.number = sign * int(digits, base)
        if self._accept("["):
            while not self._accept("]"):
                self._option(owner, ",", "]")

    def _option(self, owner: Any, *ends: str) -> None:
        name = "".join(self._until("="))
        value = " ".join(self._until(*ends))
        if name == "json_name":
            owner.json_name = _unquoted(value)
        elif name.partition(".")[0] in _KEPT_OPTIONS and "(" not in name:
            text = f"{name.replace('.', '{')}: {value}{'}' * name.count('.')}"
            with contextlib.suppress(self._text_format.ParseError):  # It is newer than the library.
                self._text_format.Merge(text, owner.options)

    def _block(self) -> Iterator[str]:
        """Yield the first word of each statement between braces."""
        self._expect("{")
        while not self._accept("}"):
            yield self._take()

    def _until(self, *ends: str) -> list[str]:
        """Take all up to one of `ends` that is outside brackets. A `]` is left for the caller."""
        taken: list[str] = []
        depth = 0
        while depth or self._peek() != "]":
            token = self._take()
            depth += (token in ("{", "[")) - (token in ("}", "]"))
            if token in ends and not depth:
                break
            taken.append(token)
        return taken

    def _peek(self) -> str:
        if not self._tokens:
            raise ValueError("the .proto source ends within a statement")
        return self._tokens[-1]

    def _take(self) -> str:
        self._peek()
        return self._tokens.pop()

    def _accept(self, token: str) -> bool:
        return self._peek() == token and bool(self._take())

    def _expect(self, token: str) -> None:
        if not self._accept(token):
            raise ValueError(f"the .proto source has {self._peek()!r:.100} in place of {token!r}")


def _set_type(field: Any, name: str) -> None:
    if name in _SCALARS:
        field.type = f"TYPE_{name.upper()}"
    else:
        field.type_name = name


def _unquoted(token: str) -> str:
    if not token.startswith(_QUOTES):
        raise ValueError(f"the .proto source has {token!r:.100} in place of a string")
    return token[1:-1]
