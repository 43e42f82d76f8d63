"""A dead letter's headers, when it has been one before and when they make it too large."""

import pytest

from aiokafkalite.errors import KafkaError
from tests.support.waiting import eventually


async def fail(record):
    raise LookupError("é" * 3000)


async def dead_letter(scene, dead, producer_settings=None, **options):
    async with (
        scene.producer(**producer_settings or {}) as producer,
        scene.processing(fail, dead_letter_topic=dead, producer=producer, **options) as consumer,
    ):
        await eventually(lambda: consumer.metrics().records_dead_lettered)
    (letter,) = await scene.contents(dead)
    return letter


async def write(scene, value, headers=()):
    scene.topic = await scene.broker.create_topic()
    async with scene.producer() as producer:
        await producer.send(scene.topic, value, headers=headers)


def old_set(topic, attempts):
    notes = {"topic": topic, "partition": "3", "offset": "7", "timestamp": "1000", "group": "old"}
    notes |= {"attempts": attempts, "error.type": "KeyError", "error.message": "old"}
    return [(f"dead_letter.{name}", note.encode()) for name, note in notes.items()]


async def test_it_has_one_set_with_the_first_origin_and_the_total_of_attempts(scene, broker):
    damaged = [("dead_letter.attempts", None), ("dead_letter.attempts", b"\xff")]
    await write(scene, b"v", [("h", b"1"), *old_set("first", "2"), *old_set("next", "3"), *damaged])
    letter = await dead_letter(scene, await broker.create_topic(), retries=1)
    assert letter.headers == (
        ("h", b"1"),
        *old_set("first", "")[:4],
        ("dead_letter.group", scene.group.encode()),
        ("dead_letter.attempts", b"7"),
        ("dead_letter.error.type", b"LookupError"),
        ("dead_letter.error.message", ("é" * 2000).encode()),
    )


@pytest.mark.parametrize(("room", "headers", "text"), [(1000, 8, 400), (250, 3, 0)])
@pytest.mark.parametrize("limit", ["topic", "producer"])
async def test_headers_that_make_it_too_large_are_shortened(scene, limit, room, headers, text):
    await write(scene, value := b"v" * (20_000 - room))
    config = {"max.message.bytes": "20000"} if limit == "topic" else {}
    settings = {"max_request_size": 20_000, "batch_size": 1000} if limit == "producer" else {}
    letter = await dead_letter(scene, await scene.broker.create_topic(config=config), settings)
    notes = dict(letter.headers)
    assert (letter.value, notes["dead_letter.topic"]) == (value, scene.topic.encode())
    assert (len(notes), len(notes.get("dead_letter.error.message", b""))) == (headers, text)
    assert await scene.committed() == 1


async def test_a_transactional_producer_shortens_them_too(scene, broker):
    await write(scene, b"v" * 19_000)
    dead = await broker.create_topic(config={"max.message.bytes": "20000"})
    letter = await dead_letter(scene, dead, {"transactional_id": scene.group})
    assert len(dict(letter.headers)["dead_letter.error.message"]) == 400


async def test_a_record_that_still_does_not_fit_raises_with_what_to_do(scene, broker):
    await write(scene, b"v" * 30_000)
    dead = await broker.create_topic(config={"max.message.bytes": "20000"})
    async with scene.producer() as producer, scene.consumer() as consumer:
        with pytest.raises(KafkaError, match=r"offset 0 .* Raise that topic's max.message.bytes"):
            await consumer.process(fail, dead_letter_topic=dead, producer=producer)
    assert await scene.committed() == 0
