"""What type checkers must infer. It is checked, never run; they must refuse the marked lines."""

from collections.abc import Awaitable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, assert_type
from uuid import UUID

from aiokafkalite import (
    ArrowBatch,
    Consumer,
    ConsumerRecord,
    Delivery,
    Producer,
    ShareConsumer,
    TopicPartition,
    sync,
)
from aiokafkalite.serializers import (
    Avro,
    ByTopic,
    ByType,
    Deserializer,
    Float64,
    Int64,
    Json,
    MsgPack,
    Protobuf,
    Raw,
    SchemaRegistry,
    SerializationContext,
    String,
    Thrift,
    Uuid,
)


@dataclass
class Order:
    id: int


class Plain:
    def serialize(self, value: Order, context: SerializationContext) -> bytes:
        return b"%d" % value.id

    def deserialize(self, data: bytes, context: SerializationContext) -> Order:
        return Order(int(data))


class Async:
    async def serialize(self, value: Order, context: SerializationContext) -> bytes:
        return b"%d" % value.id

    async def deserialize(self, data: bytes, context: SerializationContext) -> Order:
        return Order(int(data))


class Cached:
    def deserialize(self, data: bytes, context: SerializationContext) -> Order | Awaitable[Order]:
        return load(data) if data else load_later(data)


def dump(value: Order) -> bytes:
    return b"%d" % value.id


def load(data: bytes) -> Order:
    return Order(int(data))


async def dump_later(value: Order) -> bytes:
    return dump(value)


async def load_later(data: bytes) -> Order:
    return load(data)


def load_either(data: bytes) -> Order | int:
    return load(data) if data else 0


def consumers(registry: SchemaRegistry) -> None:
    assert_type(Consumer("t"), Consumer[bytes, bytes])
    assert_type(Consumer(value_deserializer=None), Consumer[bytes, bytes])
    assert_type(Consumer(key_deserializer=String()), Consumer[str, bytes])
    assert_type(Consumer(key_deserializer=load_later), Consumer[Order, bytes])
    assert_type(Consumer(value_deserializer=Plain()), Consumer[bytes, Order])
    assert_type(Consumer(value_deserializer=Async()), Consumer[bytes, Order])
    assert_type(Consumer(value_deserializer=load), Consumer[bytes, Order])
    assert_type(Consumer(value_deserializer=load_later), Consumer[bytes, Order])
    assert_type(Consumer(value_deserializer=load_either), Consumer[bytes, Order | int])
    assert_type(Consumer(value_deserializer=lambda data: data.decode()), Consumer[bytes, str])
    assert_type(Consumer(value_deserializer=Float64()), Consumer[bytes, float])
    assert_type(Consumer(value_deserializer=Json(Order)), Consumer[bytes, Order])
    assert_type(Consumer(value_deserializer=Json(list[Order])), Consumer[bytes, list[Order]])
    assert_type(Consumer(value_deserializer=Json(Order, registry=registry)), Consumer[bytes, Order])
    assert_type(Consumer(value_deserializer=Json(Order | int)), Consumer[bytes, Order | int])
    assert_type(Json(), Json[Any])
    assert_type(Consumer(value_deserializer=Cached()), Consumer[bytes, Order])
    declared: Deserializer[Order] = Json(Order)
    assert_type(Consumer(value_deserializer=declared), Consumer[bytes, Order])
    assert_type(Consumer(value_deserializer=MsgPack(Order)), Consumer[bytes, Order])
    assert_type(Consumer(value_deserializer=Protobuf(Order)), Consumer[bytes, Order])
    assert_type(Consumer(value_deserializer=Thrift(Order)), Consumer[bytes, Order])
    assert_type(Consumer(value_deserializer=Avro("long")), Consumer[bytes, Any])
    assert_type(Consumer(value_deserializer=Avro(registry=registry)), Consumer[bytes, Any])
    assert_type(Consumer(value_deserializer=Avro(type=Order)), Consumer[bytes, Order])
    assert_type(Consumer(value_deserializer=Avro(Path("a"), type=Order)), Consumer[bytes, Order])
    either = Avro(type=Order | int, registry=registry)
    assert_type(Consumer(value_deserializer=either), Consumer[bytes, Order | int])
    untyped: Avro = Avro({"type": "long"}, "double")
    assert_type(Consumer(value_deserializer=untyped), Consumer[bytes, Any])
    assert_type(
        Consumer(key_deserializer=Async(), value_deserializer=Uuid()), Consumer[Order, UUID]
    )
    Consumer(value_deserializer=dump)  # refused


@dataclass
class Refund:
    cents: int


async def routes(registry: SchemaRegistry) -> None:
    orders, refunds = Json(Order, registry=registry), Json(Refund, registry=registry)
    same = ByTopic({"a": orders, "b": MsgPack(Order)}, default=load_later)
    assert_type(Consumer(value_deserializer=same), Consumer[bytes, Order])
    assert_type(Consumer(key_deserializer=ByTopic({"a": String()})), Consumer[str, bytes])
    assert_type(Consumer(value_deserializer=ByType({Order: orders})), Consumer[bytes, Order])
    topics = ByTopic[Order | Refund]({"a": orders, "b": refunds})
    assert_type(Consumer(value_deserializer=topics), Consumer[bytes, Order | Refund])
    events = ByType[Order | Refund]({Order: orders, Refund: refunds})
    assert_type(Consumer(value_deserializer=events), Consumer[bytes, Order | Refund])
    await Producer(value_serializer=events).send("t", Refund(1))
    await Producer(value_serializer=events).send("t", 1)  # refused
    await Producer(value_serializer=ByType({Order: orders, Refund: refunds})).send("t", Order(1))
    await Producer(value_serializer=ByTopic({"a": orders, "b": refunds})).send("b", Refund(1))
    await Producer(value_serializer=ByTopic({"a": dump, "b": None})).send("b", b"")
    Consumer(value_deserializer=ByTopic({"a": orders, "b": String(), "c": None}))
    ByTopic({"a": 1})  # refused


