"""Gives users' serializers and deserializers one calling convention."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from .serializers import SerializationContext

Headers: TypeAlias = Sequence[tuple[str, bytes | None]]
Converter: TypeAlias = Callable[[Any, str, Headers], Any]
"""Takes the key or value (never None), the topic and the headers. May return an awaitable."""


def converter(hook: Any, method: str, *, is_key: bool) -> Converter | None:
    """Adapt `hook`, a plain callable or an object with `method`, or None for none."""
    if hook is None:
        return None
    if (plain := context_free(hook, method)) is not None:
        return lambda item, topic, headers: plain(item)
    bound = getattr(hook, method)
    latest = SerializationContext("", (), is_key)

    def convert(item: object, topic: str, headers: Headers) -> object:
        nonlocal latest
        context = latest  # It is read once, since a blocking producer's threads all come here.
        if topic is not context.topic or headers is not context.headers:
            context = latest = tuple.__new__(SerializationContext, (topic, headers, is_key))
        return bound(item, context)

    return convert


def context_free(hook: Any, method: str) -> Callable[[Any], Any] | None:
    """Return `hook` as a function of the key or value alone, if it needs no more."""
    # Not inherited: a subclass may have overridden the method.
    if shortcut := vars(type(hook)).get("_shortcut"):
        plain: Callable[[Any], Any] | None = shortcut(hook, method)
        return plain
    return None if hasattr(hook, method) else hook
