"""What changes when records come faster than an iteration of the event loop can take them."""

import asyncio

import pytest

from aiokafkalite._producer.buffer.accumulator import RecordAccumulator
from aiokafkalite._producer.buffer.admission import Admission
from aiokafkalite._producer.buffer.failures import UnseenFailures
from aiokafkalite.types import PartitionInfo


def holding_batches(count, linger_ms, delivery_timeout_ms=120_000, on_due=lambda when: None):
    settings = {
        "batch_size": 16_384,
        "buffer_memory": 2**25,
        "max_request_size": 2**20,
        "linger_ms": linger_ms,
        "delivery_timeout_ms": delivery_timeout_ms,
    }
    accumulator = RecordAccumulator(settings, UnseenFailures(), on_due)
    partitions = [PartitionInfo("t", number, 1, (1,), (1,)) for number in range(count)]
    accumulator.describe("t", bytes(16), partitions, 0.0)
    for number in range(count):
        accumulator.append(accumulator.topics["t"], number, 10, (b"v", None, 0, (), None), 0.0)
    return accumulator


@pytest.mark.parametrize(
    ("batches", "linger_ms", "seconds"),
    [(6, None, 0.005), (1000, None, 0.2), (5000, 5, 0.25), (1000, 400, 0.4), (1000, 0, 0.0)],
)
async def test_many_batches_linger_longer_under_pressure(batches, linger_ms, seconds):
    accumulator = holding_batches(batches, linger_ms)
    accumulator.press(True)
    assert accumulator.linger == pytest.approx(seconds)


async def test_a_stretched_linger_leaves_most_of_a_short_delivery_timeout():
    accumulator = holding_batches(1000, None, delivery_timeout_ms=200)
    accumulator.press(True)
    assert accumulator.linger == pytest.approx(0.02)


async def test_the_sender_is_told_when_the_pressure_ends():
    calls = []
    accumulator = holding_batches(1000, None, on_due=calls.append)
    calls.clear()
    accumulator.press(True)
    accumulator.press(False)
    assert calls == [0.0]
    assert accumulator.linger == pytest.approx(0.005)


async def test_only_a_task_that_has_had_a_whole_slice_must_wait():
    accumulator = holding_batches(1, None)
    admission = Admission(accumulator, 1000)

    async def use_up_two_slices():
        answers = []
        for _ in range(2):
            answers.append(admission.admits(10))
            accumulator.packer.end_slice()
        return answers

    assert await asyncio.gather(use_up_two_slices(), use_up_two_slices()) == [[True, False]] * 2
