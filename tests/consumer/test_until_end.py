"""`until_end` says so when it leaves records out, and only then."""

import pytest

from aiokafkalite import Producer
from tests.consumer.helpers import consumer_for, to_end, warnings, write
from tests.support.real import unique_name


@pytest.mark.parametrize("group_id", [None, "group"])
async def test_starting_after_all_records_is_explained(broker, topic, caplog, group_id):
    await write(broker, topic, 10)
    settings = {"auto_offset_reset": "latest", "group_id": group_id and unique_name(group_id)}
    async with consumer_for(broker, topic, **settings) as consumer:
        assert await to_end(consumer) == []
    (warning,) = warnings(caplog, "until_end")
    assert f"{topic}-0" in warning.message
    assert "auto_offset_reset" in warning.message


@pytest.mark.parametrize("reason", ["empty", "sought", "committed"])
async def test_an_empty_result_that_was_asked_for_is_not(broker, topic, tp, caplog, reason):
    await write(broker, topic, 0 if reason == "empty" else 10)
    settings = {"auto_offset_reset": "latest", "group_id": unique_name("group")}
    async with consumer_for(broker, **settings) as consumer:
        if reason == "committed":
            await consumer.commit({tp: 10})
        consumer.subscribe(topic)
        if reason == "sought":
            await consumer.seek_to_end()
        assert await to_end(consumer) == []
    assert not warnings(caplog, "until_end")


async def test_stopping_at_an_open_transaction_is_explained(broker, topic, caplog):
    servers = broker.bootstrap_servers
    async with Producer(bootstrap_servers=servers, transactional_id=unique_name()) as producer:
        await producer.begin_transaction()
        await producer.send_and_wait(topic, b"open")
        await write(broker, topic, 10)
        async with consumer_for(broker, topic) as consumer:
            assert await to_end(consumer) == []
    (warning,) = warnings(caplog, "until_end")
    assert "open transaction" in warning.message
    assert "isolation_level" in warning.message
