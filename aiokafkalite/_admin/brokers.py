"""Connecting to one broker, and telling its release from the APIs that it offers."""

import asyncio

from .._net.pool import CONTROL
from .._runtime.waiting import now
from ..admin import BrokerDescription
from ..errors import KafkaError, KafkaTimeoutError
from .call import Call, broker_in

_RELEASES = {
    "4.4": (42, 3),  # DeleteGroups
    "4.3": (35, 5),  # DescribeLogDirs
    "4.2": (2, 11),  # ListOffsets
    "4.1": (1, 18),  # Fetch
    "4.0": (3, 13),  # Metadata
    "3.9": (1, 17),  # Fetch
    "3.8": (0, 11),  # Produce
    "3.7": (1, 16),  # Fetch
    "3.6": (24, 4),  # AddPartitionsToTxn
    "3.5": (1, 15),  # Fetch
    "3.3": (35, 4),  # DescribeLogDirs. 3.4 added nothing for clients.
    "3.2": (11, 9),  # JoinGroup
    "3.1": (1, 13),  # Fetch
    "3.0": (2, 7),  # ListOffsets
    "2.8": (0, 9),  # Produce
    "2.7": (1, 12),  # Fetch
    "2.6": (16, 4),  # ListGroups
    "2.5": (9, 7),  # OffsetFetch
    "2.4": (0, 8),  # Produce
}
"""The key and version of a request that each release was the first to offer, newest first."""


async def describe(call: Call, broker: int) -> BrokerDescription:
    snapshot = await call.retry(f"looking up broker {broker}", call.metadata)
    pool, node = call.router.pool, broker_in(snapshot, broker)
    try:
        async with asyncio.timeout(call.deadline - now()):
            # A listener that wants SASL greets anybody, so only an answer shows that all is well.
            await call.metadata(node=node)
            connection = await pool.connect(node, CONTROL)
    except TimeoutError:
        failure = pool.failure(node)
        timeout = KafkaTimeoutError(f"Timed out connecting to broker {broker}: {failure.reason}")
        timeout.connection_failures = (failure,)
        raise timeout from None
    except KafkaError as error:
        if pool.error(node):
            error.connection_failures = (pool.failure(node),)
        raise
    offered = dict(connection.versions)
    shown = (name for name, (key, v) in _RELEASES.items() if offered.get(key, (0, -1))[1] >= v)
    return BrokerDescription(next(shown, None), offered, dict(connection.features))
