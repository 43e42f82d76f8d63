import asyncio
import gc

import pytest

from aiokafkalite import Admin, Client, Consumer, Producer, TopicPartition
from tests.producer.helpers import committed_values, logged_values, numbered, producer_for
from tests.support.waiting import eventually

LOOPS = ["asyncio", "uvloop"]


@pytest.mark.parametrize(
    ("loop", "style", "way"),
    [
        ("asyncio", "iterating", "exit"),
        ("asyncio", "iterating", "return"),
        ("asyncio", "iterating", "cancel-all"),
        ("asyncio", "processing", "exit-on-the-loop"),
        ("asyncio", "serving", "ctrl-c"),
        ("uvloop", "iterating", "ctrl-c"),
        ("uvloop", "processing", "cancel-all"),
        ("uvloop", "serving", "exit"),
    ],
)
async def test_open_blocks_flush_commit_and_leave(real_broker, play, loop, style, way):
    source, target = [await real_broker.create_topic() for _ in range(2)]
    async with producer_for(real_broker) as producer:
        # Under `process`, three handlers are still at work when the end comes.
        await producer.send_many(source, numbered(13 if style == "processing" else 10))
    outcome = await play("endings", loop, "end", style, way, source, target)
    assert outcome.check() == ("cleaned up\n" if style == "iterating" else "")
    assert await logged_values(real_broker, target) == numbered(10)
    async with Admin(bootstrap_servers=real_broker.bootstrap_servers) as admin:
        assert (await admin.group_offsets(source))[TopicPartition(source, 0)].offset == 10
        assert not (await admin.describe_group(source)).members


async def test_a_task_that_cancels_and_awaits_all_others_loses_nothing(real_broker, play):
    topic = await real_broker.create_topic()
    assert (await play("endings", "asyncio", "cancel_from_inside", topic)).check() == ""
    assert await logged_values(real_broker, topic) == numbered(10)


async def test_a_callback_that_exits_does_not_keep_the_others_from_running(real_broker, play):
    topic = await real_broker.create_topic()
    assert (await play("endings", "asyncio", "exit_in_a_callback", topic)).check() == "1\n"


async def test_an_open_transaction_is_aborted_at_once(real_broker, play):
    topic = await real_broker.create_topic()
    assert (await play("endings", "asyncio", "leave_a_transaction_open", topic)).check() == ""
    assert await committed_values(real_broker, topic) == [b"committed"]


@pytest.mark.parametrize("loop", LOOPS)
@pytest.mark.parametrize("way", ["run", "open", "closed"])
async def test_records_without_a_stop_get_one_message(real_broker, play, loop, way):
    topic = await real_broker.create_topic(3)
    status, output = await play("endings", loop, "forget_to_stop", way, topic)
    assert status == 0, output
    [message] = [line for line in output.splitlines() if line.startswith("ERROR")]
    assert "137 record(s)" in message
    assert "stop()" in message
    assert "Traceback" not in output
    assert way != "closed" or output.index(message) < output.index("went on")


@pytest.mark.parametrize("kind", [Producer, Consumer, Admin, Client])
async def test_a_dropped_client_is_named_in_a_warning(embedded_broker, kind):
    client = kind(bootstrap_servers=embedded_broker.bootstrap_servers)
    await client.start()
    lifecycle, held = client._lifecycle, [client]
    del client
    with pytest.warns(ResourceWarning, match=f"This {kind.__name__} was dropped"):
        held.clear(), gc.collect()
    await lifecycle.stop(10)
    await eventually(lambda: len(asyncio.all_tasks()) == 1)
