"""`KafkaService` for aiohttp."""

from collections.abc import AsyncIterator, Callable
from typing import Any

from .._optional import require
from ._service import KafkaService, verdict

require("aiohttp", "aiohttp")

from aiohttp import web  # noqa: E402

__all__ = ["KAFKA", "cleanup_context", "readiness"]

KAFKA: web.AppKey[KafkaService[Any, Any]] = web.AppKey("kafka", KafkaService)
"""The service, as `request.app[KAFKA]`; from a sub-application, `request.config_dict[KAFKA]`.

Of several services, it is the last. Use the others through your own names for them.
"""
_SERVICES: web.AppKey[list[KafkaService[Any, Any]]] = web.AppKey("kafka_services")


def cleanup_context(
    service: KafkaService[Any, Any],
) -> Callable[[web.Application], AsyncIterator[None]]:
    """Return what to append to `app.cleanup_ctx`, to run `service` with the application."""

    async def run(app: web.Application) -> AsyncIterator[None]:
        app[KAFKA] = service
        app.setdefault(_SERVICES, []).append(service)
        async with service.running():
            yield

    return run


async def readiness(request: web.Request) -> web.Response:
    """A handler that answers 200 if every service's `check` passes, and 503 otherwise."""
    status, body = await verdict(request.config_dict[_SERVICES])
    return web.json_response(body, status=status)
