import signal

import pytest

from tests.cli.helpers import fill, numbers
from tests.share.queues import Queue, make_queue
from tests.support.real import unique_name
from tests.support.waiting import eventually


@pytest.mark.min_kafka("4.2")
async def test_a_share_group_is_read_shown_reset_and_deleted(cli, broker):
    queue = Queue(broker, await broker.create_topic(), group := unique_name())
    await queue.write(6)
    read = "consume", queue.topic, "--share", "-g", group
    assert cli.on(broker)(*read, "--from-beginning", "-n", 2).check() == b"0\n1\n"
    found = cli("groups", "describe", group, "--json").json()
    assert (found["type"], found["state"], found["lag"]) == ("share", "Empty", 4)
    cli("groups", "reset", group, "--to-offset", 5, "--execute").check()
    assert await queue.remaining() == [(b"5", 1)]
    assert cli("groups", "delete", group, "--yes", "--json").json()["deleted"]
    assert group in cli("groups", "delete", group, "--yes").error()


async def test_only_what_a_stalled_pipe_took_is_accepted(cli, embedded_broker, tmp_path):
    queue = await make_queue(embedded_broker, values := numbers(300, 1000))
    (config := tmp_path / "c.properties").write_text(
        "session.timeout.ms=45000\nenable.auto.commit=true\ngroup.id=app"
    )
    arguments = queue.topic, "--share", "-g", queue.group, "--config", config
    process = cli.on(embedded_broker).start("consume", *arguments)
    first = process.stdout.readline()
    process.send_signal(signal.SIGTERM)
    outcome = cli.finish(process)
    printed = (first + outcome.out).split()
    assert (outcome.status, printed) == (143, values[: len(printed)])
    assert 0 < len(printed) < 300
    assert [value for value, _ in await queue.remaining()] == values[len(printed) :]


async def test_a_group_that_exists_keeps_its_start(cli, embedded_broker, embedded):
    await fill(embedded, "t", [b"old"])
    async with Queue(embedded_broker, "t", "g").member() as member:
        await member.wait_for_assignment()
    process = cli.start("consume", "t", "--share", "-g", "g", "--from-beginning")
    await fill(embedded, "t", [b"new"])
    assert process.stdout.readline() == b"new\n"
    await eventually(lambda: embedded.committed("g") == {("t", 0): 2})
    process.stdout.close()
    outcome = cli.finish(process)
    assert (outcome.status, outcome.err.count("goes on from where it is")) == (0, 1)
    assert embedded.request_count("IncrementalAlterConfigs") == 0


def test_what_a_share_group_cannot_do_is_refused(cli, embedded):
    assert "--group" in cli("consume", "t", "--share").error(2)
    assert "--until-end" in cli("consume", "t", "--share", "-g", "g", "--until-end").error(2)
    assert "missing" in cli("consume", "missing", "--share", "-g", "g").error()
