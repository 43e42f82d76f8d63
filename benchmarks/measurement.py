"""One run of one client: what it is given, and what it reports."""

import asyncio
import re
import resource
import statistics
import sys
import time
from pathlib import Path

import msgspec

from benchmarks.workloads import Workload, records

_WARM_ARRIVALS = 30


class Job(msgspec.Struct):
    client: str
    workload: Workload
    servers: str
    topic: str
    group: str
    cafile: str | None = None
    registry_url: str | None = None


class Result(msgspec.Struct):
    records_per_second: float
    cpu_microseconds: float  # per record, on all threads
    peak_megabytes: float
    median_microseconds: float | None = None
    p99_microseconds: float | None = None


class Meter:
    """Starts once the client is connected, and before it can have fetched anything."""

    def __init__(self, workload):
        self._workload = workload
        self._latencies = []
        self._arrivals = 0

    def start(self):
        self._started = time.perf_counter(), time.process_time()

    def stop(self):
        self._wall = time.perf_counter() - self._started[0]
        self._cpu = time.process_time() - self._started[1]

    def stop_reading(self, count, value_bytes):
        self.stop()
        wanted = self._workload.count, self._workload.count * self._workload.counted_size
        if (count, value_bytes) != wanted:
            raise SystemExit(f"Read {count, value_bytes} records and bytes instead of {wanted}")

    def note_delay(self, value):
        """Take a value of `benchmarks.trickle`, and tell whether enough of them have come."""
        self._arrivals += 1
        if self._arrivals == _WARM_ARRIVALS:
            self.start()
        elif self._arrivals > _WARM_ARRIVALS:
            self._latencies.append(time.monotonic() - float(value))
        if is_done := len(self._latencies) == self._workload.count:
            self.stop()
        return is_done

    async def time_acknowledgements(self, send_and_wait):
        """Share the records among tasks that each await `send_and_wait(key, value)` in turn."""
        pending, clock = records(self._workload), time.perf_counter

        async def sender():
            for key, value in pending:
                began = clock()
                await send_and_wait(key, value)
                self._latencies.append(clock() - began)

        self.start()
        await asyncio.gather(*(sender() for _ in range(self._workload.tasks)))
        self.stop()

    def result(self):
        count = self._workload.count
        result = Result(count / self._wall, self._cpu / count * 1e6, peak_bytes() / 1e6)
        if self._latencies:
            percentiles = statistics.quantiles(self._latencies, n=100, method="inclusive")
            result.median_microseconds = percentiles[49] * 1e6
            result.p99_microseconds = percentiles[98] * 1e6
        return result


def peak_bytes():
    if sys.platform != "linux":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # There, ru_maxrss starts from the peak of the process that launched this one.
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024
