"""What makes sending cheap changes nothing that an application sees."""

import asyncio
import random
import socket

import msgspec
import pytest

from aiokafkalite import errors
from aiokafkalite._net.outbox import Outbox
from aiokafkalite.serializers import Json, MsgPack, Raw, String
from tests.producer.helpers import logged, logged_values, numbered, producer_for, warm_producer


class Order(msgspec.Struct):
    id: object


async def test_lone_records_go_within_their_await_and_crowds_go_together(proxy, topic):
    async def requests_begun_by_an_await():
        waiting = (await producer.send(topic, b"a")).__await__()
        before = producer.metrics().network.requests
        future = next(waiting)
        begun = producer.metrics().network.requests - before
        await asyncio.wait([future])
        waiting.close()
        return begun

    async with warm_producer(proxy, topic) as producer:
        assert [await requests_begun_by_an_await() for _ in range(6)] == [0, 0, 0, 1, 1, 1]
        counts = []
        for _ in range(2):
            before = len(proxy.requests("Produce"))
            await asyncio.gather(*(producer.send_and_wait(topic, each) for each in numbered(20)))
            counts.append(len(proxy.requests("Produce")) - before)
    assert counts == [2, 1]


async def test_without_linger_a_lone_record_goes_within_send(broker, topic):
    async with warm_producer(broker, topic, linger_ms=0) as producer:
        begun = []
        for value in numbered(6):
            before = producer.metrics().network.requests
            delivery = await producer.send(topic, value)
            begun.append(producer.metrics().network.requests - before)
            await delivery
    assert begun == [0, 0, 0, 1, 1, 1]
    assert await logged_values(broker, topic) == numbered(6)


@pytest.mark.parametrize("linger_ms", [None, 0])
async def test_a_lone_record_is_retried_and_expires_like_any(broker, proxy, topic, linger_ms):
    settings = {"linger_ms": linger_ms, "delivery_timeout_ms": 1000}
    async with warm_producer(proxy, topic, **settings) as producer:
        for value in numbered(12):
            if value == b"5":
                proxy.drop_reply("Produce")
            await producer.send_and_wait(topic, value)
        proxy.black_hole()
        with pytest.raises(errors.DeliveryError, match="may have been written"):
            await producer.send_and_wait(topic, b"lost")
    assert await logged_values(broker, topic) == numbered(12)


async def test_reused_buffers_carry_only_their_own_records(broker, proxy, topic):
    generator = random.Random(0)
    values = [generator.randbytes(generator.randrange(9000)) for _ in range(400)]
    settings = {"batch_size": 40_000, "buffer_memory": 400_000}
    async with warm_producer(proxy, topic, **settings) as producer:
        proxy.drop_reply("Produce", when=lambda _: len(proxy.requests("Produce")) > 15)
        await producer.send_many(topic, values)
        await producer.flush()
        spares = producer._lifecycle.core.accumulator.memory._spares
        assert 0 < len(spares) <= 10
        assert producer.metrics().buffer_used_bytes == 0
    assert await logged_values(broker, topic) == values


@pytest.mark.parametrize("is_async", [False, True])
async def test_a_serializer_is_called_once_for_each_record(broker, topic, is_async):
    calls = []

    def encode(item):
        calls.append(item)
        data = bytearray(b"%d" % item) if item % 3 else b"%d" % item
        return asyncio.sleep(0, data) if is_async and item % 2 else data

    hooks = {"key_serializer": encode, "value_serializer": encode}
    async with producer_for(broker, batch_size=200, **hooks) as producer:
        for number in range(100):
            await producer.send(topic, 1000 + number // 2, number)
    pairs = [(number, 1000 + number // 2) for number in range(100)]
    assert calls == [item for pair in pairs for item in pair]
    assert [(int(each.key), int(each.value)) for each in await logged(broker, topic)] == pairs


@pytest.mark.parametrize(
    ("serializer", "good", "bad"),
    [
        (Json(Order), Order(1), [Order(object()), {"id": 1}, b"{}"]),
        (Json(), {"id": 1}, [{"id": object()}, b"{}"]),
        (MsgPack(Order), Order(1), [Order(object()), {"id": 1}]),
        (String(), "é", ["\ud800", 5]),
    ],
    ids=["Json(Order)", "Json", "MsgPack", "String"],
)
async def test_an_open_batch_takes_and_refuses_the_same(broker, topic, serializer, good, bad):
    async with producer_for(broker, value_serializer=serializer) as producer:
        await producer.send(topic, good)
        for value in bad:
            await producer.send(topic, good)
            with pytest.raises(errors.SerializationError, match=f"value_serializer .* '{topic}'"):
                await producer.send(topic, value)
        await producer.send(topic, Raw(b"raw"))
    expected = [serializer.serialize(good)] * (len(bad) + 1)
    assert await logged_values(broker, topic) == [*expected, b"raw"]


async def test_a_full_socket_gets_every_piece_in_order():
    class Writer(asyncio.Protocol):
        def pause_writing(self):
            outbox.pause()

        def resume_writing(self):
            outbox.resume()

    loop, generator, received = asyncio.get_running_loop(), random.Random(0), bytearray()
    sizes = [0, 1, 9, 4096, 300_000] * 3 + [5] * 3000
    frames = [[generator.randbytes(size) for size in some] for some in ([3], sizes, sizes[:9])]
    ours, theirs = socket.socketpair()
    with theirs:
        theirs.setblocking(False)
        transport, _ = await loop.create_connection(Writer, sock=ours)
        outbox = Outbox(transport, transport)
        for pieces in frames:
            outbox.write(pieces, sum(map(len, pieces)))
        assert outbox.is_congested
        assert transport.get_write_buffer_size() <= 4096
        expected = b"".join(piece for pieces in frames for piece in pieces)
        while len(received) < len(expected):
            received += await loop.sock_recv(theirs, 50_000)
        transport.close()
    assert received == expected
