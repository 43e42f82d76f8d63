"""Listing and describing transactions (KIP-664)."""

import contextlib
from collections.abc import Iterator, Sequence

from .._cluster.coordinator import Coordinator, CoordinatorType
from .._net.pool import LOOKUPS, Node
from .._protocol.messages.describe_transactions import DescribeTransactionsRequest
from .._protocol.messages.list_transactions import ListTransactionsRequest, TransactionState
from ..admin import TransactionDescription, TransactionListing
from ..errors import ArgumentError, IncompatibleBrokerError
from ..types import TopicPartition
from .call import Call, check, on_each, only

_AT_ONCE = 32
"""How many transactional ids are being asked about at a time."""


async def list_all(call: Call, states: list[str] | None) -> list[TransactionListing]:
    async def ask(node: Node) -> list[TransactionState]:
        with _since_kafka_3():
            request = ListTransactionsRequest(state_filters=states or [])
            response = await call.router.ask(node, request)
        check(response.error_code, f"The transactions of broker {node.id}")
        if response.unknown_state_filters:
            raise ArgumentError(
                f"Kafka knows no transaction state {response.unknown_state_filters[0]!r:.100}. "
                "Use 'Ongoing', 'Empty', 'PrepareCommit', 'PrepareAbort', 'PrepareEpochFence', "
                "'CompleteCommit' or 'CompleteAbort'"
            )
        return response.transaction_states

    async def attempt() -> list[list[TransactionState]]:
        # All are asked again when one fails, since its transactions move to the others.
        return await on_each((await call.metadata()).brokers.values(), ask)

    if states == []:
        return []  # To a broker, no states means all of them.
    replies = await call.retry("listing transactions", attempt)
    found = {each.transactional_id: each for reply in replies for each in reply}
    return [
        TransactionListing(name, each.producer_id, each.transaction_state)
        for name, each in sorted(found.items())
    ]


async def describe(call: Call, names: Sequence[str]) -> dict[str, TransactionDescription]:
    found: dict[str, TransactionDescription] = {}
    for start in range(0, len(names), _AT_ONCE):
        some = await on_each(names[start : start + _AT_ONCE], lambda name: _describe(call, name))
        found |= {each.transactional_id: each for each in some}
    return {name: found[name] for name in names}


async def _describe(call: Call, name: str) -> TransactionDescription:
    coordinator = Coordinator(call.router, CoordinatorType.TRANSACTION, name, LOOKUPS)

    async def attempt() -> TransactionDescription:
        connection = await coordinator.connect()
        with _since_kafka_3():
            request = DescribeTransactionsRequest(transactional_ids=[name])
            found = only((await coordinator.send(connection, request)).transaction_states)
        if found.error_code:
            raise coordinator.error(found.error_code)
        partitions = (TopicPartition(t.topic, i) for t in found.topics for i in t.partitions)
        started = found.transaction_start_time_ms
        return TransactionDescription(
            transactional_id=name,
            state=found.transaction_state,
            producer_id=found.producer_id,
            producer_epoch=found.producer_epoch,
            timeout_ms=found.transaction_timeout_ms,
            start_time_ms=None if started < 0 else started,
            partitions=tuple(sorted(partitions)),
            coordinator=str(connection.address),
        )

    return await call.retry(f"describing the transactional id {name!r}", attempt)


@contextlib.contextmanager
def _since_kafka_3() -> Iterator[None]:
    try:
        yield
    except IncompatibleBrokerError as error:
        error.args = (f"Listing or describing transactions needs Kafka 3.0 or later. {error}",)
        raise
