"""Loopback endpoints that are not Kafka, and a look inside a client."""

import asyncio
import contextlib
import socket

import pytest

from aiokafkalite import Client
from aiokafkalite._protocol.messages.fetch import FetchPartition, FetchRequest, FetchTopic
from tests.support.nodes import HOST
from tests.support.streams import abort

# Far longer than any test may take: a start that fails has not waited for its deadline.
PATIENT = {"bootstrap_timeout_ms": 600_000}


@contextlib.contextmanager
def dead_address(*, silent=False):
    """A port of ours that refuses connections, or else accepts them and never says a word."""
    with socket.socket() as holder:
        holder.bind((HOST, 0))
        if silent:
            holder.listen()
        yield f"{HOST}:{holder.getsockname()[1]}"


@contextlib.asynccontextmanager
async def serving(handle, **options):
    """Run `handle(reader, writer)` for each connection, and give the address."""
    tasks = set()

    async def serve(reader, writer):
        tasks.add(asyncio.current_task())
        with contextlib.suppress(OSError, asyncio.IncompleteReadError, asyncio.CancelledError):
            try:
                await handle(reader, writer)
            finally:
                await abort(writer)

    server = await asyncio.start_server(serve, HOST, 0, **options)
    try:
        yield f"{HOST}:{server.sockets[0].getsockname()[1]}"
    finally:
        server.close()
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks)


def answering(reply):
    async def handle(reader, writer):
        await reader.read(1)
        writer.write(reply)
        await reader.read()

    return handle


async def start_error(kind, **settings):
    """The message with which `start()` gives up, long before its deadline unless one is given."""
    async with asyncio.timeout(30):
        with pytest.raises(kind) as caught:
            await Client(**PATIENT | settings).start()
    return str(caught.value)


def long_poll(topic, wait_ms):
    """A Fetch, up to version 12, that a broker parks if the topic is empty."""
    partitions = [FetchPartition(partition=0, fetch_offset=0, partition_max_bytes=1024)]
    topics = [FetchTopic(topic=topic, partitions=partitions)]
    return FetchRequest(max_wait_ms=wait_ms, min_bytes=1, topics=topics)


def connections(client):
    return client._lifecycle.core.router.pool.connections()


def snapshot(client):
    return client._lifecycle.core.router.metadata.snapshot
