"""Calls and settings that are refused, each with its cause."""

from datetime import timedelta

import pytest

from aiokafkalite import Consumer, TopicPartition
from aiokafkalite.errors import (
    ArgumentError,
    ArgumentTypeError,
    ClientStateError,
    ConfigError,
    InvalidTopicError,
)
from tests.consumer.helpers import consumer_for, offsets, take, write

T0 = TopicPartition("t", 0)
OTHER = TopicPartition("t", 1)

BAD_CALLS = [
    (lambda c: c.poll(-1), ArgumentError, "timeout"),
    (lambda c: c.poll(float("nan")), ArgumentError, "timeout"),
    (lambda c: c.poll("1"), ArgumentTypeError, "timeout"),
    (lambda c: c.poll(1, 0), ArgumentError, "max_records"),
    (lambda c: c.poll(1, 2.5), ArgumentTypeError, "max_records"),
    (lambda c: c.getmany(timeout_ms=timedelta(seconds=1)), ArgumentTypeError, "timeout_ms"),
    (lambda c: c.getmany(timeout_ms=-1), ArgumentError, "timeout_ms"),
    (lambda c: c.getmany(1000), ArgumentTypeError, "TopicPartition"),
    (lambda c: c.getone(OTHER), ClientStateError, "t-1 is not assigned"),
    (lambda c: c.seek(OTHER, 0), ClientStateError, "t-1 is not assigned"),
    (lambda c: c.seek(T0, -1), ArgumentError, "offset"),
    (lambda c: c.seek(T0, 2**63), ArgumentError, "offset"),
    (lambda c: c.seek(T0, "1"), ArgumentTypeError, "offset"),
    (lambda c: c.seek("t", 1), ArgumentTypeError, "TopicPartition"),
    (lambda c: c.seek_to_end([T0, OTHER]), ClientStateError, "t-1 is not assigned"),
    (lambda c: c.seek_to_end("t"), ArgumentTypeError, "TopicPartition"),
    (lambda c: c.seek_to_timestamp(1.7e9), ArgumentTypeError, "milliseconds"),
    (lambda c: c.seek_to_timestamp(-1), ArgumentError, "milliseconds"),
    (lambda c: c.seek_to_committed(), ClientStateError, "group_id"),
    (lambda c: c.offsets_for_times([T0]), ArgumentTypeError, "map"),
    (lambda c: c.offsets_for_times({T0: -2}), ArgumentError, "milliseconds"),
    (lambda c: c.end_offsets([("t", -1)]), ArgumentError, "partition"),
    (lambda c: c.position(OTHER), ClientStateError, "not assigned"),
    (lambda c: c.highwater(OTHER), ClientStateError, "not assigned"),
    (lambda c: c.last_stable_offset(OTHER), ClientStateError, "not assigned"),
    (lambda c: c.pause(T0, OTHER), ClientStateError, "not assigned"),
    (lambda c: c.assign(["t"]), ArgumentTypeError, "TopicPartition"),
    (lambda c: c.assign([("a b", 0)]), InvalidTopicError, "a b"),
    (lambda c: c.subscribe("t"), ClientStateError, "unsubscribe"),
    (lambda c: c.subscribe(), ArgumentError, "either"),
    (lambda c: c.subscribe("t", pattern="t"), ArgumentError, "either"),
    (lambda c: c.subscribe(b"t"), ArgumentTypeError, "str"),
    (lambda c: c.subscribe(pattern="*"), ArgumentError, "regular expression"),
    (lambda c: c.subscribe("t", listener=print), ArgumentTypeError, "listener"),
]


async def test_bad_calls_name_their_cause_and_change_nothing(embedded):
    await write(embedded, "t", 3)
    async with consumer_for(embedded) as consumer:
        consumer.assign([T0])
        await take(consumer, 1)
        for call, kind, cause in BAD_CALLS:
            with pytest.raises(kind, match=cause):
                await call(consumer)
        assert offsets(await take(consumer, 2)) == [1, 2]


AWAITED = [
    lambda c: c.poll(0),
    lambda c: c.getone(),
    lambda c: c.getmany(),
    lambda c: aiter(c),
    lambda c: c.until_end(),
    lambda c: c.position(T0),
    lambda c: c.seek_to_end(),
    lambda c: c.end_offsets([T0]),
    lambda c: c.lag(),
    lambda c: c.wait_for_assignment(),
]
PLAIN = [lambda c: c.assign([T0]), lambda c: c.seek(T0, 0), lambda c: c.pause(T0)]


async def test_use_before_start_or_after_stop_raises(embedded):
    consumer = consumer_for(embedded)
    consumer.assign([T0])
    for call in AWAITED:
        with pytest.raises(ClientStateError, match="has not been started"):
            await call(consumer)
    await consumer.start()
    await consumer.stop()
    for call in AWAITED + PLAIN:
        with pytest.raises(ClientStateError, match="has been stopped"):
            await call(consumer)


def test_a_subscriber_cannot_assign():
    with pytest.raises(ClientStateError, match="unsubscribe"):
        Consumer("t", bootstrap_servers="127.0.0.1:9092").assign([T0])


@pytest.mark.parametrize(
    "setting",
    [
        {"auto_offset_reset": "smallest"},
        {"isolation_level": "committed"},
        {"on_deserialization_error": "ignore"},
        {"value_deserializer": "json"},
        {"max_poll_records": 0},
        {"fetch_min_bytes": -1},
        {"fetch_max_wait_ms": 2**31},
        {"fetch_buffer_bytes": 10},
        {"client_rack": "r" * 2**15},
        {"max_poll_record": 5},
    ],
    ids=lambda setting: next(iter(setting)),
)
def test_a_bad_setting_is_named(setting):
    with pytest.raises(ConfigError, match=next(iter(setting))):
        Consumer(bootstrap_servers="127.0.0.1:9092", **setting)
