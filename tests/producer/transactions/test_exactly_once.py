"""examples/exactly_once.py, run as a process and killed, with librdkafka judging its output."""

import asyncio
import contextlib
import os
import random
import signal
import statistics
import sys
import time

import pytest

from aiokafkalite._codes import ErrorCode
from tests.producer.helpers import committed_values, producer_for, written_values
from tests.support.nodes import KafkaNodes
from tests.support.programs import ROOT, run_python
from tests.support.proxy import FaultProxy
from tests.support.real import RealCluster, unique_name

EXAMPLE = ROOT / "examples" / "exactly_once.py"

# The example relies on stable offsets and static membership's fencing (KIP-447).
pytestmark = pytest.mark.min_kafka("2.5")


class Pipeline:
    def __init__(self, kafka, source, sink):
        self.kafka, self.source, self.sink = kafka, source, sink
        self.arguments = EXAMPLE, "--input", source, "--output", sink, "--group", unique_name()
        self.count = 0

    @classmethod
    async def on(cls, kafka):
        return cls(kafka, await kafka.create_topic(3), await kafka.create_topic(3))

    async def feed(self, count):
        values = [b"order %d" % number for number in range(self.count, self.count + count)]
        self.count += count
        async with producer_for(self.kafka) as producer:
            await producer.send_many(self.source, values, keys=values)

    @contextlib.asynccontextmanager
    async def running(self):
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, *self.arguments, "--follow", "--batch", "20"),
            env={**os.environ, "KAFKA_BOOTSTRAP_SERVERS": self.kafka.bootstrap_servers},
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
        )
        try:
            yield process
        finally:
            if process.returncode is None:
                process.kill()
            await process.communicate()

    async def finish(self, through=None):
        servers = (through or self.kafka).bootstrap_servers
        output = (await run_python(*self.arguments, cwd=ROOT, servers=servers)).check()
        expected = [b"ORDER %d" % number for number in range(self.count)]
        assert sorted(await committed_values(self.kafka, self.sink)) == sorted(expected)
        return output


async def next_commit(process):
    """Return the seconds that it took."""
    started = time.monotonic()
    await asyncio.wait_for(process.stdout.readuntil(b"Committed"), 60)
    return time.monotonic() - started


async def kill_repeatedly(kafka, kills):
    chance, pipeline = random.Random(kills), await Pipeline.on(kafka)
    startup = None
    for _ in range(kills):
        await pipeline.feed(500)
        async with pipeline.running() as process:
            # Pauses are shares of what this machine takes, so that they spread on any machine.
            if startup and chance.random() < 0.2:  # While it takes over from the run before.
                await asyncio.sleep(startup * chance.uniform(0.6, 1))
            else:
                startup = await next_commit(process)
                times = [await next_commit(process) for _ in range(chance.randint(2, 6))]
                await asyncio.sleep(statistics.mean(times) * chance.uniform(0, 2))
        assert process.returncode == -signal.SIGKILL
    await pipeline.finish()
    return pipeline


async def test_the_example_survives_being_killed(real_cluster):
    await kill_repeatedly(real_cluster, 3)


@pytest.mark.exhaustive
@pytest.mark.timeout(600)
@pytest.mark.parametrize("version", [1, 2])
async def test_the_example_survives_twenty_kills(java, version):
    feature = f"--feature=transaction.version={version}"
    with (
        KafkaNodes(3, format_arguments=[feature]) as nodes,
        contextlib.closing(RealCluster(nodes)) as kafka,
    ):
        pipeline = await kill_repeatedly(kafka, 20)
        aborted = len(await written_values(kafka, pipeline.sink)) - pipeline.count
        print(f"{pipeline.count} records came out once each; {aborted} more were aborted")
        assert aborted > 0, "no kill fell inside a transaction"
        await fence(pipeline)
        await pipeline.feed(1)
        async with FaultProxy(kafka.bootstrap_servers) as proxy:
            await pipeline.finish(proxy)
        assert bool(proxy.requests("AddPartitionsToTxn")) == (version == 1)


async def fence(pipeline):
    await pipeline.feed(4000)
    async with pipeline.running() as first:
        await next_commit(first)
        await pipeline.finish()
        output, _ = await asyncio.wait_for(first.communicate(), 60)
    assert first.returncode == 1
    # Its consumer is replaced as well, and may hear of that first.
    assert b"ProducerFencedError" in output or b"FencedInstanceIdError" in output


async def test_a_second_instance_fences_the_first(real_broker):
    await fence(await Pipeline.on(real_broker))


async def test_the_example_rewinds_after_an_abort_or_a_doubt(real_broker, real_proxy):
    pipeline = await Pipeline.on(real_broker)
    await pipeline.feed(1200)
    real_proxy.reject("TxnOffsetCommit", ErrorCode.ILLEGAL_GENERATION)
    real_proxy.set_error(
        "EndTxn", ErrorCode.UNKNOWN_SERVER_ERROR, when=lambda each: each.message.committed
    )
    assert (await pipeline.finish(real_proxy)).count("Rewinding") == 2
