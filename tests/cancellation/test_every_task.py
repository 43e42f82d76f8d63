"""A program may end, and so cancel every task, in any iteration of its loop."""

import asyncio
import itertools
import logging

from aiokafkalite import Consumer, Producer


def test_asyncio_run_may_end_at_any_point_of_a_block(embedded_broker, caplog):
    kafka, settings = (
        embedded_broker.kafka,
        {"bootstrap_servers": embedded_broker.bootstrap_servers},
    )
    kafka.create_topic("orders")
    sent, clients = [], []

    async def serve(name, finished):
        producer = Producer(**settings)
        consumer = Consumer("orders", group_id=name, **settings)
        clients.extend([producer, consumer])
        async with producer, consumer:
            sent.append(await producer.send("orders", name))
            await consumer.wait_for_assignment()
        finished.append(name)

    async def main(turns, finished):
        task = asyncio.create_task(serve(f"after-{turns}", finished))
        for _ in range(turns):
            await asyncio.wait([task], timeout=0.0002)
        return task

    for step in itertools.count():
        task = asyncio.run(main(step + step**3 // 2000, finished := []))
        assert finished or task.cancelled()
        if finished:
            break
    assert len(sent) > 1
    assert [each.result().offset for each in sent] == list(range(len(kafka.records("orders"))))
    assert all(repr(each).endswith(("new>", "stopped>")) for each in clients)
    assert [each.message for each in caplog.records if each.levelno >= logging.WARNING] == []
