import threading
import time

import pytest

from aiokafkalite import RebalanceListener, TopicPartition, errors
from aiokafkalite.sync import Admin, Consumer, Producer, ShareConsumer
from tests.support.real import unique_name
from tests.support.waiting import block_until
from tests.sync.conftest import read_all

embedded = pytest.mark.parametrize("broker", ["embedded"], indirect=True)


def fill(servers, topic, count, partitions=(0,)):
    with Producer(**servers) as producer:
        for partition in partitions:
            producer.send_many(topic, [b"%d" % n for n in range(count)], partition=partition)


@pytest.fixture
def member(servers):
    return {"group_id": unique_name(), "auto_offset_reset": "earliest", **servers}


@embedded
def test_iteration_crosses_threads_by_the_batch_even_if_it_is_slow(servers, topic, crossings):
    fill(servers, topic, 3000)
    with Consumer(topic, auto_offset_reset="earliest", **servers) as consumer:
        crossings.clear()
        offsets = []
        for record in consumer.until_end():
            offsets.append(record.offset)
            if record.offset < 50:
                time.sleep(0.003)
        assert offsets == list(range(3000))
        assert len(crossings) < 30


def test_auto_commit_stops_at_the_record_in_hand(servers, topic, member):
    fill(servers, topic, 100)
    partition = TopicPartition(topic, 0)
    with Consumer(topic, auto_commit_interval_ms=10, **member) as consumer:
        for record in consumer:
            if record.offset == 40:
                block_until(lambda: consumer.committed(partition) == 40, "auto-commit")
                assert consumer.position(partition) == 41
                break
    with Consumer(topic, **member) as consumer:
        assert next(consumer).offset == 40
        assert [record.offset for record in consumer.poll(10, 2)] == [41, 42]
        assert consumer.commit_async().result(10)[partition].offset == 43


@embedded
def test_what_is_read_as_arrow_can_be_sent(servers, topic):
    fill(servers, topic, 5)
    with Consumer(topic, auto_offset_reset="earliest", **servers) as consumer:
        batch = consumer.poll_arrow(30)
    with Producer(**servers) as producer:
        deliveries = producer.send_arrow(topic, batch)
        assert [each.result().offset for each in deliveries[1:]] == [6, 7, 8, 9]


@embedded
def test_a_seek_or_a_pause_holds_from_the_next_step(servers, topic):
    fill(servers, topic, 10)
    with Consumer(auto_offset_reset="earliest", **servers) as consumer:
        consumer.assign(partition for partition in [TopicPartition(topic, 0)])
        records = iter(consumer)
        assert [next(records).offset for _ in range(3)] == [0, 1, 2]
        consumer.seek(TopicPartition(topic, 0), 1)
        assert next(records).offset == 1
        consumer.pause(TopicPartition(topic, 0))
        assert consumer.poll(0.01) == []
        threading.Timer(0.05, consumer.stop).start()
        assert list(records) == []


@pytest.mark.parametrize(
    "protocol", ["classic", pytest.param("consumer", marks=pytest.mark.min_kafka("4.0"))]
)
def test_a_rebalance_waits_for_the_loop_and_listeners_seek_and_commit(
    servers, topic, member, protocol
):
    fill(servers, topic, 10, range(3))
    events = []

    class Listener(RebalanceListener):
        def on_partitions_assigned(self, partitions):
            for partition in partitions if not events else ():
                first.seek(partition, 5)

        def on_partitions_revoked(self, partitions):
            first.commit_async(callback=lambda offsets, error: events.append(error))
            first.commit()
            events.append(threading.current_thread().name)

    quick = {"heartbeat_interval_ms": 100} if protocol == "classic" else {}
    settings = {"enable_auto_commit": False, "group_protocol": protocol, **quick, **member}
    with Consumer(**settings) as first, Consumer(**settings) as second:
        first.subscribe(topic, listener=Listener())
        held = next(first)
        assert held.offset == 5
        second.subscribe(topic)
        states = first._inner._assignment.states
        block_until(lambda: any(not each.is_readable for each in list(states.values())), "revoking")
        assert events == []
        block_until(lambda: (first.poll(0.05, 1), len(events) >= 2)[1], "the listener")
        assert events[:2] == [None, "aiokafkalite-hooks"]
        assert first.committed(TopicPartition(topic, held.partition)) > held.offset


