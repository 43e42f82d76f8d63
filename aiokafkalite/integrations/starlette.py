"""`KafkaService` for Starlette, and for FastAPI, which is built on it."""

import contextlib
import functools
import logging
from collections.abc import AsyncIterator, Callable, Mapping
from typing import Any

from .._optional import require
from .._producer.producer import Producer
from ..errors import ClientStateError
from ._service import KafkaService, verdict

require("starlette", "fastapi")

from starlette.requests import HTTPConnection, Request  # noqa: E402
from starlette.responses import JSONResponse  # noqa: E402

__all__ = ["get_producer", "lifespan", "readiness"]

logger = logging.getLogger("aiokafkalite")


def lifespan(
    service: KafkaService[Any, Any], *others: KafkaService[Any, Any]
) -> Callable[[object], contextlib.AbstractAsyncContextManager[Mapping[str, Any]]]:
    """Return the `lifespan=` that runs `service`, and any `others` after it.

    Inside a lifespan of your own, enter it and yield what it gives: `async with
    lifespan(service)(app) as state: yield state`.
    """

    @contextlib.asynccontextmanager
    async def run(app: object) -> AsyncIterator[Mapping[str, Any]]:
        async with contextlib.AsyncExitStack() as stack:
            # Each has a key of its own, so that merging the states of lifespans loses none.
            state = {f"aiokafkalite {id(each)}": each for each in (service, *others)}
            for each in state.values():
                await stack.enter_async_context(each.running())
            yield state

    return run


async def get_producer(connection: HTTPConnection) -> Producer[Any, Any]:
    """Return the shared producer, for a request or a WebSocket. It works with `Depends`."""
    *others, last = _services(connection)
    if others:
        _warn_of_ambiguity()
    return last.producer


async def readiness(request: Request) -> JSONResponse:
    """An endpoint that answers 200 if every service's `check` passes, and 503 otherwise."""
    status, body = await verdict(_services(request))
    return JSONResponse(body, status)


@functools.cache
def _warn_of_ambiguity() -> None:
    logger.warning(
        "The application has several KafkaServices, and get_producer and ProducerDep give the "
        "producer of the last. Use `service.producer` to choose"
    )


def _services(connection: HTTPConnection) -> list[KafkaService[Any, Any]]:
    state = connection.scope.get("state", {})
    services = [value for value in state.values() if isinstance(value, KafkaService)]
    if not services:
        raise ClientStateError(
            "Kafka has not been started: create the application with lifespan=lifespan(service) "
            "and, in tests, enter TestClient with `with`"
        )
    return services
