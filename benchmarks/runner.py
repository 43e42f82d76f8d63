"""Runs one client on one workload, in a process of its own, and checks that the records arrived."""

import asyncio
import contextlib
import os
import subprocess
import sys
from pathlib import Path

import msgspec
from confluent_kafka import TopicPartition
from confluent_kafka.admin import OffsetSpec

from aiokafkalite.testing import EmbeddedRegistry
from benchmarks import workloads
from benchmarks.measurement import Job, Result
from benchmarks.workloads import JAVA, Workload
from tests.share.queues import configure
from tests.support import jars
from tests.support.real import unique_name

JOB_TIMEOUT = 1800
JAVA_PASSES = 3
AIOKAFKA_SHARE = 5
"""It produces this many times fewer small records than the others, to keep a run short."""
PURE = {"AIOKAFKALITE_PURE": "1", "AIOKAFKA_NO_EXTENSIONS": "1"}


class Runner:
    def __init__(self, kafka, node, folder):
        self._kafka = kafka
        self._node = node
        self._folder = folder
        self._filled = {}
        self._outputs = {}
        self._servers = contextlib.ExitStack()
        self._registry = None

    def close(self):
        self._servers.close()

    def _registry_url(self):
        self._registry = self._registry or self._servers.enter_context(EmbeddedRegistry())
        return self._registry.url

    @contextlib.contextmanager
    def _bootstrap_servers(self, round_trip_ms):
        """The proxy keeps every request, so each run gets a new one."""
        if not round_trip_ms:
            yield self._kafka.bootstrap_servers
            return
        command = [sys.executable, "-m", "benchmarks.proxy"]
        command += self._kafka.bootstrap_servers, str(round_trip_ms)
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as proxy:
            yield proxy.stdout.readline().decode().strip()

    def measure(self, client, workload):
        if workload.action == "follow":
            topic = self.output_topic(workload.partitions)
            command = [sys.executable, "-m", "benchmarks.trickle", self._kafka.bootstrap_servers]
            with subprocess.Popen([*command, topic], stdin=subprocess.PIPE):
                return self._run(client, workload, topic)
        if not workload.produces:
            return self._run(client, workload, self.filled_topic(workload))
        if client == "aiokafka" and workload.action == "produce" and workload.size <= 100:
            workload = workload.but(count=max(workload.count // AIOKAFKA_SHARE, 2))
        topic = self.output_topic(workload.partitions)
        before = self._count(topic, workload)
        result = self._run(client, workload, topic)
        passes = JAVA_PASSES if client == JAVA else 1
        # One more is sent, to connect.
        self._check_arrival(client, topic, workload, before + passes * workload.count + 1)
        return result

    def output_topic(self, partitions):
        if partitions not in self._outputs:
            config = {
                "retention.bytes": "1",
                "segment.bytes": str(2**28),
                "file.delete.delay.ms": "0",
            }
            self._outputs[partitions] = asyncio.run(self._kafka.create_topic(partitions, config))
        return self._outputs[partitions]

    def filled_topic(self, workload):
        """All consumers read the same batches, and ours did not write them."""
        shape = {
            name: getattr(workload, name)
            for name in ("size", "codec", "partitions", "keys", "json", "typed")
        }
        filling = Workload("", "fill", workload.count, linger_ms=100, **shape)
        if filling not in self._filled:
            topic = self._filled[filling] = asyncio.run(
                self._kafka.create_topic(filling.partitions)
            )
            self._run("confluent-kafka", filling, topic)
            self._check_arrival("confluent-kafka", topic, filling, filling.count)
        return self._filled[filling]

    def delete_topics(self):
        for topic in (*self._filled.values(), *self._outputs.values()):
            asyncio.run(self._kafka.delete_topic(topic))

    def _run(self, client, workload, topic):
        with self._bootstrap_servers(workload.round_trip_ms) as servers:
            return self._run_job(Job(client, workload, servers, topic, unique_name("bench")))

    def _run_job(self, job):
        client, workload = job.client, job.workload
        if workload.typed == "avro":
            job.registry_url = self._registry_url()
        if workload.action.startswith("share"):
            asyncio.run(configure(self._kafka, job.group, {"share.auto.offset.reset": "earliest"}))
        if workload.tls:
            job.servers, job.cafile = self._node.address("TLS"), str(self._node.cafile)
        worker = [sys.executable, "-m", "benchmarks.worker", msgspec.json.encode(job)]
        done = subprocess.run(
            self._java_command(job) if client == JAVA else worker,
            env=os.environ | (PURE if workload.pure else {}),
            stdout=subprocess.PIPE,
            check=True,
            timeout=JOB_TIMEOUT,
        )
        return msgspec.json.decode(done.stdout, type=Result)

    def _java_command(self, job):
        if not (self._folder / "JavaClient.class").exists():
            source = Path(__file__).parent / "clients" / "JavaClient.java"
            jars.run_tool("javac", "-cp", jars.classpath(), "-d", self._folder, source)
        properties = {
            "org.slf4j.simpleLogger.defaultLogLevel": "error",
            "passes": JAVA_PASSES,
            "count": job.workload.count,
            "size": job.workload.size,
            "lingerMs": job.workload.linger_ms,
            "batchSize": workloads.BATCH_SIZE,
            "bufferMemory": workloads.BUFFER_MEMORY,
            "fetchWaitMs": workloads.FETCH_WAIT_MS,
            "pollRecords": workloads.POLL_RECORDS,
        }
        return [
            *("java", "-Xmx512m", "-cp", f"{jars.classpath()}{os.pathsep}{self._folder}"),
            *(f"-D{name}={value}" for name, value in properties.items()),
            *("JavaClient", job.workload.action, job.servers, job.topic),
        ]

    def _count(self, topic, workload):
        ends = {TopicPartition(topic, n): OffsetSpec.latest() for n in range(workload.partitions)}
        found = self._kafka.admin.list_offsets(ends, request_timeout=60).values()
        return sum(end.result().offset for end in found)

    def _check_arrival(self, client, topic, workload, count):
        if (arrived := self._count(topic, workload)) != count:
            raise SystemExit(f"After {client}, the log should end at {count}, not {arrived}")