@embedded
def test_heartbeats_go_on_while_a_listener_blocks(broker, topic, member):
    class Listener:
        def on_partitions_assigned(self, partitions):
            before = consumer.metrics().network.requests
            block_until(lambda: consumer.metrics().network.requests > before + 5, "heartbeats")
            done.set()

    done = threading.Event()
    with Consumer(group_protocol="classic", heartbeat_interval_ms=10, **member) as consumer:
        consumer.subscribe(topic, listener=Listener())
        assert done.wait(30)


def test_process_runs_handlers_in_threads_and_dead_letters(servers, topic, member):
    fill(servers, topic, 20)
    together, handled, dead = threading.Barrier(4), [], unique_name()
    with Admin(**servers) as admin:
        admin.create_topic(dead, 1)

    def handler(record):
        if record.offset < 4:
            together.wait(30)
        handled.append(record.offset)
        if len(handled) >= 20:
            consumer.stop()
        if record.offset == 0:
            raise LookupError

    with Producer(**servers) as producer, Consumer(topic, **member) as consumer:
        consumer.process(handler, 4, retries=0, dead_letter_topic=dead, producer=producer)
    assert sorted(handled) == list(range(20))
    assert [record.value for record in read_all(servers, dead)] == [b"0"]
    with Consumer(**member) as consumer:
        assert consumer.committed(TopicPartition(topic, 0)) == 20


@embedded
def test_process_batches_raises_the_handlers_error(servers, topic, member):
    fill(servers, topic, 10)
    sizes = []

    def store(records):
        sizes.append(len(records))
        if len(sizes) == 2:
            raise LookupError

    with Consumer(topic, **member) as consumer:
        with pytest.raises(LookupError):
            consumer.process_batches(store, max_records=4, max_wait=30, retries=0)
        assert (sizes, consumer.position(TopicPartition(topic, 0))) == ([4, 4], 4)


@embedded
def test_a_policy_may_call_a_client_but_a_deserializer_is_told_not_to(servers, topic):
    fill(servers, topic, 2)
    with Producer(**servers) as producer:
        producer.send_and_wait(topic, b"", partition=1)
        settings = {"auto_offset_reset": "earliest", **servers}
        with Consumer(value_deserializer=lambda _: producer.send(topic), **settings) as consumer:
            consumer.subscribe(topic)
            with pytest.raises(errors.ClientStateError, match="cannot be called from a deser"):
                consumer.getone()

        def policy(error):
            producer.send_and_wait(topic, b"7", partition=2)

        with Consumer(value_deserializer=int, on_deserialization_error=policy, **settings) as c:
            c.assign([TopicPartition(topic, 1), TopicPartition(topic, 2)])
            assert c.getone().value == 7


@pytest.mark.min_kafka("4.2")
@pytest.mark.parametrize("broker", ["real"], indirect=True)
def test_a_share_consumer_iterates_settles_and_processes(servers, topic):
    group, seen = unique_name(), []
    with Admin(**servers) as admin:
        admin.alter_configs(group=group, config={"share.auto.offset.reset": "earliest"})
    fill(servers, topic, 10)

    def handler(record):
        seen.append((record.offset, record.delivery_count > 1))
        consumer.stop()

    with ShareConsumer(topic, group_id=group, **servers) as consumer:
        for record in consumer:
            seen.append(record.offset)
            if len(seen) == 10:
                consumer.release(record)
                break
        consumer.commit()
        consumer.process(handler, concurrency=2)
    assert sorted(seen[:10]) == list(range(10))
    assert seen[10:] == [(record.offset, True)]
