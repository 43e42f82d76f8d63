import random
import signal

import pytest

from aiokafkalite import Admin, Consumer, Producer, TopicPartition
from aiokafkalite.errors import InvalidRecordError
from aiokafkalite.partitioners import murmur2
from aiokafkalite.testing import EmbeddedKafka
from tests.cli.helpers import committed, fill, numbers, values
from tests.support.real import unique_name
from tests.support.waiting import eventually

COPY = "copy", "t", "u", "-g", "g"
T0 = TopicPartition("t", 0)


@pytest.fixture
def kafka(embedded):
    embedded.create_topic("u", 1)
    return embedded


def ending(outcome):
    """The status and the last line. Only lines of progress may come before that."""
    *progress, last = outcome.err.splitlines()
    assert outcome.out == b""
    assert all(" copied, " in line for line in progress), progress
    return outcome.status, last


async def read(broker, topic):
    servers = broker.bootstrap_servers
    async with Consumer(topic, bootstrap_servers=servers, auto_offset_reset="earliest") as consumer:
        found = sorted([r async for r in consumer.until_end()], key=lambda r: r.partition)
    return [(r.partition, r.key, r.value, r.headers, r.timestamp) for r in found]


async def test_whole_committed_records_are_copied_once(cli, broker, tmp_path):
    source, target, group = unique_name(), unique_name(), unique_name()
    servers = broker.bootstrap_servers
    async with Admin(bootstrap_servers=servers) as admin:
        for topic in (source, target):
            await admin.create_topic(topic, 2, config={"max.message.bytes": 3_000_000})
    settings = {"transactional_id": group, "max_request_size": 2**24, "compression_type": "gzip"}
    async with Producer(bootstrap_servers=servers, **settings) as producer:
        async with producer.transaction():
            await producer.send(source, b"\xff", b"k", 1, None, [("h", b"1"), ("h", None)])
            await producer.send(source, None, b"k", 0)
            await producer.send(source, b"", None, 1)
            await producer.send(source, random.randbytes(2_000_000), b"", 0)
            await producer.send(source, bytes(8_000_000), b"fits only compressed", 1)
        await producer.begin_transaction()
        await producer.send_and_wait(source, b"aborted", partition=0)
        await producer.abort_transaction()
        async with producer.transaction():
            await producer.send(source, b"last", partition=0)
    async with Consumer(bootstrap_servers=servers) as consumer:
        places = {TopicPartition(source, 0): 7, TopicPartition(source, 1): 4}
        while await consumer.end_offsets(places) != places:  # The markers follow the commit.
            await consumer.ping()
    (file := tmp_path / "c").write_text("isolation.level=read_uncommitted\nacks=0\ngroup.id=app")
    arguments = "copy", source, target, "--group", group, "--until-end", "--config", file
    assert ending(cli.on(broker)(*arguments)) == (0, "6 records copied")
    assert await committed(broker, group) == {0: 7, 1: 4}
    assert ending(cli(*arguments)) == (0, "0 records copied")
    assert await read(broker, target) == await read(broker, source)


async def test_keys_choose_the_partition_when_the_counts_differ(cli, embedded):
    embedded.add_partitions("t", 4)
    embedded.create_topic("u", 3)
    async with Producer(bootstrap_servers=embedded.bootstrap_servers) as producer:
        await producer.send_many("t", numbers(20), numbers(20), partition=1)
        await producer.send_many("t", numbers(5), partition=3)
    assert "too few for --keep-partition" in cli(*COPY, "--keep-partition").error()
    assert "key chooses" in cli.terminal(*COPY, "--until-end").screen()
    places = {r.key: r.partition for r in embedded.records("u")}
    assert places == {None: 0} | {key: (murmur2(key) & 0x7FFFFFFF) % 3 for key in numbers(20)}
    assert [r.value for r in embedded.records("u") if r.key is None] == numbers(5)


async def test_another_cluster_gets_nothing_of_the_sources(cli, embedded, tmp_path):
    await fill(embedded, "t", numbers(3))
    (ours := tmp_path / "ours").write_text("client.id=of-the-source")
    (theirs := tmp_path / "theirs").write_text("")
    arguments = "copy", "t", "t", "-g", "g", "--until-end", "--config", ours, "--to-config", theirs
    assert "No address for the target" in cli(*arguments).error(2)
    with EmbeddedKafka(topics={"t": 1}) as other:
        theirs.write_text(f"\ufeffbootstrap.servers={other.bootstrap_servers}\r\n", "utf-8")
        assert cli(*arguments).status == 0
    assert values(other) == values(embedded) == numbers(3)
    assert {request.client_id for request in other.requests()} == {"aiokafkalite"}
    assert (embedded.committed("g"), other.committed("g")) == ({T0: 3}, {})


