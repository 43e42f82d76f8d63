import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest
from prometheus_client import CollectorRegistry

from aiokafkalite import errors
from aiokafkalite.integrations.prometheus import KafkaCollector
from aiokafkalite.serializers import Avro, Json, Raw, SchemaRegistry
from aiokafkalite.sync import Admin, Client, Consumer, Producer
from tests.support.real import unique_name
from tests.support.waiting import block_until
from tests.sync.conftest import read_all

embedded = pytest.mark.parametrize("broker", ["embedded"], indirect=True)


class Order(msgspec.Struct):
    id: int


@pytest.mark.parametrize("buffer_memory", [2**25, 20_000])
def test_each_threads_records_keep_their_order(servers, topic, buffer_memory):
    def send(thread):
        key = b"%d" % thread
        return [producer.send(topic, b"%d" % number, key) for number in range(1000)]

    with (
        Producer(buffer_memory=buffer_memory, **servers) as producer,
        ThreadPoolExecutor(6) as pool,
    ):
        sent = [[each.result(30) for each in sent] for sent in pool.map(send, range(6))]
        assert producer.metrics().buffer_used_bytes == 0
    records = read_all(servers, topic)
    for thread, places in enumerate(sent):
        own = [record for record in records if int(record.key) == thread]
        assert [int(record.value) for record in own] == list(range(1000))
        assert [record.offset for record in own] == [place.offset for place in places]


@embedded
def test_sends_do_not_cross_threads_and_callbacks_cross_by_the_batch(servers, topic, crossings):
    offsets, threads = [], set()

    def callback(metadata, error):
        offsets.append(metadata.offset)
        threads.add(threading.current_thread().name)

    with Producer(value_serializer=Json(Order), **servers) as producer:
        producer.send_and_wait(topic, Order(0), partition=1)
        crossings.clear()
        for number in range(2000):
            producer.send(topic, Order(number), partition=0, headers={"a": "b"}, callback=callback)
        assert len(crossings) < 5
        producer.flush()
        assert offsets == list(range(2000))
    assert threads == {"aiokafkalite-callbacks"}


@embedded
def test_a_record_goes_out_without_any_further_call(servers, topic):
    with Producer(**servers) as producer:
        for _ in range(3):
            block_until(producer.send(topic, b"").done, "the acknowledgement")


