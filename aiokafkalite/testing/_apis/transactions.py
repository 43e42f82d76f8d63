"""InitProducerId, AddPartitionsToTxn, AddOffsetsToTxn, EndTxn, and the look-ups of transactions."""

from aiokafkalite._codes import ErrorCode
from aiokafkalite._protocol.messages import (
    add_offsets_to_txn,
    add_partitions_to_txn,
    describe_transactions,
    end_txn,
    init_producer_id,
    list_transactions,
)
from aiokafkalite.testing._call import Call, Handlers, reporting
from aiokafkalite.testing._consumer_group import by_topic
from aiokafkalite.testing._refusal import Refusal, require

_STATES = (
    "Empty", "Ongoing", "PrepareCommit", "PrepareAbort", "PrepareEpochFence", "CompleteCommit",
    "CompleteAbort", "Dead",
)  # fmt: skip


def _as_understood(code: int, knows_fenced: bool) -> int:
    """Versions from before KIP-588 hear of fencing as an invalid epoch."""
    is_too_new = code == ErrorCode.PRODUCER_FENCED and not knows_fenced
    return ErrorCode.INVALID_PRODUCER_EPOCH if is_too_new else code


def _init_producer_id(
    call: Call, request: init_producer_id.InitProducerIdRequest
) -> init_producer_id.InitProducerIdResponse:
    response = init_producer_id.InitProducerIdResponse(producer_epoch=-1)
    with reporting(response):
        call.check()
        response.producer_id, response.producer_epoch = _new_identity(call, request)
    response.error_code = _as_understood(response.error_code, call.version >= 4)
    return response


def _new_identity(call: Call, request: init_producer_id.InitProducerIdRequest) -> tuple[int, int]:
    transactions = call.state.transactions
    name, timeout_ms = request.transactional_id, request.transaction_timeout_ms
    is_new = request.producer_id == -1
    require(is_new == (request.producer_epoch == -1) and name != "", ErrorCode.INVALID_REQUEST)
    if name is None:
        return next(transactions.producer_ids), 0
    longest = call.state.settings.transaction_max_timeout_ms
    require(0 < timeout_ms <= longest, ErrorCode.INVALID_TRANSACTION_TIMEOUT)
    call.check_coordinator(name)
    held = None if is_new else (request.producer_id, request.producer_epoch)
    return transactions.initialize(name, timeout_ms, held).identity


def _add_partitions_to_txn(
    call: Call, request: add_partitions_to_txn.AddPartitionsToTxnRequest
) -> add_partitions_to_txn.AddPartitionsToTxnResponse:
    partitions, refused = [], {}
    for topic in request.v3_and_below_topics:
        for index in topic.partitions:
            try:
                partitions.append(call.partition(topic.name, index))
            except Refusal as refusal:
                refused[topic.name, index] = refusal.code
    code = 0
    try:
        require(not refused, ErrorCode.OPERATION_NOT_ATTEMPTED)  # It is all or none.
        name = request.v3_and_below_transactional_id
        call.check_coordinator(name)
        transaction = call.state.transactions.current(
            name, request.v3_and_below_producer_id, request.v3_and_below_producer_epoch
        )
        for partition in partitions:
            call.state.transactions.add(transaction, partition)
    except Refusal as refusal:
        code = _as_understood(refusal.code, call.version >= 2)
    return add_partitions_to_txn.AddPartitionsToTxnResponse(
        results_by_topic_v3_and_below=[
            add_partitions_to_txn.AddPartitionsToTxnTopicResult(
                name=topic.name,
                results_by_partition=[
                    add_partitions_to_txn.AddPartitionsToTxnPartitionResult(
                        partition_index=index,
                        partition_error_code=refused.get((topic.name, index), code),
                    )
                    for index in topic.partitions
                ],
            )
            for topic in request.v3_and_below_topics
        ]
    )


def _add_offsets_to_txn(
    call: Call, request: add_offsets_to_txn.AddOffsetsToTxnRequest
) -> add_offsets_to_txn.AddOffsetsToTxnResponse:
    response = add_offsets_to_txn.AddOffsetsToTxnResponse()
    with reporting(response):
        call.check_coordinator(request.transactional_id)
        transaction = call.state.transactions.current(
            request.transactional_id, request.producer_id, request.producer_epoch
        )
        call.state.transactions.add(transaction, request.group_id)
    response.error_code = _as_understood(response.error_code, call.version >= 2)
    return response


def _end_txn(call: Call, request: end_txn.EndTxnRequest) -> end_txn.EndTxnResponse:
    response = end_txn.EndTxnResponse()
    name, identity = request.transactional_id, (request.producer_id, request.producer_epoch)
    with reporting(response):
        call.check_coordinator(name)
        if call.version >= 5:
            transaction = call.state.transactions.end_and_bump(name, identity, request.committed)
            response.producer_id, response.producer_epoch = transaction.identity
        else:
            call.state.transactions.end(name, identity, request.committed)
    response.error_code = _as_understood(response.error_code, call.version >= 2)
    return response


def _list_transactions(
    call: Call, request: list_transactions.ListTransactionsRequest
) -> list_transactions.ListTransactionsResponse:
    response = list_transactions.ListTransactionsResponse()
    states, producer_ids = request.state_filters, request.producer_id_filters
    with reporting(response):
        call.check()
        response.unknown_state_filters = [state for state in states if state not in _STATES]
        response.transaction_states = [
            list_transactions.TransactionState(
                transactional_id=name,
                producer_id=each.producer_id,
                transaction_state=each.status.value,
            )
            for name, each in call.state.transactions.by_id.items()
            if call.cluster.coordinator(name) == call.node
            and (not states or each.status.value in states)
            and (not producer_ids or each.producer_id in producer_ids)
        ]
    return response


def _describe_transactions(
    call: Call, request: describe_transactions.DescribeTransactionsRequest
) -> describe_transactions.DescribeTransactionsResponse:
    response = describe_transactions.DescribeTransactionsResponse()
    for name in request.transactional_ids:
        result = describe_transactions.TransactionState(transactional_id=name)
        response.transaction_states.append(result)
        with reporting(result):
            call.check_coordinator(name)
            require(name in call.state.transactions.by_id, ErrorCode.TRANSACTIONAL_ID_NOT_FOUND)
            transaction = call.state.transactions.by_id[name]
            result.transaction_state = transaction.status.value
            result.transaction_timeout_ms = transaction.timeout_ms
            result.transaction_start_time_ms = transaction.start_time_ms
            result.producer_id, result.producer_epoch = transaction.identity
            result.topics = [
                describe_transactions.TopicData(topic=topic.name, partitions=indexes)
                for topic, indexes in by_topic(transaction.partitions).items()
            ]
    return response


HANDLERS: Handlers = {
    add_offsets_to_txn.API: _add_offsets_to_txn,
    add_partitions_to_txn.API: _add_partitions_to_txn,
    describe_transactions.API: _describe_transactions,
    end_txn.API: _end_txn,
    init_producer_id.API: _init_producer_id,
    list_transactions.API: _list_transactions,
}
