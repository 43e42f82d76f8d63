"""Fetch: read logs within byte limits, waiting for more if there is too little."""

from aiokafkalite._codes import ErrorCode
from aiokafkalite._protocol.messages import fetch
from aiokafkalite._runtime.waiting import now
from aiokafkalite.testing._batches import Batch
from aiokafkalite.testing._call import Call, Handlers, reporting
from aiokafkalite.testing._cluster import Partition
from aiokafkalite.testing._fetch_sessions import FetchKey, FetchSession
from aiokafkalite.testing._log import Log
from aiokafkalite.testing._refusal import require

_MAX_RESPONSE_BYTES = 55 * 1024 * 1024  # the default of the broker's fetch.max.bytes
_SESSION_ERRORS = (
    ErrorCode.FETCH_SESSION_ID_NOT_FOUND,
    ErrorCode.INVALID_FETCH_SESSION_EPOCH,
    ErrorCode.FETCH_SESSION_TOPIC_ID_ERROR,
)


async def _fetch(call: Call, request: fetch.FetchRequest) -> fetch.FetchResponse:
    response = fetch.FetchResponse()
    with reporting(response):
        if call.ordered_error in _SESSION_ERRORS:
            call.check()
        sessions = call.state.fetch_sessions[call.node]
        session = sessions.resolve(request, call.version, may_open=not call.is_throttled)
        response.session_id = session.id
        if not call.is_throttled:
            results = await _poll(call, request, session)
            _fill(call, response, {key: each for key, each in results if session.report(key, each)})
    return response


async def _poll(
    call: Call, request: fetch.FetchRequest, session: FetchSession
) -> list[tuple[FetchKey, fetch.PartitionData]]:
    results: list[tuple[FetchKey, fetch.PartitionData]] = []

    def is_worth_sending() -> bool:
        results.clear()
        size, limit = 0, min(request.max_bytes, _MAX_RESPONSE_BYTES)
        for key, wanted in session.wanted.items():
            room = min(wanted.partition_max_bytes, limit - size)
            result = _read(call, request, key, wanted, room, is_first=size == 0)
            results.append((key, result))
            size += len(result.records or b"")
        enough = size >= min(request.min_bytes, limit)
        return enough or not results or any(_is_urgent(result) for _, result in results)

    await call.cluster.changed.until(is_worth_sending, now() + request.max_wait_ms / 1000)
    return results


def _is_urgent(result: fetch.PartitionData) -> bool:
    is_redirected = result.preferred_read_replica >= 0 or result.diverging_epoch.epoch >= 0
    return is_redirected or result.error_code != 0


def _read(
    call: Call,
    request: fetch.FetchRequest,
    key: FetchKey,
    wanted: fetch.FetchPartition,
    room: int,
    is_first: bool,
) -> fetch.PartitionData:
    result = fetch.PartitionData(
        partition_index=key.partition,
        high_watermark=-1,
        aborted_transactions=None,
        records=memoryview(b""),
    )
    with reporting(result):
        partition = call.partition(key.topic, key.partition, key.topic_id)
        # From version 11 on, any replica serves consumers (KIP-392).
        check = call.check_replica if call.version >= 11 else call.check_leader
        check(partition, wanted.current_leader_epoch)
        log = partition.log
        result.preferred_read_replica = _nearer_replica(call, partition, request.rack_id, wanted)
        if result.preferred_read_replica < 0 and not _diverges(log, wanted, result):
            offset, read_committed = wanted.fetch_offset, request.isolation_level == 1
            require(log.start_offset <= offset <= log.end_offset, ErrorCode.OFFSET_OUT_OF_RANGE)
            batches = _select(log, offset, log.readable_end(read_committed), room, is_first)
            _add_records(result, batches, room)
            if read_committed and batches:
                result.aborted_transactions = [
                    fetch.AbortedTransaction(producer_id=producer_id, first_offset=first_offset)
                    for producer_id, first_offset, _ in log.aborted(
                        offset, batches[-1].last_offset + 1
                    )
                ]
        result.high_watermark = log.end_offset
        result.last_stable_offset = log.last_stable_offset
        result.log_start_offset = log.start_offset
    return result


def _nearer_replica(
    call: Call, partition: Partition, rack: str, wanted: fetch.FetchPartition
) -> int:
    """Return the follower in the consumer's rack, if the leader is asked and there is one."""
    log = partition.log
    if partition.leader == call.node and log.start_offset <= wanted.fetch_offset <= log.end_offset:
        for node in call.cluster.in_sync(partition):
            if node != call.node and call.cluster.nodes[node].rack == rack:
                return node
    return -1


def _diverges(log: Log, wanted: fetch.FetchPartition, result: fetch.PartitionData) -> bool:
    """Tell a reader whose last epoch ended before its position where it ended (KIP-595)."""
    if wanted.last_fetched_epoch < 0:
        return False
    epoch, end_offset = log.end_of_epoch(wanted.last_fetched_epoch)
    require(epoch >= 0 and wanted.fetch_offset >= log.start_offset, ErrorCode.OFFSET_OUT_OF_RANGE)
    if epoch == wanted.last_fetched_epoch and end_offset >= wanted.fetch_offset:
        return False
    result.diverging_epoch = fetch.EpochEndOffset(epoch=epoch, end_offset=end_offset)
    return True


def _select(log: Log, start: int, end: int, room: int, is_first: bool) -> list[Batch]:
    """Take batches until `room` is full. Only a response's first may be larger (KIP-74)."""
    batches: list[Batch] = []
    for batch in log.batches(start, end):
        if not batches and not is_first and len(batch.data) > room:
            break
        batches.append(batch)
        room -= len(batch.data)
        if room <= 0:
            break
    return batches


def _add_records(result: fetch.PartitionData, batches: list[Batch], room: int) -> None:
    if batches:
        # Kafka cuts at the byte limit, so the last batch may be incomplete.
        size = max(room, len(batches[0].data))
        result.records = memoryview(b"".join(batch.data for batch in batches))[:size]


def _fill(
    call: Call, response: fetch.FetchResponse, results: dict[FetchKey, fetch.PartitionData]
) -> None:
    hinted = set()
    topics = response.responses
    for key, result in results.items():
        if not topics or (topics[-1].topic, topics[-1].topic_id) != (key.topic, key.topic_id):
            topics.append(fetch.FetchableTopicResponse(topic=key.topic, topic_id=key.topic_id))
        topics[-1].partitions.append(result)
        hint = call.leader_hint(result.error_code, key.topic, key.partition, key.topic_id)
        if hint and call.version >= 16:
            result.current_leader.leader_id = hint.leader
            result.current_leader.leader_epoch = hint.leader_epoch
            hinted.add(hint.leader)
    response.node_endpoints = [
        fetch.NodeEndpoint(node_id=node.id, host=node.host, port=node.port, rack=node.rack)
        for node in call.cluster.nodes.values()
        if node.id in hinted
    ]


HANDLERS: Handlers = {fetch.API: _fetch}
