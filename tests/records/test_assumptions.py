"""The compiled loops check what they assume of CPython, and give way to their twins if it fails."""

import subprocess
import sys
from pathlib import Path

import pytest

import aiokafkalite
from aiokafkalite._records import loops
from aiokafkalite.testing import EmbeddedKafka

pytestmark = pytest.mark.skipif(not loops.compiled, reason="the loops are not compiled")

DENY = """
from aiokafkalite._records import compiled
require = compiled.require
compiled.require = lambda holds, assumption: require(holds and {!r} not in assumption, assumption)
"""
SHIFT_THE_CLOCK = """
from aiokafkalite import _clock
monotonic = _clock.monotonic
_clock.monotonic = lambda: monotonic() + 1000
"""
ROUND_TRIP = """
import asyncio, sys
import aiokafkalite

async def main(servers, topic):
    async with aiokafkalite.Producer(bootstrap_servers=servers) as producer:
        await producer.send_and_wait(topic, b"value", b"key")
    settings = dict(bootstrap_servers=servers, auto_offset_reset="earliest")
    async with aiokafkalite.Consumer(topic, **settings) as consumer:
        async for record in consumer:
            print(aiokafkalite.compiled, record.key, record.value)
            break

asyncio.run(main(*sys.argv[1:]))
"""


def output_of(program, *arguments):
    return subprocess.run(
        [sys.executable, "-c", program, *arguments],
        cwd=Path(aiokafkalite.__file__).parents[1],
        stdout=subprocess.PIPE,
        text=True,
        check=True,
        timeout=60,
    ).stdout.strip()


def test_the_fields_of_a_record_are_found_at_one_offset_only():
    size = loops.unpack.ConsumerRecord.__basicsize__
    offsets = [*range(-64, size + 64), -sys.maxsize, sys.maxsize]
    assert sum(map(loops.unpack.has_fields_at, offsets)) == 1


@pytest.mark.parametrize(
    "assumption",
    [
        "reference count",
        "async slots",
        "am_send",
        "tp_name",
        "follow its timestamp",
        "attributes in tp_dict",
        "added to tp_dict",
    ],
)
def test_one_failed_check_puts_all_three_twins_in_use(assumption):
    report = """
from aiokafkalite._records.loops import compiled, handover, pack, unpack
print(compiled, *(each.__name__.split(".")[-2] for each in (handover, pack, unpack)))
"""
    assert output_of(DENY.format(assumption) + report) == "False pure pure pure"


@pytest.mark.parametrize(
    ("prelude", "is_compiled"),
    [("", True), (DENY.format("added to tp_dict"), False), (SHIFT_THE_CLOCK, False)],
    ids=["nothing fails", "the last check fails", "the clocks differ"],
)
def test_clients_work_whatever_the_checks_find(prelude, is_compiled):
    with EmbeddedKafka() as kafka:
        output = output_of(prelude + ROUND_TRIP, kafka.bootstrap_servers, "orders")
    assert output == f"{is_compiled} b'key' b'value'"
