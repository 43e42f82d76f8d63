"""The names of subjects, and of the contexts that hold them."""

import re
from collections.abc import Callable
from typing import Literal, TypeAlias

from ._interface import SerializationContext
from ._schema import Schema

SubjectNamer: TypeAlias = Callable[[SerializationContext, str], str]
SubjectStrategy: TypeAlias = Literal["topic", "record", "topic_record"] | SubjectNamer

STRATEGIES: dict[str, SubjectNamer] = {
    "topic": lambda context, _: context.topic + ("-key" if context.is_key else "-value"),
    "record": lambda _, name: name,
    "topic_record": lambda context, name: f"{context.topic}-{name}",
}

_CONTEXT = re.compile(r":\.[^:]*:")


def context_of(subject: str) -> str:
    """Return the `:.name:` that `subject` starts with, or nothing for the default context."""
    match = _CONTEXT.match(subject)
    return match[0] if match else ""


def with_context_of(subject: str, schema: Schema) -> Schema:
    """Qualify the references of `schema`: a bare one means the context of its own `subject`."""
    references = tuple(
        each
        if context_of(each.subject)
        else each._replace(subject=context_of(subject) + each.subject)
        for each in schema.references
    )
    return schema._replace(references=references)