@embedded
def test_hooks_run_and_raise_in_the_thread_that_sends(servers, topic):
    threads = set()

    def serialize(value):
        threads.add(threading.current_thread())
        return b"%d" % (1 // value)

    def partitioner(topic, key, key_bytes, value, value_bytes, partitions):
        threads.add(threading.current_thread())
        return value

    with Producer(value_serializer=serialize, partitioner=partitioner, **servers) as producer:
        assert producer.send_and_wait(topic, 2).partition == 2
        many = producer.send_many(topic, (number for number in (2, 1)))
        assert [each.result().partition for each in many] == [2, 1]
        with pytest.raises(errors.SerializationError, match="ZeroDivisionError"):
            producer.send(topic, 0)
        with pytest.raises(errors.SerializationError):
            producer.send_many(topic, [1, 0])
    assert threads == {threading.current_thread()}
    assert len(read_all(servers, topic)) == 3


@embedded
def test_a_registry_is_asked_from_the_loop(servers, topic, schema_registry):
    avro = Avro(type=Order, registry=SchemaRegistry(schema_registry.url))
    with Producer(value_serializer=avro, **servers) as producer:
        producer.send(topic, Order(1), partition=0)
        producer.send_many(topic, [Order(2)], partition=0)
    with Consumer(topic, value_deserializer=avro, auto_offset_reset="earliest", **servers) as c:
        assert [record.value for record in c.until_end()] == [Order(1), Order(2)]


@embedded
def test_a_bad_record_is_refused_by_the_call_that_sends_it(servers, topic):
    with Producer(max_request_size=1000, max_block_ms=1000, **servers) as producer:
        producer.send_and_wait(topic, Raw(b"good"))
        for kind, arguments in [
            (errors.RecordTooLargeError, {"value": bytes(1000)}),
            (errors.InvalidPartitionError, {"partition": 3}),
            (errors.InvalidPartitionError, {"partition": -1}),
            (errors.ArgumentTypeError, {"value": 1}),
            (errors.ArgumentTypeError, {"headers": "a"}),
            (errors.ArgumentTypeError, {"callback": 1}),
            (errors.ArgumentError, {"timestamp_ms": -1}),
            (errors.InvalidTopicError, {"topic": "a b"}),
            (errors.ArgumentTypeError, {"topic": None}),
        ]:
            with pytest.raises(kind):
                producer.send(**{"topic": topic, **arguments})
    with pytest.raises(errors.ClientStateError, match="stopped"):
        producer.send(topic, b"late")
    assert len(read_all(servers, topic)) == 1


@embedded
def test_a_buffer_may_be_reused_once_send_returns(servers, topic):
    with Producer(**servers) as producer:
        value, headers = bytearray(b"0"), [("n", bytearray(b"0"))]
        for digit in b"123":
            value[0] = headers[0][1][0] = digit
            producer.send(topic, value, partition=0, headers=headers)
    found = [(record.value, record.headers[0][1]) for record in read_all(servers, topic)]
    assert found == [(b"1", b"1"), (b"2", b"2"), (b"3", b"3")]


@embedded
def test_failures_reach_the_delivery_a_callback_or_stop(broker, servers, topic):
    producer, heard = Producer(**servers), []
    producer.send_and_wait(topic, b"")
    broker.kafka.pause_broker(1)
    waited = producer.send(topic, b"waited")
    producer.send(topic, b"called", callback=lambda metadata, error: heard.append(error.value))
    producer.send(topic, b"watched").add_done_callback(lambda d: heard.append(d.exception().value))
    producer.send(topic, b"unseen")
    with pytest.raises(errors.KafkaTimeoutError, match="still on its way"):
        waited.result(0.01)
    with pytest.raises(errors.DeliveryError) as caught:
        producer.stop(0)
    assert caught.value.count == 2
    assert sorted(heard) == [b"called", b"watched"]
    assert waited.exception().value == b"waited"


@embedded
def test_a_removed_callback_is_not_called_and_sees_no_failure(broker, servers, topic):
    producer, removed, kept = Producer(**servers), [], []
    producer.send_and_wait(topic, b"")
    broker.kafka.pause_broker(1)
    dropped, watched = producer.send(topic, b"dropped"), producer.send(topic, b"watched")
    watched.add_done_callback(kept.append)
    for delivery in dropped, watched:
        delivery.add_done_callback(removed.append)
        assert delivery.remove_done_callback(removed.append) == 1
    assert (dropped.cancel(), dropped.cancelled()) == (False, False)
    with pytest.raises(errors.DeliveryError) as caught:
        producer.stop(0)
    assert (caught.value.count, caught.value.value) == (1, b"dropped")
    assert (removed, kept, watched.remove_done_callback(kept.append)) == ([], [watched], 0)


@embedded
def test_a_callback_may_send_even_while_stopping_but_not_flush(servers, topic):
    outcomes = []

    def callback(metadata, error):
        outcomes.append(producer.send_and_wait(topic, b"second").topic)
        with pytest.raises(errors.ClientStateError, match="callback") as caught:
            producer.flush()
        outcomes.append(caught.type)

    with Producer(**servers) as producer:
        producer.send(topic, b"first", callback=callback)
    assert outcomes == [topic, errors.ClientStateError]


def test_transactions_in_threads_commit_or_abort_as_a_whole(servers, topic):
    def transact(number):
        with producer.transaction():
            for _ in range(5):
                producer.send(topic, b"%d" % number)
            with pytest.raises(errors.ClientStateError, match="inside"), producer.transaction():
                pass
            with pytest.raises(errors.ClientStateError, match="outside"):
                outsider.submit(producer.send, topic, b"-1").result()
            if number % 2:
                raise LookupError

    producer = Producer(transactional_id=unique_name(), **servers)
    with producer, ThreadPoolExecutor(3) as pool, ThreadPoolExecutor(1) as outsider:
        ends = [each.exception() for each in [pool.submit(transact, n) for n in range(4)]]
        assert [type(end) for end in ends] == [type(None), LookupError] * 2
        with pytest.raises(errors.ClientStateError, match="No transaction"):
            producer.send(topic, b"-1")
        producer.begin_transaction()
        pool.submit(producer.send, topic, b"4").result()
        producer.commit_transaction()
    block_until(lambda: len(read_all(servers, topic)) >= 11, "the last marker")
    assert sorted(int(each.value) for each in read_all(servers, topic)) == [0] * 5 + [2] * 5 + [4]


@embedded
def test_it_works_where_a_loop_is_running(servers, topic):
    async def cell():
        with Producer(**servers) as producer:
            return producer.send_and_wait(topic, b"").offset, len(read_all(servers, topic))

    assert asyncio.run(cell()) == (0, 1)


@embedded
def test_a_dropped_producer_is_flushed_and_stopped(servers, topic):
    producer = Producer(linger_ms=20_000, **servers)
    producer.send(topic, b"")
    inner = producer._inner
    del producer
    block_until(lambda: "stopped" in repr(inner), "the stop")
    assert len(read_all(servers, topic)) == 1


def test_clients_share_a_client_and_a_collector(broker):
    config, topic = {"bootstrap.servers": broker.bootstrap_servers}, unique_name()
    client, registry = Client.from_config(config), CollectorRegistry()
    admin, producer = Admin(client=client), Producer.from_config(config, client=client)
    registry.register(KafkaCollector(producer, admin, client))
    assert admin.create_topic(topic, 2)
    with pytest.raises(errors.TopicAlreadyExistsError):
        admin.create_topic(topic)
    producer.send_and_wait(topic, b"")
    labels = {"client_id": producer._inner._settings["client_id"]}
    assert registry.get_sample_value("aiokafkalite_producer_records_sent_total", labels) == 1
    client.stop()
    assert "stopped" in repr(producer)
