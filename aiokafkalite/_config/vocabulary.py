"""The names that Java's client and librdkafka have, and what becomes of each here.

A name that is ours with dots for underscores needs no entry.
"""

import math
from collections.abc import Callable
from typing import Any

from .._oauth import options as oauth
from .schema import INT32_MAX

JAVA_NAMES = {
    "partitioner.class": "partitioner",
    "ssl.endpoint.identification.algorithm": "ssl_check_hostname",
    "ssl.keystore.certificate.chain": "ssl_certdata",
    "ssl.keystore.key": "ssl_keydata",
    "ssl.truststore.certificates": "ssl_cadata",
    **oauth.JAVA_NAMES,
}
RETIRED_NAMES = {
    "auto.commit.enable": "enable_auto_commit",
    "metadata.fetch.timeout.ms": "max_block_ms",
    "request.required.acks": "acks",
    "timeout.ms": "request_timeout_ms",
}
LIBRDKAFKA_NAMES = {
    "compression.codec": "compression_type",
    "fetch.message.max.bytes": "max_partition_fetch_bytes",
    "fetch.wait.max.ms": "fetch_max_wait_ms",
    "max.in.flight": "max_in_flight_requests_per_connection",
    "message.max.bytes": "max_request_size",
    "message.send.max.retries": "retries",
    "message.timeout.ms": "delivery_timeout_ms",
    "metadata.broker.list": "bootstrap_servers",
    "queue.buffering.max.kbytes": "buffer_memory",
    "queue.buffering.max.ms": "linger_ms",
    "queued.max.messages.kbytes": "fetch_buffer_bytes",
    "receive.message.max.bytes": "max_response_bytes",
    "sasl.mechanisms": "sasl_mechanism",
    "sasl.oauthbearer.extensions": "sasl_oauth_extensions",
    "socket.receive.buffer.bytes": "receive_buffer_bytes",
    "socket.send.buffer.bytes": "send_buffer_bytes",
    "socket.timeout.ms": "request_timeout_ms",
    "ssl.ca.location": "ssl_cafile",
    "ssl.ca.pem": "ssl_cadata",
    "ssl.certificate.location": "ssl_certfile",
    "ssl.certificate.pem": "ssl_certdata",
    "ssl.key.location": "ssl_keyfile",
    "ssl.key.pem": "ssl_keydata",
    "topic.metadata.refresh.interval.ms": "metadata_max_age_ms",
    **oauth.LIBRDKAFKA_NAMES,
}
NAMES = JAVA_NAMES | RETIRED_NAMES | LIBRDKAFKA_NAMES

GIVES_WAY_TO = {
    "metadata.max.age.ms": "topic.metadata.refresh.interval.ms",
    "socket.timeout.ms": "request.timeout.ms",
}
"""Two settings in librdkafka, and one here: a file may well have both."""

UNSET = (("client.id", ""), ("https.ca.location", "probe"), ("ssl.ca.location", "probe"))
"""Ways to ask for the default."""

SYNONYMS = {
    "auto_offset_reset": {
        "smallest": "earliest",
        "beginning": "earliest",
        "largest": "latest",
        "end": "latest",
        "error": "none",
    },
    "sasl_oauthbearer_grant_type": oauth.GRANT_TYPES,
    "ssl_check_hostname": {"https": "true", "none": "false", "": "false"},
}


def _kibibytes(value: Any) -> object:
    return 1024 * value if type(value) is int else value


def _meaning(special: int, ours: int) -> Callable[[Any], object]:
    return lambda value: ours if type(value) is int and value == special else value


def _whole(value: Any) -> object:
    try:
        return math.ceil(float(value)) if isinstance(value, str | float) else value
    except (ValueError, OverflowError):
        return value


