"""Which records `consume` prints: `--tail`, `--until` and the filters."""

import pytest

from aiokafkalite import Producer
from tests.cli.helpers import committed, fill, numbers
from tests.support.real import unique_name

NOON = 1748779200000


def printed(outcome):
    return outcome.check().decode().split()


async def test_tail_counts_records_and_not_offsets(cli, broker):
    topic = await broker.create_topic(3)
    await fill(broker, topic, ["short"], partition=1)
    async with Producer(
        bootstrap_servers=broker.bootstrap_servers, transactional_id=unique_name()
    ) as producer:
        for value in "abcd":
            async with producer.transaction():
                await producer.send(topic, value, partition=0)
        await producer.begin_transaction()
        for value in numbers(600):
            await producer.send(topic, value, partition=0)
        await producer.flush()
        await producer.abort_transaction()
        await producer.begin_transaction()  # Its first record waits for the last one's marker.
        await (await producer.send(topic, "aborted", partition=0))
        await producer.abort_transaction()
    outcome = cli.on(broker)("consume", topic, "--tail", 3)
    assert (outcome.status, sorted(outcome.out.split())) == (0, [b"b", b"c", b"d", b"short"])


async def test_tail_finds_the_last_that_pass_and_may_follow(cli, embedded):
    await fill(embedded, "t", ["first", "second"], key="ann")
    await fill(embedded, "t", numbers(1000), key="bob")
    await fill(embedded, "t", ["third"], key="ann")
    assert printed(cli("consume", "t", "--tail", 1, "--key", "cy")) == []
    process = cli.start("consume", "t", "--tail", 2, "--key", "ann", "--follow", "-n", 3)
    assert [process.stdout.readline() for _ in range(2)] == [b"second\n", b"third\n"]
    await fill(embedded, "t", ["other"], key="bob")
    await fill(embedded, "t", ["fourth"], key="ann")
    assert printed(cli.finish(process)) == ["fourth"]


async def test_until_ends_by_itself_and_commits_no_further(cli, broker):
    topic, group = await broker.create_topic(3), unique_name()
    async with Producer(bootstrap_servers=broker.bootstrap_servers) as producer:
        for minute in range(6):
            await producer.send(topic, str(minute), None, 0, NOON + minute * 60_000)
        await producer.send(topic, "early", None, 1, NOON - 1)
    read = "consume", topic, "--until", "2025-06-01T12:03Z"
    assert sorted(printed(cli.on(broker)(*read, "-g", group))) == ["0", "1", "2", "early"]
    assert await committed(broker, group) == {0: 3, 1: 1}
    assert printed(cli(*read, "--tail", 2, "-p", 0)) == ["1", "2"]
    assert printed(cli("consume", topic, "--since", read[-1], "--until", "2999-01-01")) == [*"345"]


async def test_filters_combine_and_a_group_commits_what_they_pass_over(cli, embedded):
    async with Producer(bootstrap_servers=embedded.bootstrap_servers) as producer:
        for key, value, headers in [
            ("a", "red-1", [("env", "test"), ("env", "live"), ("trace", None)]),
            ("a", "red-2", [("env", "test"), ("trace", "1")]),
            ("a", "red-3", [("env", "live")]),
            ("aa", "red-4", [("env", "live"), ("trace", "1")]),
            (None, "red-5", [("env", "live"), ("trace", "1")]),
            ("a", b"\xffblue-6", [("env", "live"), ("trace", "1")]),
            ("red", "7", [("env", "live"), ("trace", "1")]),
            ("red", None, [("env", "live"), ("trace", "1")]),
        ]:
            await producer.send("t", value, key, headers=headers)
    read = "consume", "t", "-g", "g", "--until-end", "--key", "a", "--key", "red"
    read += "--header", "env=live", "-H", "trace", "--grep", "(?i)^RED", "--grep", r"\d"
    assert printed(cli(*read, "-n", 2)) == ["red-1", "7"]
    assert embedded.committed("g") == {("t", 0): 7}
    assert printed(cli(*read)) == []
    assert embedded.committed("g") == {("t", 0): 8}


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ("--tail 1 -g g", "--group and --tail"),
        ("--until 1h --follow", "--follow and --until"),
        ("--since 1h --until 2h", "earlier than --until"),
        ("--grep (", "not a regular expression"),
        ("--use-registry", "No registry address"),
    ],
)
def test_options_that_make_no_sense_are_refused(cli, embedded, arguments, problem):
    assert problem in cli("consume", "t", *arguments.split()).error(2)
