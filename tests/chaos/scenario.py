"""Which applications run, and with what settings."""

import itertools
from typing import NamedTuple

PARTITIONS = 3
PRODUCERS = ("idempotent", "transactional")
PROTOCOLS = ("classic", "consumer")
LOOPS = ("poll", "iterate", "process", "copy", "threads", "batches", "retry", "blocking")
SHARE_LOOPS = ("jobs", "settle")
RETRY_DELAY = 0.5


class Scenario(NamedTuple):
    """One producer and a group of two consumers, on a topic of their own."""

    producer: str
    protocol: str
    loop: str

    def __str__(self):
        return "-".join(self)

    @property
    def commits_itself(self):
        return self.loop in ("poll", "copy", *SHARE_LOOPS)

    @property
    def is_concurrent(self):
        return self.loop in ("process", "threads", "retry")

    @property
    def side_topics(self):
        """What the loop writes to."""
        topics = {"copy": ["copy"], "batches": ["dead"], "retry": ["retry", "dead"]}
        return ["dead"] if self.protocol == "share" else topics.get(self.loop, [])


SCENARIOS = {
    str(each): each
    for kinds in ((PROTOCOLS, LOOPS), (["share"], SHARE_LOOPS))
    for each in itertools.starmap(Scenario, itertools.product(PRODUCERS, *kinds))
}

# Each kind of producer meets each protocol, and each protocol a plain loop and `process`.
STANDARD = (
    "idempotent-classic-poll",
    "idempotent-consumer-process",
    "transactional-classic-threads",
    "transactional-consumer-iterate",
    "idempotent-classic-copy",
    "transactional-consumer-batches",
    "idempotent-classic-retry",
    "idempotent-consumer-blocking",
    "idempotent-share-jobs",
    "transactional-share-settle",
)


def side_topic(topic, purpose):
    return f"{topic}-{purpose}"


def _scaled(pace, **milliseconds):
    return {name: round(value * pace) for name, value in milliseconds.items()}


def client_settings(pace):
    return _scaled(
        pace,
        request_timeout_ms=2500,
        socket_connection_setup_timeout_ms=2000,
        default_api_timeout_ms=5000,
        retry_backoff_max_ms=1000,
        reconnect_backoff_max_ms=1000,
    )


def producer_settings(pace):
    """`pace` scales every timeout: 1 for real Kafka, less for the embedded broker."""
    return client_settings(pace) | _scaled(pace, delivery_timeout_ms=4000, max_block_ms=4000)


def consumer_settings(scenario, pace):
    settings = client_settings(pace) | _scaled(
        pace, max_poll_interval_ms=4000, fetch_max_wait_ms=500
    )
    if scenario.protocol == "share":
        return settings
    if scenario.protocol == "classic":
        settings |= _scaled(pace, session_timeout_ms=4000, heartbeat_interval_ms=500)
    if scenario.commits_itself:
        settings["enable_auto_commit"] = False
    else:
        settings |= _scaled(pace, auto_commit_interval_ms=300)
    return settings | {"group_protocol": scenario.protocol, "auto_offset_reset": "earliest"}


def share_group_settings(pace, delivery_limit):
    """Each lost reply uses up a delivery, and Kafka drops a record that has none left."""
    return {
        "share.auto.offset.reset": "earliest",
        "share.isolation.level": "read_committed",
        "share.record.lock.duration.ms": round(4000 * pace),
        "share.session.timeout.ms": round(4000 * pace),
        "share.delivery.count.limit": delivery_limit,
    }
