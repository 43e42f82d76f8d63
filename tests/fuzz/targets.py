"""What the fuzzer calls. A target takes any bytes, and returns only if the outcome was allowed."""

import contextlib
import random
from collections.abc import Callable
from typing import NamedTuple
from unittest import mock

from aiokafkalite import PartitionInfo, TopicPartition
from aiokafkalite._net.frames import FrameBuffer
from aiokafkalite._protocol import consumer_protocol, sasl
from aiokafkalite._protocol.framing import decode_response
from aiokafkalite._protocol.messages.consumer_protocol import (
    ConsumerProtocolAssignment,
    ConsumerProtocolSubscription,
)
from aiokafkalite._records import batch, legacy, loops
from aiokafkalite._records.pure import produce as pure_produce
from aiokafkalite._records.pure import unpack as pure
from aiokafkalite.assignors import Member
from aiokafkalite.assignors._leader import BUILT_IN, run_assignor
from aiokafkalite.errors import (
    AuthenticationError,
    CorruptRecordError,
    ProtocolError,
    RecordTooLargeError,
)
from tests.fuzz import columns
from tests.producer.send import test_codec
from tests.protocol.samples import BODIES, filled
from tests.records.test_unpack_twins import random_records
from tests.support import batches

FRAME_LIMIT = 40_000
RESPONSES = [(body, v) for body in BODIES if body.side == "response" for v in body.versions]
TOPICS = {"t": [PartitionInfo("t", number, 1, (1,), (1,)) for number in range(4)]}
NONCE = "nonce"


class Target(NamedTuple):
    run: Callable[[bytes], object]
    """Returns something true if the bytes were accepted."""
    seeds: Callable[[], list[bytes]]


def _head(data, size):
    """Split off the first bytes, which choose how the rest is read."""
    return data[:size].ljust(size, b"\0"), data[size:]


def framing(data):
    """However the stream is cut, it gives the frames that reading it whole does."""
    (step, padding), stream = _head(data, 2)
    stream += bytes(padding * 160)  # To reach frames that outgrow the scratch buffer.
    expected, rest, is_sound = [], stream, True
    while len(rest) >= 4:
        size = int.from_bytes(rest[:4], signed=True)
        is_sound = 4 <= size <= FRAME_LIMIT
        if not is_sound or len(rest) < 4 + size:
            break
        expected.append(rest[4 : 4 + size])
        rest = rest[4 + size :]

    buffer, frames, was_refused = FrameBuffer(FRAME_LIMIT), [], False
    try:
        while stream:
            space = buffer.space()
            count = min(len(space), len(stream), 1 + step**2 + padding * 8)
            assert count, "no room for further bytes"
            space[:count], stream = stream[:count], stream[count:]
            for frame in buffer.received(count):
                frames.append(frame)
    except ProtocolError:
        was_refused = True
    assert (frames, was_refused) == (expected, not is_sound)
    return is_sound


def framing_seeds():
    small = b"".join(size.to_bytes(4) + bytes(range(size)) for size in (4, 30, 9))
    large = b"\x09\xc8" + small + (32_000).to_bytes(4)
    return [b"\0\0" + small, b"\xff\0" + small, large, b"\1\0HTTP/1.1 400", b"\1\0\x15\3\3\0"]


def responses(data):
    """What decodes can be encoded again, and is then stable."""
    choice, frame = _head(data, 2)
    body, version = RESPONSES[int.from_bytes(choice) % len(RESPONSES)]
    try:
        response = decode_response(body.api, version, memoryview(frame), 256)
    except ProtocolError:
        return False
    try:
        encoded = body.encode(response, version)
    except ValueError as error:  # The reader lets a null pass that only other versions allow.
        if "cannot be None" not in str(error):
            raise
    else:
        assert body.encode(body.decode(encoded, version), version) == encoded
    return True


def response_seeds():
    seeds = []
    for index, (body, version) in enumerate(RESPONSES):
        has_tags = body.api.is_flexible(version) and body.api.name != "ApiVersions"
        seeds.append(index.to_bytes(2) + bytes(4 + has_tags) + body.encode(body.filled(), version))
    return seeds


def group_data(data):
    """Whatever one member claims, the leader gives no partition out twice."""
    decoded = []
    for decode in consumer_protocol.decode_subscription, consumer_protocol.decode_assignment:
        with contextlib.suppress(ProtocolError):
            decoded.append(decode(data))
    members = [
        Member(member_id="odd", topics=frozenset(TOPICS), user_data=data),
        Member(member_id="sound", topics=frozenset(TOPICS)),
    ]
    for name in "sticky", "cooperative-sticky":
        odd, sound = run_assignor(BUILT_IN[name], members, TOPICS).values()
        assert sorted(each.partition for each in odd + sound) == [0, 1, 2, 3]
        assert len(odd) == len(sound)
    return decoded


def group_data_seeds():
    owned = [TopicPartition("t", 0), TopicPartition("t", 3), TopicPartition("gone", 1)]
    seeds = [BUILT_IN[name].user_data(owned, 7) for name in ("sticky", "cooperative-sticky")]
    for version in range(4):
        seeds += [
            consumer_protocol.encode_subscription(filled(ConsumerProtocolSubscription), version),
            consumer_protocol.encode_assignment(filled(ConsumerProtocolAssignment), version),
        ]
    return seeds


