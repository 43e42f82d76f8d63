"""What is measured. A workload is one row of `WORKLOADS`."""

import itertools
import random

import msgspec

from benchmarks.orders import PRODUCT_LENGTH, random_order

OURS = "aiokafkalite"
PYTHON_CLIENTS = (OURS, "confluent-kafka", "aiokafka")
JAVA = "Java"
FLOOR = "floor"
KAFKARROW = "kafkarrow"
WITH_JAVA = (*PYTHON_CLIENTS, JAVA, FLOOR)
CLIENTS = (*WITH_JAVA, KAFKARROW)
WITH_FLOOR = (*PYTHON_CLIENTS, FLOOR)
WITH_CONFLUENT = (OURS, "confluent-kafka")

# Every client gets these, with acks=all, idempotence, murmur2, CRC checks and read_committed.
BATCH_SIZE = 256 * 1024
BUFFER_MEMORY = 32 * 1024 * 1024
POLL_RECORDS = 1000
FETCH_WAIT_MS = 10
LONG_POLL_MS = 500  # for a trickle; it is every client's default


class Workload(msgspec.Struct, frozen=True):
    """`action` names a function in each module of `benchmarks.clients`."""

    title: str
    action: str
    count: int
    size: int = 100
    codec: str | None = None  # with one, values are text; without, random bytes
    linger_ms: int = 5
    tasks: int = 1
    partitions: int = 6
    keys: int | None = None  # how many distinct ones
    group_protocol: str | None = None
    json: bool = False  # values are objects, serialized as JSON, and records have two headers
    typed: str | None = None  # values are `Order`s, as "json" or "avro", with two headers
    round_trip_ms: int = 0  # added by a proxy in a process of its own
    is_blocking: bool = False  # through `aiokafkalite.sync`
    tls: bool = False
    uvloop: bool = False
    pure: bool = False  # with the client's compiled extensions off
    clients: tuple[str, ...] = PYTHON_CLIENTS
    baseline: str | None = None  # compare with our own result there, instead of with peers

    @property
    def produces(self):
        return self.action.startswith(("produce", "acknowledge"))

    @property
    def counted_size(self):
        """What a reader adds up for each record: its value's length, or its order's product's."""
        return PRODUCT_LENGTH if self.typed else self.size

    def but(self, **changes):
        return msgspec.structs.replace(self, **changes)


_TYPED = Workload("", "produce_typed", 300_000, typed="json", clients=WITH_CONFLUENT)
PEERS = {
    "produce-struct": _TYPED.but(title="Send a Struct as JSON, two headers"),
    "iterate-struct": _TYPED.but(title="Read it with `async for`", action="iterate_typed"),
    "process-struct": _TYPED.but(
        title="`process` it, a handler that suspends once",
        action="process_typed",
        tasks=100,
        clients=(OURS, FLOOR),
    ),
    "produce-blocking": _TYPED.but(title="Send it from blocking code", is_blocking=True),
    "iterate-blocking": _TYPED.but(
        title="Read it from blocking code", action="iterate_typed", is_blocking=True
    ),
    "produce-avro": _TYPED.but(
        title="Send it as Avro, with a registry", typed="avro", count=50_000
    ),
    "iterate-avro": _TYPED.but(
        title="Read that with `async for`", action="iterate_typed", typed="avro", count=50_000
    ),
    "produce": Workload("Produce 100 B", "produce", 1_000_000, clients=WITH_JAVA),
    "poll": Workload("`poll` 100 B", "poll", 3_000_000, clients=WITH_JAVA),
    "iterate": Workload("`async for` 100 B", "iterate", 1_000_000),
    "produce-arrow": Workload(
        "`send_arrow` 100 B", "produce_arrow", 1_000_000, clients=WITH_CONFLUENT
    ),
    "poll-arrow": Workload(
        "`poll_arrow` 100 B", "poll_arrow", 1_000_000, clients=(*WITH_CONFLUENT, KAFKARROW)
    ),
    "produce-10k": Workload("Produce 10 KB", "produce", 50_000, size=10_000, clients=WITH_FLOOR),
    "poll-10k": Workload("`poll` 10 KB", "poll", 50_000, size=10_000, clients=WITH_FLOOR),
    "produce-zstd": Workload("Produce 100 B of text, zstd", "produce", 1_000_000, codec="zstd"),
    "poll-zstd": Workload("`poll` 100 B of text, zstd", "poll", 3_000_000, codec="zstd"),
    "concurrent": Workload(
        "200 tasks awaiting acks",
        "acknowledge",
        100_000,
        linger_ms=0,
        tasks=200,
        clients=WITH_FLOOR,
    ),
    "sequential": Workload(
        "One awaited send at a time", "acknowledge", 5000, linger_ms=0, clients=WITH_FLOOR
    ),
    "share": Workload(
        "`poll` 100 B in a share group", "share_poll", 500_000, clients=WITH_CONFLUENT
    ),
    "produce-distant": Workload(
        "Produce 100 B, 40 ms round trip",
        "produce",
        300_000,
        round_trip_ms=40,
        clients=WITH_CONFLUENT,
    ),
    "poll-distant": Workload(
        "`poll` 100 B, 40 ms round trip",
        "poll",
        1_000_000,
        round_trip_ms=40,
        clients=WITH_CONFLUENT,
    ),
    "trickle": Workload(
        "A trickle beside 999 idle partitions",
        "follow",
        100,
        partitions=1000,
        clients=WITH_CONFLUENT,
    ),
}


