"""Generate aiokafkalite/_protocol/messages/ from the specs inside a kafka-clients jar."""

import argparse
import subprocess
import sys
import zipfile
from pathlib import Path

from message_generator.modules import HEADER, api_module, consumer_protocol_module
from message_generator.specs import load, snake_case

ROOT = Path(__file__).resolve().parent.parent
MESSAGES = ROOT / "aiokafkalite" / "_protocol" / "messages"

# The highest version of each API whose behaviour is implemented. Raising one is a promise.
MAX_VERSIONS = {
    "AddOffsetsToTxn": 4,
    "AddPartitionsToTxn": 3,  # Later versions are for brokers only.
    "AlterPartitionReassignments": 0,
    "AlterShareGroupOffsets": 0,
    "ApiVersions": 4,
    "ConsumerGroupDescribe": 1,
    "ConsumerGroupHeartbeat": 1,
    "CreateAcls": 3,
    "CreatePartitions": 3,
    "CreateTopics": 7,
    "DeleteAcls": 3,
    "DeleteGroups": 3,
    "DeleteRecords": 2,
    "DeleteShareGroupOffsets": 0,
    "DeleteTopics": 6,
    "DescribeAcls": 3,
    "DescribeConfigs": 4,
    "DescribeGroups": 6,
    "DescribeLogDirs": 4,
    "DescribeShareGroupOffsets": 1,
    "DescribeTransactions": 0,
    "ElectLeaders": 2,
    "EndTxn": 5,
    "Fetch": 17,
    "FindCoordinator": 6,
    "Heartbeat": 4,
    "IncrementalAlterConfigs": 1,
    "InitProducerId": 5,  # Version 6 is marked unstable.
    "JoinGroup": 9,
    "LeaveGroup": 5,
    "ListGroups": 5,
    "ListOffsets": 7,
    "ListPartitionReassignments": 0,
    "ListTransactions": 0,
    "Metadata": 13,
    "OffsetCommit": 10,
    "OffsetDelete": 0,
    "OffsetFetch": 10,
    "OffsetForLeaderEpoch": 4,
    "Produce": 13,
    "SaslAuthenticate": 2,
    "SaslHandshake": 1,
    "ShareAcknowledge": 2,
    "ShareFetch": 2,
    "ShareGroupDescribe": 1,
    "ShareGroupHeartbeat": 1,
    "SyncGroup": 5,
    "TxnOffsetCommit": 6,
}
CONSUMER_PROTOCOL_VERSION = 3


def generate(jar: zipfile.ZipFile) -> dict[str, str]:
    """Return the text of each generated file, by file name."""
    sources = {
        "__init__.py": f'{HEADER}"""One module per API. Import only those that you need."""\n',
        "consumer_protocol.py": consumer_protocol_module(
            load(jar, "ConsumerProtocolSubscription", CONSUMER_PROTOCOL_VERSION),
            load(jar, "ConsumerProtocolAssignment", CONSUMER_PROTOCOL_VERSION),
        ),
    }
    for name, max_version in MAX_VERSIONS.items():
        request = load(jar, f"{name}Request", max_version)
        response = load(jar, f"{name}Response", max_version)
        sources[f"{snake_case(name)}.py"] = api_module(name, request, response)
    return {name: formatted(source) for name, source in sources.items()}


def formatted(source: str) -> str:
    command = [sys.executable, "-m", "ruff", "format", "-"]
    return subprocess.run(
        command, input=source, stdout=subprocess.PIPE, text=True, check=True, cwd=ROOT
    ).stdout


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jar", type=Path, help="the path of kafka-clients-VERSION.jar")
    parser.add_argument("--check", action="store_true", help="fail on a difference; write nothing")
    arguments = parser.parse_args()
    with zipfile.ZipFile(arguments.jar) as jar:
        wanted = generate(jar)
    found = {path.name: path.read_text() for path in MESSAGES.glob("*.py")}
    stale = sorted(name for name in wanted | found if wanted.get(name) != found.get(name))
    if arguments.check and stale:
        sys.exit(f"Out of date: {', '.join(stale)}. Run this again without --check.")
    for name in stale:
        if name in wanted:
            (MESSAGES / name).write_text(wanted[name])
        else:
            (MESSAGES / name).unlink()


if __name__ == "__main__":
    main()