async def records() -> None:
    async with Consumer("t", key_deserializer=Int64(), value_deserializer=Json(Order)) as consumer:
        async for record in consumer:
            assert_type(record.key, int | None)
            assert_type(record.value, Order | None)
            assert_type(record.value, bytes | None)  # refused
        async for last in consumer.until_end():
            assert_type(last.value, Order | None)
        assert_type((await consumer.poll())[0].value, Order | None)
        assert_type((await consumer.getone()).value, Order | None)
    async for raw in Consumer("t"):
        assert_type(raw.value, bytes | None)


async def handlers() -> None:
    def store(records: list[ConsumerRecord[bytes, Order]]) -> None: ...
    async def bill(record: ConsumerRecord[bytes, Order]) -> None: ...

    consumer = Consumer("t", value_deserializer=Json(Order))
    await consumer.process(bill, retry_on=(OSError, TimeoutError), retry_delays=[0.5, 5])
    await consumer.process(lambda record: assert_type(record.value, Order | None))
    await consumer.process_batches(store, retry_on=OSError, retry_topics={"t.retry": 60})
    await consumer.process_batches(store, retry_on=lambda error: bool(error.args))
    await consumer.process_batches(bill)  # refused
    await consumer.process(store)  # refused
    await consumer.process(bill, executor=16)  # refused
    await Consumer("t").process_batches(store)  # refused


async def arrow() -> None:
    consumer, producer = Consumer(value_deserializer=Json(Order)), Producer(key_serializer=String())
    batch = await consumer.poll_arrow(1.0, max_records=None)
    assert_type(batch, ArrowBatch)
    assert_type(await producer.send_arrow("t", batch), Sequence[Delivery])
    await consumer.commit(batch)
    await producer.send_offsets_to_transaction(batch, consumer.group_metadata())
    await producer.send_arrow("t", [b"value"])  # refused


async def producers() -> None:
    async with Producer(key_serializer=String(), value_serializer=Json(Order)) as producer:
        await producer.send("t", Order(1), key="k")
        await producer.send("t", None)
        await producer.send("t", Raw(b"{}"), key=Raw(b"k"))
        await producer.send_many("t", [Raw(b"{}"), Order(1)], headers=[None, {"a": b"b"}])
        await producer.send("t", {"id": 1})  # refused
        await producer.send("t", Order(1), key=1)  # refused
        await producer.send_and_wait("t", b"")  # refused
        await producer.send_many("t", [1])  # refused
    await Producer(value_serializer=Avro("long")).send("t", {"id": 1})
    await Producer(value_serializer=Avro(type=Order)).send("t", Order(1))
    await Producer(value_serializer=Avro(type=Order)).send("t", {"id": 1})  # refused
    await Producer().send("t", b"value", key="text")
    await Producer().send("t", Order(1))  # refused
    assert_type(Producer(key_serializer=dump, value_serializer=Plain()), Producer[Order, Order])
    assert_type(Producer(key_serializer=Async(), value_serializer=Uuid()), Producer[Order, UUID])
    await Producer(value_serializer=dump_later).send("t", Order(1), key=b"")
    await Producer(value_serializer=dump_later).send("t", b"")  # refused
    Producer(value_serializer=load)  # refused


async def share_consumers() -> None:
    async with ShareConsumer("t", group_id="g", value_deserializer=Json(Order)) as consumer:
        async for record in consumer:
            assert_type(record, ConsumerRecord[bytes, Order])
            assert_type(record.delivery_count, int | None)
            consumer.release(record)
        consumer.accept(await consumer.poll())
        consumer.reject(1)  # refused
        await consumer.process(lambda record: assert_type(record.value, Order | None))
        await consumer.process(print, ordering="key")  # refused
    assert_type(ShareConsumer("t", group_id="g"), ShareConsumer[bytes, bytes])
    assert_type(ShareConsumer(value_deserializer=Async()), ShareConsumer[bytes, Order])
    ShareConsumer("t", group_id="g", auto_offset_reset="earliest")  # refused


def blocking_clients(admin: sync.Admin) -> None:
    producer = sync.Producer(value_serializer=Json(Order))
    assert_type(producer.send("orders", Order(1)).result(1).offset, int)
    producer.send("orders", 1)  # refused
    producer.flush()
    with sync.Consumer(value_deserializer=Json(Order)) as consumer:
        for record in consumer:
            assert_type(record, ConsumerRecord[bytes, Order])
            consumer.commit(record)
        assert_type(consumer.position(TopicPartition("orders", 0)), int)
        consumer.seek("orders", 0)  # refused
    assert_type(admin.list_topics(timeout=1), list[str])
    admin.create_topic("orders", partition=1)  # refused
