import asyncio
import logging
import threading

import confluent_kafka
import pytest

from tests.share.queues import make_queue, processing
from tests.support.peers.java import parse_records
from tests.support.waiting import eventually


def work_as_confluent(settings, topic, accepted, leaving):
    with confluent_kafka.ShareConsumer(settings, logger=logging.getLogger("peer")) as consumer:
        consumer.subscribe([topic])
        while not leaving.is_set():
            if messages := [each.value() for each in consumer.poll(0.05)]:
                assert not any(consumer.commit_sync().values())
                accepted += messages


@pytest.mark.min_kafka("4.2")
async def test_each_record_is_accepted_once_by_ours_javas_or_confluents(real_broker, java_peer):
    queue, sent, leaving = await make_queue(real_broker), [], threading.Event()
    ours, javas, confluents = accepted = [], [], []
    settings = {
        "bootstrap.servers": real_broker.bootstrap_servers,
        "group.id": queue.group,
        "max.poll.records": 5,
    }

    def on_java_records(_, data):
        javas.extend(record.value for record in parse_records(data))

    async def write_more():
        batch = [b"%d" % (len(sent) + number) for number in range(20)]
        sent.extend(batch)
        await queue.write(batch, batch_size=1)
        await eventually(lambda: sum(map(len, accepted)) >= len(sent))
        return min(map(len, accepted)) >= 20

    number, java = java_peer.begin("share", on_java_records, topic=queue.topic, settings=settings)
    confluent = asyncio.create_task(
        asyncio.to_thread(work_as_confluent, settings, queue.topic, confluents, leaving)
    )
    try:
        async with processing(consumer := queue.member(), lambda r: ours.append(r.value)):
            await eventually(write_more, 60)
            await consumer.commit()
    finally:
        leaving.set()
        await java_peer.call("leave", member=number)
        await asyncio.gather(java, confluent)
    assert sorted(ours + javas + confluents) == sorted(sent)
    assert await queue.remaining() == []
