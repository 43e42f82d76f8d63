import asyncio

from aiokafkalite import Consumer, Producer, TopicPartition
from tests.cli.helpers import committed, fill, values
from tests.cli.test_admin import rows
from tests.support.real import unique_name
from tests.support.waiting import eventually

REPLAY = "replay", "dead", "-g", "g"


def notes(topic, partition, error):
    fields = {"topic": topic, "partition": partition, "attempts": 1, "error.type": error}
    return [(f"dead_letter.{name}", str(value).encode()) for name, value in fields.items()]


async def test_dead_letters_go_back_once_even_if_they_fail_again(cli, broker):
    topic, dead, group = await broker.create_topic(2), await broker.create_topic(1), unique_name()
    await fill(broker, topic, [b"1", b"2", None], key=b"k", partition=1, headers={"own": "x"})
    seen = []

    def handle(record):
        seen.append(record)
        raise KeyError if record.value else TypeError

    servers, arguments = broker.bootstrap_servers, ("replay", dead, "--group", group, "--json")
    async with (
        Producer(bootstrap_servers=servers) as producer,
        Consumer(topic, bootstrap_servers=servers, auto_offset_reset="earliest") as consumer,
    ):
        work = asyncio.create_task(
            consumer.process(handle, dead_letter_topic=dead, producer=producer)
        )
        await eventually(lambda: consumer.metrics().records_dead_lettered == 3)
        preview = cli.on(broker)(*arguments, "--dry-run").json()
        counts = [(each["origin"], each["error"], each["records"]) for each in preview["errors"]]
        assert counts == [(topic, "KeyError", 2), (topic, "TypeError", 1)]
        assert await committed(broker, group) == {}
        assert (await asyncio.to_thread(cli, *arguments)).json() == preview | {"dry_run": False}
        await eventually(lambda: consumer.metrics().records_dead_lettered == 6)
        await consumer.stop()
        await work
    fields = [(r.partition, r.key, r.value, r.headers[0]) for r in seen]
    assert fields[3:] == fields[:3]
    assert await committed(broker, group) == {0: 3}
    assert cli(*arguments, "--dry-run").json()["records"] == 3


async def test_the_first_set_of_headers_has_the_origin_and_the_last_the_error(cli, embedded):
    embedded.create_topic("dead", 1)
    embedded.add_partitions("t", 3)
    headers = notes("t", 2, "Old") + notes("elsewhere", 0, "\x1b[2JNew")
    await fill(embedded, "dead", [b"twice"], headers=headers)
    await fill(embedded, "dead", [b"shrunk"], key=b"k", headers=notes("t", 9, "Old"))
    assert ["t", r"\x1b[2JNew", "1"] in rows(cli(*REPLAY).check().decode())
    found = {record.value: record for record in embedded.records("t")}
    assert found.keys() == {b"twice", b"shrunk"}
    assert (found[b"twice"].partition, list(found[b"twice"].headers)) == (2, headers)


async def test_a_record_of_unknown_origin_stops_it_until_told_what_to_do(cli, embedded):
    embedded.create_topic("dead", 1)
    for value in ("t", None, "gone", "dead", "no name!", "t"):
        await fill(embedded, "dead", [str(value)], headers=value and notes(value, 0, "E"))
    assert b"4 with no known origin would stop" in cli(*REPLAY, "--dry-run").check()
    assert embedded.request_count("JoinGroup") == 0
    assert "offset 1 of dead-0 was not replayed: it has no" in cli(*REPLAY).error()
    assert "'gone' does not exist" in cli(*REPLAY, "--default-origin", "t").error()
    assert embedded.committed("g") == {TopicPartition("dead", 0): 2}
    outcome = cli(*REPLAY, "--skip-unknown", "--json").json()
    assert (outcome["records"], outcome["unknown"]) == (1, 3)
    assert values(embedded) == [b"t", b"None", b"t"]
    assert len(values(embedded, "dead")) == 6
