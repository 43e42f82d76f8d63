"""Java's message classes judge our bytes: every API, every version, both directions."""

import base64
import json
import re
import subprocess
from pathlib import Path

import msgspec
import pytest

from aiokafkalite._protocol import consumer_protocol
from aiokafkalite._protocol.framing import encode_request
from aiokafkalite._protocol.messages import share_fetch
from aiokafkalite._protocol.messages.consumer_protocol import (
    ConsumerProtocolAssignment,
    ConsumerProtocolSubscription,
    TopicPartition,
)
from aiokafkalite._protocol.primitives import Writer
from aiokafkalite.testing._framing import encode_response
from tests.protocol.samples import BODIES
from tests.support import jars

pytestmark = pytest.mark.usefixtures("java")


def ask_java(lines):
    source = Path(__file__).with_name("MessageOracle.java")
    command = ["java", *jars.QUICK_START, "-cp", jars.classpath(jars.NEWEST_VERSION), source]
    text = "".join(f"{line}\n" for line in lines)
    done = subprocess.run(command, input=text, capture_output=True, encoding="utf-8", timeout=120)
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def snake_case(name):
    return re.sub(r"(?<=[a-z0-9])([A-Z])", r"_\1", name).lower()


def assert_same(ours, theirs, path):
    """Every field that Java found has the value that we gave the field of that name."""
    if isinstance(theirs, dict):
        for name, value in theirs.items():
            if name == "recordsSizeInBytes":
                assert len(ours.records) == value, path
            else:
                assert_same(getattr(ours, snake_case(name)), value, f"{path}.{name}")
    elif isinstance(theirs, list):
        for our_item, their_item in zip(ours, theirs, strict=True):
            assert_same(our_item, their_item, path)
    elif isinstance(ours, bytes):
        # Java writes ids in the URL-safe alphabet, and other bytes in the standard one.
        assert ours == base64.b64decode(theirs.replace("-", "+").replace("_", "/") + "=="), path
    else:
        assert ours == theirs, path


def frame(body, message, version):
    if body.side == "request":
        return b"".join(encode_request(message, version, 7, "clïent")), [
            body.api.key,
            version,
            7,
            "clïent",
        ]
    return encode_response(body.api, version, 7, message), [7]


def test_java_reads_what_we_write_and_writes_the_same_bytes():
    cases = [
        (body, version, message)
        for body in BODIES
        for version in body.versions
        for message in (body.filled(), body.with_nulls(version))
    ]
    frames = [frame(body, message, version) for body, version, message in cases]
    answers = ask_java(
        f"read {body}Data {version} {data[4:].hex()}"
        for (body, version, _), (data, _) in zip(cases, frames, strict=True)
    )
    for (body, version, message), (data, header), answer in zip(
        cases, frames, answers, strict=True
    ):
        where = f"{body} v{version}"
        assert "error" not in answer, where
        assert int.from_bytes(data[:4]) == len(data) - 4
        assert (answer["header"], answer["unread"]) == (header, 0), where
        assert_same(message, answer["fields"], where)
        written = bytes.fromhex(answer["written"])
        assert written == body.encode(message, version), where
        assert_same(body.decode(written, version), answer["fields"], where)


def structs_in(value):
    """The types of the structs in a message, itself included."""
    if isinstance(value, msgspec.Struct):
        return {type(value)} | structs_in(list(msgspec.structs.astuple(value)))
    return set().union(*map(structs_in, value)) if isinstance(value, list) else set()


def test_every_struct_has_the_defaults_of_javas():
    cases = [
        (body, struct, version)
        for body in BODIES
        for version in body.versions
        for struct in structs_in(body.decode(body.encode(body.filled(), version), version))
    ]
    answers = ask_java(
        f"new {body}Data{'' if struct is body.type else '$' + struct.__name__} {version}"
        for body, struct, version in cases
    )
    compared = set()
    for (body, struct, version), answer in zip(cases, answers, strict=True):
        writer = Writer(body.api.is_flexible(version))
        # Java refuses a struct in a version that lacks it, and a null in one that forbids it.
        if "error" not in answer:
            getattr(body.module, f"write_{snake_case(struct.__name__)}")(writer, struct(), version)
            assert writer.buffer.hex() == answer["written"], f"{struct} v{version}"
            compared.add(struct)
    # Java cannot write this one's default, which is null for records that may not be null.
    assert structs_in([body.filled() for body in BODIES]) - compared == {share_fetch.PartitionData}


def test_java_reads_subscriptions_and_assignments():
    owned = [TopicPartition(topic="a", partitions=[2, 0])]
    subscription = ConsumerProtocolSubscription(
        topics=["a", "b"], user_data=b"data", owned_partitions=owned, generation_id=5, rack_id="r"
    )
    assignment = ConsumerProtocolAssignment(assigned_partitions=owned)
    cases = [
        (message, version, encode(message, version))
        for message, encode in [
            (subscription, consumer_protocol.encode_subscription),
            (assignment, consumer_protocol.encode_assignment),
        ]
        for version in range(4)
    ]
    answers = ask_java(
        f"read {type(message).__name__} {version} {data[2:].hex()}"
        for message, version, data in cases
    )
    for (message, version, data), answer in zip(cases, answers, strict=True):
        assert data == version.to_bytes(2) + bytes.fromhex(answer["written"])
        assert_same(message, answer["fields"], f"v{version}")
