"""A large frame gets the memory of an earlier one, but only once nothing can see that."""

import tracemalloc

import pytest

from aiokafkalite._net.frames import FrameBuffer, ReplyMemory

SIZE = 256 * 1024


def receive(frames, body):
    data = memoryview(len(body).to_bytes(4) + body)
    while data:
        count = min(len(data), len(space := frames.space()))
        space[:count], data = data[:count], data[count:]
        found = list(frames.received(count))
    return found[0]


def test_memory_is_reused_only_when_no_view_of_it_is_left():
    frames = FrameBuffer(10**6)
    piece = receive(frames, b"a" * SIZE)[-10:]
    first = piece.obj
    second = receive(frames, b"b" * SIZE)
    assert (piece, second.obj is first) == (b"a" * 10, False)
    del piece
    third = receive(frames, b"c" * (SIZE - 100))
    assert third.obj is first
    assert (second, third) == (b"b" * SIZE, b"c" * (SIZE - 100))


@pytest.mark.parametrize("size", [10, SIZE // 4, SIZE * 3 // 4, 2 * SIZE])
def test_idle_memory_goes_at_the_next_frame_that_cannot_use_it(size):
    memory = ReplyMemory()
    frames, other = FrameBuffer(10**6, memory), FrameBuffer(10**6, memory)
    tracemalloc.start()
    try:
        held = [receive(frames, bytes(SIZE)) for _ in range(3)]
        held.clear()
        held.append(receive(frames if size == 10 else other, bytes(size)))
        assert tracemalloc.get_traced_memory()[0] < size + SIZE // 8
    finally:
        tracemalloc.stop()