def _variant(baseline, change, **changes):
    base = PEERS[baseline]
    return base.but(title=f"{base.title}, {change}", baseline=baseline, clients=(OURS,), **changes)


def _pure(baseline, count):
    base, clients = PEERS[baseline], (OURS, "aiokafka")
    return base.but(title=f"{base.title}, pure Python", count=count, pure=True, clients=clients)


_HANDLER = {"partitions": 1, "keys": 1000, "clients": (OURS,)}
_BARE = PEERS["poll"].but(
    title="`poll` 100 B in a group, records untouched",
    action="count_polls",
    group_protocol="classic",
    clients=(OURS,),
)
_SPANS = _TYPED.but(
    title="Send a Struct with a span and `inject` by hand, 1% sampled",
    action="produce_with_spans",
    count=40_000,
    clients=(OURS,),
)
SCALING = {
    "group-classic": _variant("poll", "classic group", group_protocol="classic"),
    "group-consumer": _variant("poll", "KIP-848 group", group_protocol="consumer"),
    "produce-10x": _variant("produce", "ten million records", count=10_000_000),
    "iterate-10x": _variant("iterate", "ten million records", count=10_000_000),
    "produce-wide": _variant("produce", "1,000 partitions", partitions=1000),
    "poll-wide": _variant("poll", "1,000 partitions", partitions=1000),
    "crowd": _variant("concurrent", "but 10,000 of them", tasks=10_000),
    "produce-json": _variant("produce", "JSON and two headers", json=True),
    "poll-json": _variant("poll", "JSON and two headers", json=True, count=1_000_000),
    "spans-by-hand": _SPANS,
    "produce-traced": _SPANS.but(
        title="`TracedProducer`, 1% sampled", action="produce_traced", baseline="spans-by-hand"
    ),
    "produce-tls": _variant("produce", "TLS", tls=True),
    "poll-tls": _variant("poll", "TLS", tls=True),
    "produce-uvloop": _variant("produce", "uvloop", uvloop=True),
    "poll-uvloop": _variant("poll", "uvloop", uvloop=True),
    "sequential-uvloop": _variant("sequential", "uvloop", uvloop=True),
    "produce-pure": _pure("produce", 200_000),
    "poll-pure": _pure("poll", 200_000),
    "plain-loop": Workload("A 10 ms handler in a plain loop", "handle", 100, **_HANDLER),
    "process": Workload(
        "A 10 ms handler in `process`, 200 at once",
        "handle",
        40_000,
        tasks=200,
        baseline="plain-loop",
        **_HANDLER,
    ),
    "process-threads": Workload(
        "A blocking 20 ms handler on 50 threads, of 2,500 a second possible",
        "handle_in_threads",
        25_000,
        tasks=50,
        **_HANDLER,
    ),
    "share-worker": Workload(
        "A 10 ms handler in a share group of one", "share_handle", 200, **_HANDLER
    ),
    "share-workers": Workload(
        "A 10 ms handler in a share group of eight, on one partition",
        "share_handle",
        1600,
        tasks=8,
        baseline="share-worker",
        **_HANDLER,
    ),
    "poll-bare": _BARE,
    "batches": _BARE.but(
        title="`process_batches` 100 B, an empty handler",
        action="count_batches",
        baseline="poll-bare",
    ),
}
WORKLOADS = PEERS | SCALING
HEADERS = (("content-type", b"application/json"), ("tenant", b"acme"))


def records(workload):
    """An iterator of `workload.count` keys and values, the same for every client.

    They repeat a pool, which is made before the clock starts and is larger than a batch for each
    of six partitions, so that compression gains nothing from the repeats.
    """
    generator = random.Random(0)
    words = [generator.randbytes(generator.randint(1, 4)).hex() for _ in range(500)]

    def value():
        if workload.typed:
            return random_order(generator)
        if workload.json:
            return {"id": generator.randrange(10**8, 10**9), "note": generator.randbytes(37).hex()}
        if not workload.codec:
            return generator.randbytes(workload.size)
        return " ".join(generator.choices(words, k=workload.size // 2)).encode()[: workload.size]

    pool_size = workload.keys or 12 * BATCH_SIZE // workload.size
    pool = [(b"key-%06d" % number, value()) for number in range(pool_size)]
    return itertools.islice(itertools.cycle(pool), workload.count)