UNITS: dict[str, Callable[[Any], object]] = {
    "connections.max.idle.ms": _meaning(0, -1),
    "delivery.timeout.ms": _meaning(0, INT32_MAX),
    "linger.ms": _whole,
    "message.timeout.ms": _meaning(0, INT32_MAX),
    "queue.buffering.max.kbytes": _kibibytes,
    "queue.buffering.max.ms": _whole,
    "queued.max.messages.kbytes": _kibibytes,
    "socket.receive.buffer.bytes": _meaning(0, -1),
    "socket.send.buffer.bytes": _meaning(0, -1),
    "topic.metadata.refresh.interval.ms": _meaning(-1, INT32_MAX),
}
"""Where librdkafka counts otherwise, or has a number for "never" or "the system's"."""

REFUSED = {
    "bootstrap.controllers": "only brokers can be addressed; use bootstrap.servers",
    "config.providers": "${...} is not expanded; pass such values as keyword arguments",
    "ssl.crl.location": "pass an ssl_context= that does this",
}
"""Passing over these would change who is trusted or reached."""

MEANINGLESS = """
    api.version.* auto.include.jmx.reporter batch.num.messages
    block.on.buffer.full bootstrap.resolve.timeout.ms broker.address.*
    broker.version.fallback buffer.memory.allocation.strategy builtin.features client.dns.lookup
    compression.level compression.*.level consume.callback.max.messages
    coordinator.query.interval.ms debug delivery.report.only.error enable.auto.offset.store
    enable.gapless.guarantee enable.metrics.push enable.partition.eof enable.random.seed
    enable.sasl.oauthbearer.unsecure.jwt
    fetch.error.backoff.ms fetch.queue.backoff.ms group.protocol.type https.ca.*
    interceptor.classes interceptors internal.* log.* log_level logger
    message.copy.max.bytes metadata.cluster.check.enable metadata.recovery.strategy
    metric.reporters metrics.* offset.store.* partitioner.adaptive.partitioning.enable
    partitioner.availability.timeout.ms partitioner.rack.aware plugin.library.paths
    produce.offset.report queue.buffering.backpressure.threshold queue.buffering.max.messages
    queued.min.messages queuing.strategy reconnect.backoff.jitter.ms
    sasl.client.callback.handler.class sasl.kerberos.* sasl.login.* sasl.oauthbearer.*
    security.providers share.* socket.blocking.max.ms
    socket.connection.setup.timeout.max.ms socket.keepalive.enable socket.max.fails
    socket.nagle.disable ssl.ca.certificate.stores ssl.cipher.suites
    ssl.curves.list ssl.enabled.protocols ssl.engine.* ssl.keymanager.algorithm
    ssl.protocol ssl.provider ssl.providers
    ssl.secure.random.implementation ssl.sigalgs.list ssl.trustmanager.algorithm
    statistics.interval.ms sticky.partitioning.linger.ms topic.blacklist
    topic.metadata.propagation.max.ms topic.metadata.refresh.fast.* topic.metadata.refresh.sparse
    transaction.two.phase.commit.enable *_cb
""".split()  # noqa: SIM905
"""Patterns of known settings that have no effect here. They draw one warning."""

REGISTRY = """
    auto.register.schemas avro.* basic.auth.* bearer.auth.* context.name.strategy derive.type
    http.connect.timeout.ms http.read.timeout.ms id.compatibility.strict json.* key.schema.id.*
    key.subject.name.strategy latest.cache.* latest.compatibility.strict max.retries
    max.schemas.per.subject normalize.schemas propagate.schema.tags proxy.host proxy.port
    reference.lookup.only reference.subject.name.strategy request.header.* retries.max.wait.ms
    retries.wait.ms rule.* schema.format schema.reflection schema.registry.* skip.known.types
    specific.avro.* specific.protobuf.* subject.name.strategy.type type.property use.latest.*
    use.schema.* value.schema.id.* value.subject.name.strategy
""".split()  # noqa: SIM905
"""Patterns of the settings of Confluent's serializers. Those that stay unused draw the warning."""
