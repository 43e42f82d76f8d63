"""Waits out deadlines while time is frozen. Nothing is imported before that."""

import asyncio

from freezegun import freeze_time

from .common import KAFKA, play, run


def frozen(topic):
    async def main():
        import aiokafkalite

        async with (
            aiokafkalite.Producer(**KAFKA, linger_ms=50) as producer,
            aiokafkalite.Consumer(
                topic, group_id=topic, auto_offset_reset="earliest", **KAFKA
            ) as consumer,
        ):
            await consumer.wait_for_assignment()
            assert await consumer.poll(timeout=0.3) == []
            await asyncio.gather(*[await producer.send(topic, b"lingering") for _ in range(3)])
            _, _, stamp = [record.timestamp async for record in consumer.until_end()]
            with freeze_time("2100-01-01", real_asyncio=True):
                assert await consumer.poll(timeout=0.05) == []
                # Kafka refuses a timestamp that is far ahead of its own clock.
                await producer.send_and_wait(topic, b"later", timestamp_ms=stamp)
                assert (await anext(consumer)).value == b"later"
        print("compiled:", aiokafkalite.compiled)

    with freeze_time("2020-01-01", real_asyncio=True):
        run(main())


if __name__ == "__main__":
    play(globals())