def sasl_messages(data):
    """A server that does not know the password never completes SCRAM. A newline parts answers."""
    first, _, final = data.partition(b"\n")
    sent = []
    for mechanism in sasl.Scram("sha256", "user", "secret"), sasl.OAuthBearer("secret", {}):
        exchange = mechanism.exchange()
        with (
            mock.patch.object(sasl.secrets, "token_urlsafe", return_value=NONCE),
            mock.patch.object(sasl.hashlib, "pbkdf2_hmac", _quick_salting),
        ):
            try:
                next(exchange)
                sent.append(exchange.send(first))
                exchange.send(final)
            except AuthenticationError:
                continue
            except StopIteration:
                if isinstance(mechanism, sasl.OAuthBearer) and not first:
                    continue
        raise AssertionError(f"{mechanism} trusted the server")
    return len(sent) == 2


def _quick_salting(digest, password, salt, iterations):
    assert iterations <= sasl.MAX_ITERATIONS
    return password + salt


def sasl_seeds():
    challenge = b"r=%sserver,s=c2FsdHNhbHQ=,i=4096" % NONCE.encode()
    return [challenge + b"\nv=cHJvb2Y=", challenge + b",x=1\ne=other-error", b'{"status":"no"}']


def fetched(data):
    """The loops in use and their Python twins give the same records, or the same refusal."""
    (from_offset, step, max_elements), data = _head(data, 3)
    options = data, from_offset, step + 1, max_elements + 1
    outcome, usual = _read(*options), batch.unpack
    batch.unpack = legacy.unpack = pure
    try:
        assert _read(*options) == outcome
    finally:
        batch.unpack = legacy.unpack = usual
    return outcome and not isinstance(outcome[-1], str)


def _read(data, from_offset, step, max_elements):
    outcome = []
    try:
        for each in batch.read_batches(memoryview(data)):
            # The payload gets an allocation of its own, so that the sanitizer sees an overrun.
            payload = bytes(each.payload(False, 100_000, max_elements))
            outcome.append(each.is_abort_marker(payload))
            reader, elements = each.reader(payload, "t", 0, None, from_offset), 0
            while records := reader.take(step):
                elements += sum(1 + len(record.headers) for record in records)
                outcome += [(r.offset, r.timestamp, r.key, r.value, r.headers) for r in records]
            assert elements <= max_elements
    except (CorruptRecordError, RecordTooLargeError) as error:
        outcome.append(repr(error))
    return outcome


def fetched_seeds():
    rng = random.Random(0)
    seeds = [batches.marker(3, 7, batches.ABORT) + batches.batch(batches.numbered([4, 6]))]
    for codec in range(5):
        seeds += [batches.batch(random_records(rng), codec=codec) for _ in range(3)]
    for codec in range(4):
        seeds += [batches.legacy(random_records(rng), magic, codec=codec) for magic in (0, 1)]
    records = batches.numbered(range(9))
    framed = batches.xerial(batches.encode_records(records), 40)
    seeds.append(batches.batch(records, codec=batches.SNAPPY, payload=framed))
    return [b"\0\2\x40" + seed for seed in seeds]


def packed(data):
    """Compresses the bytes first: few mutations of compressed data get past the codec."""
    (form, codec, count, *options), payload = _head(data, 6)
    if form % 3 == 2:
        codec %= 5
        payload = batches.compressed(codec, payload)
        whole = batches.batch(last_offset=200, codec=codec, payload=payload, count=count)
    else:
        codec = 1 + codec % 3
        wrapper = batches.Record(count, batches.compressed(codec, payload))
        whole = batches.legacy_message(wrapper, form % 3, codec=codec)
    return fetched(bytes(options) + whole)


def packed_seeds():
    rng, seeds = random.Random(0), []
    for codec in range(5):
        records = [each._replace(offset=n) for n, each in enumerate(random_records(rng))]
        forms = *(batches.legacy(records, m) for m in (0, 1)), batches.encode_records(records)
        for form, payload in enumerate(forms):
            seeds.append(bytes([form, codec, len(records), 0, 2, 24]) + payload)
    return seeds


def produced(data):
    """Both twins read a Produce reply as the generated codec does."""
    (choice,), frame = _head(data, 1)
    version, results = 12 + choice % 2, []
    for twin in pure_produce, loops.produce:
        results.append(twin.decode_success(memoryview(frame), version >= 13))
    assert results[0] == results[1]
    test_codec.check(version, frame)
    return results[0]


def produced_seeds():
    topics = [("a", test_codec.MANY[:3]), ("b", test_codec.MANY[:1])]
    return [bytes([choice]) + test_codec.frame_of(12 + choice, topics, 1) for choice in (0, 1)]


TARGETS = {
    "framing": Target(framing, framing_seeds),
    "responses": Target(responses, response_seeds),
    "produced": Target(produced, produced_seeds),
    "group_data": Target(group_data, group_data_seeds),
    "sasl": Target(sasl_messages, sasl_seeds),
    "fetched": Target(fetched, fetched_seeds),
    "packed": Target(packed, packed_seeds),
    "to_columns": Target(columns.filled, fetched_seeds),
    "from_columns": Target(columns.foreign, columns.foreign_seeds),
}
