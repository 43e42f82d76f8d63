import asyncio

import pytest

from aiokafkalite import Consumer, compiled
from tests.producer.helpers import producer_for
from tests.support.waiting import eventually


@pytest.mark.parametrize("loop", ["asyncio", "uvloop"])
async def test_deadlines_pass_while_time_is_frozen(real_broker, play, loop):
    topic = await real_broker.create_topic()
    assert (await play("clocks", loop, "frozen", topic)).check() == f"compiled: {compiled}\n"


def test_deadlines_follow_a_loop_whose_clock_jumps(embedded_broker):
    class Loop(asyncio.SelectorEventLoop):
        ahead = 0

        def time(self):
            return super().time() + self.ahead

    async def main():
        topic, patient = await embedded_broker.create_topic(), {"request_timeout_ms": 100_000}
        async with (
            producer_for(embedded_broker, linger_ms=15_000, **patient) as producer,
            Consumer(bootstrap_servers=embedded_broker.bootstrap_servers, **patient) as consumer,
        ):
            consumer.subscribe(await embedded_broker.create_topic())
            await consumer.wait_for_assignment()
            await producer.send(topic, b"first")
            await producer.flush()
            delivery = await producer.send(topic, b"lingering")
            polling = asyncio.create_task(consumer.poll(timeout=15))
            await eventually(lambda: consumer._lifecycle.core.poll_state._waiters)
            asyncio.get_running_loop().ahead = 16
            await asyncio.wait_for(asyncio.gather(polling, delivery), 8)

    with asyncio.Runner(loop_factory=Loop) as runner:
        runner.run(main())