async def test_what_would_do_harm_is_refused(cli, kafka):
    alias = "--to-bootstrap-servers", kafka.load_balancer()
    assert "onto itself" in cli("copy", "t", "t", "-g", "g", *alias).error()
    assert "topics create" in cli("copy", "t", "missing", "-g", "g").error()
    async with Consumer("t", bootstrap_servers=kafka.bootstrap_servers, group_id="g") as app:
        await app.wait_for_assignment()
        assert "in use by the client 'aiokafkalite'" in cli(*COPY).error()


async def test_a_refused_record_stops_the_copy_and_is_where_it_resumes(cli, kafka):
    records = [b"before", random.randbytes(1_500_000), b"after"]
    async with Admin(bootstrap_servers=kafka.bootstrap_servers) as admin:
        await admin.alter_configs("t", {"max.message.bytes": 2**21})
        async with Producer(bootstrap_servers=kafka.bootstrap_servers, max_request_size=2**21) as p:
            await p.send_many("t", records)
        error = cli(*COPY).error()
        assert "offset 1 of t-0 was not copied" in error
        assert "max.message.bytes" in error
        assert kafka.committed("g") == {T0: 1}
        await admin.alter_configs("u", {"max.message.bytes": 2**21})
    assert cli(*COPY, "--until-end").status == 0
    assert values(kafka, "u") == records


async def test_nothing_is_committed_past_a_failed_batch(cli, kafka):
    await fill(kafka, "t", numbers(2000, width=1000))
    kafka.fail("Produce", InvalidRecordError)
    assert "offset 0 of t-0 was not copied" in cli(*COPY, "--until-end").error()
    assert values(kafka, "u")
    assert kafka.committed("g") == {}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
async def test_a_signal_commits_the_records_under_way(cli, kafka, number):
    await fill(kafka, "t", numbers(5))
    held = kafka.hold("Produce")
    process = cli.start(*COPY)
    await eventually(lambda: values(kafka, "u") == numbers(5))
    process.send_signal(number)
    held.release()
    assert ending(cli.finish(process)) == (128 + number, "Interrupted: 5 records copied")
    assert (kafka.committed("g"), kafka.members("g")) == ({T0: 5}, [])


async def test_a_signal_commits_nothing_that_a_silent_target_has_not_acknowledged(cli, kafka):
    await fill(kafka, "t", numbers(5))
    kafka.hold("Produce", None, applied=False)
    process = cli.start(*COPY)
    await kafka.wait_for_requests("Produce", 2, timeout=30)
    process.terminate()
    assert ending(cli.finish(process)) == (143, "Interrupted: 0 records copied")
    assert (kafka.committed("g"), kafka.members("g")) == ({}, [])


async def test_a_kill_loses_nothing(cli, kafka):
    kafka.add_partitions("t", 2)
    kafka.add_partitions("u", 2)
    await fill(kafka, "t", [b"one"], partition=0)
    process = cli.start(*COPY)
    await eventually(lambda: values(kafka, "u"))
    stall = kafka.fail(
        "Produce", "NOT_ENOUGH_REPLICAS", None, where=lambda r: r.client_id != "test"
    )
    async with Producer(bootstrap_servers=kafka.bootstrap_servers, client_id="test") as producer:
        await producer.send("t", b"two", partition=1)
    await kafka.wait_for_requests("Produce", 4)
    await eventually(lambda: kafka.committed("g"))
    process.kill()
    process.wait()
    assert kafka.committed("g") == {T0: 1}
    stall.release()
    kafka.evict_member("g", *kafka.members("g"))  # As the end of its session would.
    assert cli(*COPY, "--until-end").status == 0
    assert values(kafka, "u") == [b"one", b"two"]


async def test_two_commands_share_the_work_and_repeat_nothing(cli, kafka, tmp_path):
    kafka.add_partitions("t", 2)
    kafka.add_partitions("u", 2)
    (file := tmp_path / "c").write_text("heartbeat.interval.ms=50")
    processes, sent = [cli.start(*COPY, "--config", file)], []
    async with Producer(bootstrap_servers=kafka.bootstrap_servers) as producer:

        async def send_until(condition):
            while not condition():
                assert len(sent) < 100_000
                sent.append(b"%d" % len(sent))
                await producer.send_and_wait("t", sent[-1], partition=len(sent) % 2)

        await send_until(lambda: kafka.members("g"))
        processes.append(cli.start(*COPY, "--config", file))
        await send_until(lambda: kafka.request_count("SyncGroup") >= 5)
    await eventually(lambda: sum(kafka.committed("g").values()) == len(sent))
    assert values(kafka, "u") == values(kafka, "t")
