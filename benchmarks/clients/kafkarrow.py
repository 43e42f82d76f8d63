"""kafkarrow, which reads Arrow through librdkafka. It also sorts records by their timestamps."""

import pyarrow.compute
from kafkarrow import ConsumerManager, SourceTopic

from benchmarks import workloads


def poll_arrow(job, meter):
    settings = {
        "bootstrap.servers": job.servers,
        "group.id": job.group,
        "check.crcs": "true",
        "isolation.level": "read_committed",
        "fetch.wait.max.ms": str(workloads.FETCH_WAIT_MS),
        "fetch.queue.backoff.ms": "5",
    }
    count = size = 0
    meter.start()  # Connecting and fetching begin together.
    manager = ConsumerManager(settings, [SourceTopic.from_earliest(job.topic)], 16_384)
    while count < job.workload.count:
        if batch := manager.poll(100):
            count += len(batch)
            size += pyarrow.compute.sum(pyarrow.compute.binary_length(batch["value"])).as_py()
    meter.stop_reading(count, size)
