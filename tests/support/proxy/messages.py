"""The broker's side of a frame, and the edits that the proxy makes to messages."""

import importlib
import pkgutil
import struct

import msgspec

from aiokafkalite._protocol import messages
from aiokafkalite._protocol.framing import API_VERSIONS_KEY
from aiokafkalite._protocol.messages import offset_commit, produce, txn_offset_commit
from aiokafkalite._protocol.primitives import INT32, Reader, Writer

_HEADER = struct.Struct(">hhi")
_MODULES = [
    importlib.import_module(f"{messages.__name__}.{module.name}")
    for module in pkgutil.iter_modules(messages.__path__)
]
_MODULE_BY_NAME = {module.API.name: module for module in _MODULES if hasattr(module, "API")}
API_BY_NAME = {name: module.API for name, module in _MODULE_BY_NAME.items()}
API_BY_KEY = {api.key: api for api in API_BY_NAME.values()}


def decode_request(frame):
    """Return the API, version, correlation id, client id and message of a request."""
    reader = Reader(frame, flexible=False)
    key, version, correlation_id = reader.unpack(_HEADER)
    api, client_id = API_BY_KEY[key], reader.nullable_string()
    reader.flexible = api.is_flexible(version)
    reader.tags()
    return api, version, correlation_id, client_id, api.decode_request(reader, version)


def encode_response(api, version, correlation_id, reply):
    """Return a reply's frame, without its size prefix."""
    if api.key == API_VERSIONS_KEY and reply.error_code == 35:
        version = 0  # UNSUPPORTED_VERSION comes in a version 0 body (KIP-511)
    writer = Writer(api.is_flexible(version))
    writer.pack(INT32, correlation_id)
    if api.key != API_VERSIONS_KEY:
        writer.tags()
    api.encode_response(writer, reply, version)
    return writer.buffer


def endpoints(api_name, reply):
    """The parts of a reply that hold a node's address."""
    if api_name == "Metadata":
        found = reply.brokers
    elif api_name == "FindCoordinator":
        found = [reply, *reply.coordinators]
    else:
        found = getattr(reply, "node_endpoints", [])
    return [endpoint for endpoint in found if endpoint.port > 0]


def hide_undecodable_versions(reply):
    reply.api_keys = [each for each in reply.api_keys if each.api_key in API_BY_KEY]
    for each in reply.api_keys:
        each.max_version = min(each.max_version, API_BY_KEY[each.api_key].max_version)


def set_error(message, code):
    """Put `code` in the innermost `error_code` fields, and return whether there was one."""
    lists = [value for value in msgspec.structs.astuple(message) if isinstance(value, list)]
    children = [item for items in lists for item in items if isinstance(item, msgspec.Struct)]
    if sum(set_error(child, code) for child in children):
        return True
    if hasattr(message, "error_code"):
        message.error_code = code
        return True
    return False


def rejection(request, code):
    """The reply of a broker that refuses `request` with `code`."""
    name = request.api.name
    reply = getattr(_MODULE_BY_NAME[name], f"{name}Response")()
    if name == "Produce":
        reply.responses = [_produced(topic) for topic in request.topic_data]
    elif name in ("OffsetCommit", "TxnOffsetCommit"):
        module = offset_commit if name == "OffsetCommit" else txn_offset_commit
        reply.topics = [_committed(module, topic) for topic in request.topics]
    elif name in ("FindCoordinator", "OffsetFetch") or not hasattr(reply, "error_code"):
        raise ValueError(f"{name} has no plain refusal: use set_error() or answer()")
    set_error(reply, code)
    return reply


def _produced(topic):
    partitions = [
        produce.PartitionProduceResponse(index=each.index, base_offset=-1)
        for each in topic.partition_data
    ]
    return produce.TopicProduceResponse(
        name=topic.name, topic_id=topic.topic_id, partition_responses=partitions
    )


def _committed(module, topic):
    partition_type = getattr(module, f"{module.API.name}ResponsePartition")
    partitions = [partition_type(partition_index=each.partition_index) for each in topic.partitions]
    return getattr(module, f"{module.API.name}ResponseTopic")(
        name=topic.name, topic_id=topic.topic_id, partitions=partitions
    )
