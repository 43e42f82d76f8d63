import re

from aiokafkalite import Admin, Consumer, TopicPartition
from tests.cli.helpers import committed, fill, numbers
from tests.cli.test_consume import HOSTILE, SPELLED
from tests.support.real import unique_name


def rows(screen):
    return [line.split() for line in re.sub(r"\x1b\[[01]m", "", screen).split("\n")]


async def test_the_life_of_a_topic(cli, broker):
    topic = unique_name()
    cli.on(broker)("topics", "create", topic, "--partitions", 2, "--set", "retention.ms=-1").check()
    cli("topics", "add-partitions", topic, "--total", 3).check()
    await fill(broker, topic, numbers(4), partition=2)
    found = cli("topics", "describe", topic, "--json").json()
    assert found["config"] == {"retention.ms": "-1"}
    assert [each["end_offset"] for each in found["partitions"]] == [0, 0, 4]
    assert [topic, "3", "1"] in rows(cli("topics", "list").check().decode())
    assert cli("topics", "delete", topic, "-y", "--json").json()["deleted"]
    async with Admin(bootstrap_servers=broker.bootstrap_servers) as admin:
        assert topic not in await admin.list_topics()


async def test_altering_a_topic_changes_all_or_nothing(cli, broker):
    topic = unique_name()
    alter = "topics", "alter", topic
    async with Admin(bootstrap_servers=broker.bootstrap_servers) as admin:
        await admin.create_topic(topic, config={"max.message.bytes": 5000})
        slip = cli.on(broker)(*alter, "--set", "retention.ms=7", "--unset", "max.mesage.bytes")
        assert "did you mean 'max.message.bytes'" in slip.error()
        changes = "--set", "cleanup.policy=compact,delete", "--unset", "max.message.bytes"
        assert "soon" in cli(*alter, *changes, "--set", "retention.ms=soon").error()
        table = rows(cli(*alter, *changes).check().decode())
        settings = await admin.describe_configs(topic)
    assert ["cleanup.policy", "delete", "compact,delete", "topic"] in table
    assert ["max.message.bytes", "5000", settings["max.message.bytes"].value, "default"] in table
    assert [name for name in settings if settings[name].source.name == "TOPIC"] == [
        "cleanup.policy"
    ]


def test_deleting_asks_on_a_terminal_and_refuses_elsewhere(cli, embedded):
    assert "--yes" in cli("topics", "delete", "t", input=b"y\n").error(2)
    terminal = cli.terminal("topics", "delete", "t")
    terminal.answer(b"[y/N]", b"\n")
    assert "t was not deleted" in terminal.screen(1)
    assert embedded.request_count("DeleteTopics") == 0
    terminal = cli.terminal("topics", "delete", "t")
    terminal.answer(b"[y/N]", b"y\n")
    assert terminal.screen().endswith("Deleted t\n")
    assert embedded.request_count("DeleteTopics") == 1


async def test_deleting_a_group_asks_too(cli, embedded):
    async with Admin(bootstrap_servers=embedded.bootstrap_servers) as admin:
        await admin.alter_group_offsets("g", {TopicPartition("t", 0): 0})
    assert "--yes to delete the group" in cli("groups", "delete", "g", input=b"y\n").error(2)
    assert embedded.committed("g")
    terminal = cli.terminal("groups", "delete", "g")
    terminal.answer(b"[y/N]", b"y\n")
    assert terminal.screen().endswith("Deleted g\n")
    assert not embedded.committed("g")


def test_a_partition_without_a_leader_is_shown(cli, embedded):
    embedded.move_leader("t", 0, None)
    assert rows(cli.terminal("topics", "describe", "t").screen())[2][:2] == ["0", "-"]


async def test_reset_previews_then_applies_within_the_log(cli, broker):
    topic, group = await broker.create_topic(2), unique_name()
    await fill(broker, topic, numbers(10), partition=0)
    first, second = TopicPartition(topic, 0), TopicPartition(topic, 1)
    async with Admin(bootstrap_servers=broker.bootstrap_servers) as admin:
        await admin.delete_records({first: 2})
        await admin.alter_group_offsets(group, {first: 6, second: 0})
    preview = cli.on(broker)("groups", "reset", group, "--to-offset", 99, "--json").json()
    assert [each["new_offset"] for each in preview["partitions"]] == [10, 0]
    assert await committed(broker, group) == {0: 6, 1: 0}
    table = cli("groups", "reset", group, topic, "--shift-by", -5, "--execute").check()
    assert [topic, "0", "6", "2", "2", "10"] in rows(table.decode())
    assert await committed(broker, group) == {0: 2, 1: 0}
    assert cli("groups", "describe", group, "--json").json()["lag"] == 8


async def test_lag_is_shown_although_a_partition_has_no_leader(cli, embedded_broker, embedded):
    topic = await embedded_broker.create_topic(2)
    await fill(embedded_broker, topic, numbers(4), partition=0)
    async with Admin(bootstrap_servers=embedded.bootstrap_servers) as admin:
        await admin.alter_group_offsets("g", {TopicPartition(topic, i): 1 for i in range(2)})
    embedded.move_leader(topic, 1, None)
    outcome = cli("groups", "describe", "g")
    assert outcome.status == 0
    assert [topic, "0", "1", "4", "3", "-"] in rows(outcome.out.decode())
    assert [topic, "1", "1", "-", "-", "-"] in rows(outcome.out.decode())
    assert b"leaves out 1 of the partitions" in outcome.out


async def test_a_live_group_with_hostile_names(cli, embedded):
    servers = embedded.bootstrap_servers
    async with Consumer(
        "t", bootstrap_servers=servers, group_id=HOSTILE, client_id="\x1bc[b]"
    ) as c:
        await c.wait_for_assignment()
        assert [SPELLED, "classic", "Stable"] in rows(cli.terminal("groups", "list").screen())
        found = rows(cli.terminal("groups", "describe", HOSTILE).screen())
        assert ["t", "0", "-", "0", "0", r"\x1bc[b]"] in found
        assert all(word.isprintable() for row in found for word in row)
        error = cli("groups", "reset", HOSTILE, "t", "--to-latest", "--execute").error()
        assert f"'{SPELLED}' is in use" in error
