"""examples/postgres_sink.py, run as a process and killed, with the database as the judge."""

import asyncio
import random
import signal
import sys

import asyncpg
import pytest

from aiokafkalite import Producer
from tests.support.postgres import postgres
from tests.support.programs import ROOT, run_python
from tests.support.real import unique_name

KILLS, RECORDS_PER_RUN = 20, 300


@pytest.fixture
def database_url(monkeypatch):
    with postgres() as url:
        monkeypatch.setenv("DATABASE_URL", url)
        yield url


@pytest.mark.timeout(600)  # It starts Python 21 times.
async def test_each_row_is_there_once_after_twenty_kills(real_broker, database_url, monkeypatch):
    topic, servers = await real_broker.create_topic(3), real_broker.bootstrap_servers
    monkeypatch.setenv("KAFKA_BOOTSTRAP_SERVERS", servers)
    command = ROOT / "examples" / "postgres_sink.py", "--topic", topic, "--group", unique_name()
    values = [b"order %d" % number for number in range(KILLS * RECORDS_PER_RUN)]
    chance = random.Random(0)
    async with Producer(bootstrap_servers=servers) as producer:
        for start in range(0, len(values), RECORDS_PER_RUN):
            more = values[start : start + RECORDS_PER_RUN]
            await producer.send_many(topic, more, keys=more)
            await producer.flush()
            process = await asyncio.create_subprocess_exec(
                sys.executable, *command, "--follow", "--batch=10", stdout=asyncio.subprocess.PIPE
            )
            try:
                for _ in range(chance.randint(1, 8)):
                    await asyncio.wait_for(process.stdout.readuntil(b"Stored"), 60)
                await asyncio.sleep(chance.uniform(0, 0.005))  # To some point in a transaction.
            finally:
                process.kill()
                await process.communicate()
            assert process.returncode == -signal.SIGKILL
    (await run_python(*command, cwd=ROOT, servers=servers)).check()
    connection = await asyncpg.connect(database_url)
    rows = await connection.fetch("SELECT value FROM records")
    await connection.close()
    assert sorted(row["value"] for row in rows) == sorted(values)
