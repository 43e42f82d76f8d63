import json
import signal

import pytest

from aiokafkalite import Admin, ShareConsumer, TopicPartition
from aiokafkalite.cli._terminal import duration
from aiokafkalite.cli._watch import Trend
from tests.cli.helpers import fill, numbers
from tests.cli.test_consume import HOSTILE, SPELLED
from tests.support.real import unique_name

WATCH = "groups", "describe", "--watch", "--interval", 0.1


def figures(trend, at, *partitions):
    report = {
        "lag": sum(lag or 0 for _, lag in partitions),
        "partitions": [
            {"topic": "t", "partition": index, "end_offset": end, "lag": lag}
            for index, (end, lag) in enumerate(partitions)
        ],
    }
    trend.add(report, at)
    return report["write_rate"], report["read_rate"], report["seconds_left"]


def test_rates_cover_the_last_half_minute():
    trend = Trend()
    assert figures(trend, 0, (1000, 1000)) == (None, None, None)
    assert figures(trend, 10, (1100, 800)) == (10, 30, 40)
    assert figures(trend, 40, (1400, 1100)) == (10, 0, None)
    assert figures(trend, 70, (1400, 0)) == (0, 36.667, 0)
    assert [*map(duration, (0.2, 200, 90_000))] == ["1 s", "3 min 20 s", "1 d 1 h"]


def test_a_partition_that_comes_or_goes_is_no_burst():
    trend = Trend()
    figures(trend, 0, (100, 100))
    assert figures(trend, 1, (100, 90), (5000, 10)) == (0, 10, 10)
    assert figures(trend, 2, (100, 80), (None, None)) == (0, 10, None)


async def test_a_pipe_gets_lines_until_its_reader_leaves(cli, embedded):
    await fill(embedded, "t", numbers(10))
    async with Admin(bootstrap_servers=embedded.bootstrap_servers) as admin:
        await admin.alter_group_offsets("g", {TopicPartition("t", 0): 0})
        process = cli.start(*WATCH, "g")
        assert process.stdout.readline().endswith(b" lag 10\n")
        assert process.stdout.readline().endswith(b"read 0.0/s, not catching up\n")
        await admin.alter_group_offsets("g", {TopicPartition("t", 0): 6})
    assert next(line for line in process.stdout if b"lag 4" in line).endswith(b" s left\n")
    process.stdout.close()
    cli.finish(process).check()


async def test_a_terminal_is_redrawn_and_restored(cli, embedded):
    embedded.add_partitions("t", 40)
    await fill(embedded, "t", numbers(777), partition=39)
    async with Admin(bootstrap_servers=embedded.bootstrap_servers) as admin:
        await admin.alter_group_offsets(HOSTILE, {TopicPartition("t", i): 0 for i in range(40)})
    terminal = cli.terminal(*WATCH, HOSTILE)
    terminal.answer(b"not catching up", b"")
    terminal.process.send_signal(signal.SIGINT)
    screen = terminal.screen(130)
    assert SPELLED in screen
    assert ["t", "39", "777", "0.0", "0.0", "-"] in map(str.split, screen.splitlines())
    assert "and 24 more" in screen
    assert screen.rindex("\x1b[?25h") > screen.rindex("\x1b[?25l")


@pytest.mark.min_kafka("4.2")
async def test_a_share_group_is_watched_and_deleted(cli, broker):
    topic, group, servers = await broker.create_topic(1), unique_name(), broker.bootstrap_servers
    await fill(broker, topic, numbers(5))
    async with Admin(bootstrap_servers=servers) as admin:
        await admin.alter_configs(group=group, config={"share.auto.offset.reset": "earliest"})
    async with ShareConsumer(topic, group_id=group, bootstrap_servers=servers) as worker:
        records = await worker.poll(30)
        process = cli.on(broker).start(*WATCH, group, "--json")
        reports = map(json.loads, process.stdout)
        assert next(each for each in reports if each["lag"] == 5)["type"] == "share"
        assert "member" in cli("groups", "delete", group, "--yes").error()
        worker.accept(records)
    last = next(each for each in reports if each["lag"] == 0)
    assert (last["read_rate"] > 0, last["seconds_left"]) == (True, 0)
    assert cli("groups", "delete", group, "--yes", "--json").json()["deleted"]
    assert group in cli.finish(process).error()
