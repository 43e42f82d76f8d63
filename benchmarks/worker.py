"""The process that runs one job, given as JSON, and imports only that job's client."""

import asyncio
import importlib
import inspect
import sys

import msgspec

from benchmarks.measurement import Job, Meter
from benchmarks.workloads import OURS


def main():
    job = msgspec.json.decode(sys.argv[1], type=Job)
    is_blocking = job.workload.is_blocking and job.client == OURS
    name = "aiokafkalite_sync" if is_blocking else job.client.replace("-", "_")
    module = importlib.import_module(f"benchmarks.clients.{name}")
    action, meter = getattr(module, job.workload.action), Meter(job.workload)
    if job.workload.uvloop:
        importlib.import_module("uvloop").run(action(job, meter))
    elif inspect.iscoroutinefunction(action):
        asyncio.run(action(job, meter))
    else:
        action(job, meter)
    sys.stdout.buffer.write(msgspec.json.encode(meter.result()))


if __name__ == "__main__":
    main()
