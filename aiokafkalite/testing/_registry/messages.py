"""A request and its reply."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

from aiokafkalite.testing._registry.refusal import RegistryRefusal


@dataclass(frozen=True, slots=True, kw_only=True)
class RegistryRequest:
    """A request as an `EmbeddedRegistry` read it."""

    method: str
    path: str
    """As it was sent, with its percent signs and without the query."""
    query: Mapping[str, str]
    headers: Mapping[str, str] = field(repr=False)
    """Their names are in lower case."""
    body: bytes
    time: float
    """When the registry read it, by `time.monotonic()`."""


@dataclass(frozen=True)
class Reply:
    status: int
    body: bytes
    headers: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, refusal: RegistryRefusal) -> Self:
        body = {"error_code": refusal.code, "message": refusal.message}
        return cls(refusal.status, json.dumps(body).encode())
