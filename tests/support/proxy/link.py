"""One client connection and its twin to the broker."""

import asyncio
import contextlib
import socket
import time

from aiokafkalite._protocol.framing import decode_response
from tests.support.proxy import messages
from tests.support.proxy.faults import Cut, Exchange
from tests.support.proxy.wire import Wire
from tests.support.streams import abort

_CLOSED = (OSError, asyncio.IncompleteReadError)
_WINDOW = 16 * 1024
"""Keeps small what the proxy takes from a client ahead of a limited bandwidth."""


async def _read_frame(reader):
    return await reader.readexactly(int.from_bytes(await reader.readexactly(4)))


def _framed(frame):
    return len(frame).to_bytes(4) + frame


class Link:
    """Four loops joined by queues, so that a hold in one direction never stalls the other."""

    def __init__(self, proxy, number, address, swallowing):
        self.address = address
        self.swallowing = swallowing
        self._proxy = proxy
        self._number = number
        self._to_forward = asyncio.Queue()
        self._to_answer = asyncio.Queue()
        self._from_broker = asyncio.Queue()
        self._up, self._down = Wire(self._speed), Wire(self._speed)

    async def run(self, client_socket):
        writers = []
        try:
            from_client, to_client = await self._accept(client_socket)
            writers.append(to_client)
            from_broker, to_broker = await asyncio.open_connection(*self.address)
            writers.append(to_broker)
            async with asyncio.TaskGroup() as group:
                group.create_task(self._read_requests(from_client, client_socket))
                group.create_task(self._forward_requests(to_broker))
                group.create_task(self._read_replies(from_broker))
                group.create_task(self._deliver_replies(to_client))
        except* (Cut, OSError):
            pass
        finally:
            await abort(*writers)

    def _speed(self):
        return self._proxy.speed_to(self.address)

    async def _accept(self, client_socket):
        loop, reader = asyncio.get_running_loop(), asyncio.StreamReader(_WINDOW)
        protocol = asyncio.StreamReaderProtocol(reader)
        transport, _ = await loop.connect_accepted_socket(
            lambda: protocol, client_socket, ssl=self._proxy.tls
        )
        if self._proxy.tls:
            transport.set_read_buffer_limits(2 * _WINDOW)
        return reader, asyncio.StreamWriter(transport, protocol, reader, loop)

    async def _read_request(self, from_client, client_socket):
        size = int.from_bytes(await from_client.readexactly(4))
        speed = self._speed()
        if speed.bytes_per_second is None or speed.buffered:
            return await from_client.readexactly(size)
        with contextlib.suppress(OSError):
            client_socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2 * _WINDOW)
        frame = bytearray()
        while len(frame) < size:
            frame += await from_client.readexactly(await self._up.take(size - len(frame)))
        return bytes(frame)

    async def _read_requests(self, from_client, client_socket):
        with contextlib.suppress(*_CLOSED):
            while True:
                frame = await self._read_request(from_client, client_socket)
                api, version, correlation_id, client_id, message = messages.decode_request(frame)
                origin = client_id, self._number, self._proxy.node_at(self.address)
                exchange = Exchange(
                    api.name, version, correlation_id, *origin, time.monotonic(), message
                )
                self._proxy.exchanges.append(exchange)
                if not self.swallowing:
                    faults = self._proxy.claim_faults(exchange)
                    self._to_forward.put_nowait((exchange, faults, frame))
        # What the client sent before it left still reaches the broker, as on a real network.
        self._to_forward.put_nowait(None)

    async def _forward_requests(self, to_broker):
        while item := await self._to_forward.get():
            exchange, faults, frame = item
            left = len(frame) if self._speed().buffered else 0
            while left:
                left -= await self._up.take(left)
            await self._up.travel(exchange.time)
            for fault in faults:
                if not fault.on_reply:
                    await fault.apply(exchange)
            if exchange.reply is None:
                await self._write(to_broker, _framed(frame))
            if exchange.api != "Produce" or exchange.message.acks != 0:
                self._to_answer.put_nowait((exchange, faults))
        self._to_answer.put_nowait(None)

    async def _read_replies(self, from_broker):
        with contextlib.suppress(*_CLOSED):
            while True:
                self._from_broker.put_nowait((await _read_frame(from_broker), time.monotonic()))
        if not self.swallowing:
            self._to_answer.put_nowait(None)
        self._from_broker.put_nowait(None)

    async def _deliver_replies(self, to_client):
        while item := await self._to_answer.get():
            exchange, faults = item
            api = messages.API_BY_NAME[exchange.api]
            if exchange.reply is None:
                if not (arrival := await self._from_broker.get()):
                    if self.swallowing:
                        continue
                    break
                frame, answered_at = arrival
                await self._down.travel(answered_at)
                exchange.reply = decode_response(api, exchange.version, memoryview(frame))
                self._proxy.rewrite(exchange)
            for fault in faults:
                if fault.on_reply:
                    await fault.apply(exchange)
            identity = api, exchange.version, exchange.correlation_id
            rest = memoryview(_framed(messages.encode_response(*identity, exchange.reply)))
            while rest:
                size = await self._down.take(len(rest))
                await self._write(to_client, rest[:size])
                rest = rest[size:]
        raise Cut

    async def _write(self, writer, data):
        # A side that has gone is noticed by its reader, after what it had already sent.
        if not self.swallowing and not writer.is_closing():
            writer.write(data)
            with contextlib.suppress(OSError):
                await writer.drain()
