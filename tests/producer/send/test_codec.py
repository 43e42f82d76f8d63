"""The producer's short cuts give what the generated codec gives."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from aiokafkalite._producer.send import codec
from aiokafkalite._protocol.framing import decode_response, encode_request, request_header
from aiokafkalite._protocol.messages import produce
from aiokafkalite._protocol.primitives import MAX_ELEMENTS, Writer
from aiokafkalite._records import checksum, loops
from aiokafkalite.errors import ProtocolError
from tests.records.reading import TWINS
from tests.records.test_pack import load

VERSIONS = st.integers(produce.API.min_version, produce.API.max_version)
NAMES = st.text("aé.", min_size=1, max_size=3) | st.just("n" * 249)
SIZES = st.sampled_from([0, 61, 126, 127, 16_382, 16_383, 100_000])
BATCHES = st.lists(st.tuples(st.integers(0, 2**31 - 1), SIZES.map(bytearray)), max_size=3)


@pytest.fixture(params=TWINS, autouse=True, scope="module")
def twin(request):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(loops, "produce", load(request.param, "produce"))
        yield


@given(
    st.binary(min_size=61, max_size=90),
    st.tuples(st.integers(1, 2**31 - 1), st.integers(0, 2**63 - 1), st.integers(0, 2**63 - 1)),
    st.tuples(st.integers(-1, 2**63 - 1), st.integers(-1, 2**15 - 1), st.integers(-1, 2**31 - 1)),
    st.booleans(),
)
def test_the_twins_write_the_same_header(data, fields, stamp, is_transactional):
    def sealed(twin):
        batch = bytearray(data + b"spare room")
        twin.write_header(batch, len(data), *fields)
        twin.seal(batch, stamp, is_transactional, checksum.load())
        return batch

    assert sealed(loops.produce) == sealed(load("pure", "produce"))


def key_of(name, version):
    return name.encode().ljust(16)[:16] if version >= codec.FIRST_VERSION_WITH_IDS else name


@given(VERSIONS, st.none() | NAMES, st.dictionaries(NAMES, BATCHES | st.just([(1, b"")] * 130)))
def test_a_request_has_the_generated_codecs_bytes(version, transactional_id, topics):
    request = produce.ProduceRequest(transactional_id=transactional_id, acks=-1, timeout_ms=7)
    for name, batches in topics.items():
        data = [produce.PartitionProduceData(index=index, records=each) for index, each in batches]
        topic = produce.TopicProduceData(name=name, topic_id=key_of(name, 13), partition_data=data)
        request.topic_data.append(topic)
    keyed = {key_of(name, version): batches for name, batches in topics.items()}
    body = b"".join(codec.RequestEncoder(transactional_id, -1, 7).encode(version, keyed))
    frame = request_header(produce.API, version, 5, "é", len(body)) + body
    assert frame == b"".join(encode_request(request, version, 5, "é"))


ANSWERS = st.builds(
    produce.PartitionProduceResponse,
    index=st.integers(0, 5),
    error_code=st.sampled_from([0, 0, 0, 0, 6]),
    base_offset=st.integers(-1, 2**63 - 1),
    log_append_time_ms=st.integers(-1, 2**63 - 1),
    error_message=st.sampled_from([None, None, None, "why"]),
)
MANY = [produce.PartitionProduceResponse(index=index) for index in range(130)]


def frame_of(version, topics, throttle_time_ms):
    response = produce.ProduceResponse(throttle_time_ms=throttle_time_ms)
    for name, answers in topics:
        names = {"name": name, "topic_id": key_of(name, 13)}
        response.responses.append(
            produce.TopicProduceResponse(**names, partition_responses=answers)
        )
    writer = Writer(flexible=produce.API.is_flexible(version))
    writer.buffer += bytes(4)
    writer.tags()
    produce.write_produce_response(writer, response, version)
    return writer.buffer


def check(version, frame):
    arguments = produce.API, version, memoryview(frame), MAX_ELEMENTS
    try:
        response = decode_response(*arguments)
    except ProtocolError:
        with pytest.raises(ProtocolError):
            codec.decode_reply(*arguments)
        return
    reply = codec.decode_reply(*arguments)
    answers = [
        (topic.topic_id if version >= 13 else topic.name, each)
        for topic in response.responses
        for each in topic.partition_responses
    ]
    assert reply.throttle_time_ms == response.throttle_time_ms
    assert reply.refused == {(key, each.index): each for key, each in answers if each.error_code}
    assert {(k, i): place for k, at in reply.written.items() for i, place in at.items()} == {
        (key, each.index): (each.base_offset, each.log_append_time_ms)
        for key, each in answers
        if not each.error_code
    }


@given(
    VERSIONS,
    st.lists(st.tuples(NAMES, st.lists(ANSWERS, max_size=3) | st.just(MANY)), max_size=3),
    st.integers(0, 1000),
)
def test_a_reply_is_read_as_the_generated_codec_reads_it(version, topics, throttle_time_ms):
    check(version, frame_of(version, topics, throttle_time_ms))


@pytest.mark.parametrize("version", [9, 12, 13])
def test_so_is_a_reply_that_is_cut_short_or_has_any_byte_wrong(version):
    frame = frame_of(version, [("a", MANY[:2]), ("b", MANY[:1])], 3)
    assert loops.produce.decode_success(memoryview(frame), version >= 13) is not None
    for position in range(len(frame)):
        check(version, frame[:position])
        for byte in (0, 1, 2, 0x7F, 0x80, 0xFF):
            check(version, frame[:position] + bytes([byte]) + frame[position + 1 :])
