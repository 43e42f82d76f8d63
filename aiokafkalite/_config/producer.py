"""The producer's settings, and the rules between them."""

import inspect
import logging
import re
from collections.abc import Mapping
from typing import Annotated, Literal

from ..errors import ConfigError
from ..partitioners import Partitioner
from .client import ClientSettings
from .schema import INT32_MAX, Setting

MAX_IDEMPOTENT_IN_FLIGHT = 5
"""A broker remembers this many batches of a producer, and so can tell a retry of no others."""

_EVENT_HUBS = re.compile(r"(?i)\.servicebus\.(windows\.net|chinacloudapi\.cn|usgovcloudapi\.net):")
_EVENT_HUBS_REQUEST_SIZE = 1_000_000
"""What Microsoft recommends. Event Hubs hangs up on a request of more than 1,046,528 bytes."""


def _acks(value: object) -> int | str:
    if type(value) not in (int, str) or value not in (0, 1, -1, "0", "1", "-1", "all"):
        raise ValueError("it must be 'all' (or -1), 1 or 0")
    return "all" if value in (-1, "-1", "all") else int(str(value))


def _partitioner(value: object) -> object:
    if isinstance(value, type):
        raise ValueError(f"pass an instance, such as {value.__name__}(), not the class")
    if not callable(value) or inspect.iscoroutinefunction(value):
        raise ValueError(
            "it must be a plain callable (topic, key, key_bytes, value, value_bytes, partitions)"
        )
    return value


def _transactional_id(value: object) -> str:
    if not isinstance(value, str) or not 0 < len(value.encode()) < 2**15:
        raise ValueError("it must be a str, neither empty nor of 32 KiB or more")
    return value


class ProducerSettings(ClientSettings, total=False):
    """Settings of a `Producer`, besides its serializers."""

    acks: Annotated[
        Literal["all", -1, 0, 1],
        Setting(
            "all",
            "When a record counts as delivered: once every in-sync replica has it ('all'), once "
            "the leader has it (1), or once it is written to the socket (0).",
            parse=_acks,
        ),
    ]
    enable_idempotence: Annotated[
        bool | None,
        Setting(
            None,
            "Whether brokers drop duplicates and keep records in order when batches are retried. "
            "If unset, it is on unless `acks` is 0 or 1 or `retries` is 0.",
        ),
    ]
    retries: Annotated[
        int,
        Setting(INT32_MAX, "How many times a batch may be resent within `delivery_timeout_ms`."),
    ]
    delivery_timeout_ms: Annotated[
        int, Setting(120_000, "How long a queued record may take to succeed or fail.", minimum=1)
    ]
    batch_size: Annotated[
        int,
        Setting(
            256 * 1024,
            "The largest size of a batch in bytes, before compression. 0 turns batching off.",
        ),
    ]
    linger_ms: Annotated[
        int | None,
        Setting(
            None,
            "How long a batch waits for more records. If unset, it waits up to 5 ms, but is sent "
            "as soon as one of its records is awaited.",
        ),
    ]
    buffer_memory: Annotated[
        int,
        Setting(
            32 * 2**20,
            "How many bytes the producer may hold for records that are queued or in flight, and "
            "for their callbacks.",
            minimum=1,
            maximum=2**62,
        ),
    ]
    max_block_ms: Annotated[
        int,
        Setting(
            60_000,
            "How long `send` waits for room in `buffer_memory` or for a topic's metadata.",
            maximum=2**63,
        ),
    ]
    metadata_max_idle_ms: Annotated[
        int,
        Setting(
            300_000,
            "How long the producer keeps refreshing the metadata of a topic that it no longer "
            "sends to.",
            minimum=1,
        ),
    ]
    max_request_size: Annotated[
        int,
        Setting(
            2**20,
            "The limit in bytes on the batches in one request, and on a single record. For Azure "
            "Event Hubs, the default is 1000000.",
            minimum=1,
        ),
    ]
    max_in_flight_requests_per_connection: Annotated[
        int,
        Setting(
            5,
            "How many unanswered requests one broker may have. With idempotence, it is at most 5.",
            minimum=1,
        ),
    ]
    compression_type: Annotated[
        Literal["none", "gzip", "snappy", "lz4", "zstd"] | None,
        Setting(None, "The codec that batches are compressed with."),
    ]
    partitioner: Annotated[
        Partitioner | None,
        Setting(
            None,
            "Chooses the partition of a record that names none. If unset, `DefaultPartitioner()` "
            "is used.",
            parse=_partitioner,
        ),
    ]
    transactional_id: Annotated[
        str | None,
        Setting(
            None,
            "Turns on transactions. When the producer starts, it fences any earlier producer with "
            "the same id.",
            parse=_transactional_id,
        ),
    ]
    transaction_timeout_ms: Annotated[
        int,
        Setting(60_000, "How long a transaction may last, from its first write.", minimum=1),
    ]


def reconcile(settings: ProducerSettings, given: Mapping[str, object]) -> None:
    """Settle the defaults that depend on other settings, and refuse contradictions."""
    _settle_idempotence(settings)
    _settle_timeouts(settings, given)
    is_event_hubs = any(map(_EVENT_HUBS.search, settings["bootstrap_servers"]))
    if is_event_hubs and "max_request_size" not in given:
        settings["max_request_size"] = _EVENT_HUBS_REQUEST_SIZE
    if "transaction_timeout_ms" in given and settings["transactional_id"] is None:
        logging.getLogger("aiokafkalite").warning(
            "transaction_timeout_ms has no effect without a transactional_id"
        )


def _settle_idempotence(settings: ProducerSettings) -> None:
    conflict = None
    if settings["acks"] != "all":
        conflict = f"acks='all', not acks={settings['acks']}"
    elif settings["retries"] == 0:
        conflict = "retries above 0"
    if settings["transactional_id"] is not None:
        if settings["enable_idempotence"] is False:
            conflict = "idempotence, not enable_idempotence=False"
        if conflict:
            raise ConfigError(f"transactional_id needs {conflict}")
    if settings["enable_idempotence"] is None:
        settings["enable_idempotence"] = conflict is None
    if not settings["enable_idempotence"]:
        return
    if conflict:
        raise ConfigError(f"enable_idempotence=True needs {conflict}")
    if settings["max_in_flight_requests_per_connection"] > MAX_IDEMPOTENT_IN_FLIGHT:
        raise ConfigError(
            f"max_in_flight_requests_per_connection must be at most {MAX_IDEMPOTENT_IN_FLIGHT} "
            "for an idempotent producer: lower it, or set enable_idempotence=False"
        )


def _settle_timeouts(settings: ProducerSettings, given: Mapping[str, object]) -> None:
    """A record must have the time to linger and for one request. Defaults give way."""
    linger, delivery = settings["linger_ms"] or 0, settings["delivery_timeout_ms"]
    least = linger + settings["request_timeout_ms"]
    if delivery >= least:
        return
    if "delivery_timeout_ms" not in given:
        settings["delivery_timeout_ms"] = least
    elif "request_timeout_ms" not in given and delivery > linger:
        settings["request_timeout_ms"] = delivery - linger
    else:
        raise ConfigError(
            f"delivery_timeout_ms={delivery} must be at least linger_ms + request_timeout_ms, "
            f"which is {least}"
        )
