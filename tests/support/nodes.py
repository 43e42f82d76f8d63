"""Real Kafka nodes as child processes on loopback, in KRaft mode or (2.x) with ZooKeeper."""

import contextlib
import random
import signal
import socket
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.support import node_requests
from tests.support.jars import KAFKA_VERSION, QUICK_START, classpath, parse_version, run_tool
from tests.support.waiting import block_until

HOST = "127.0.0.1"
CLUSTER_ID = "YWlva2Fma2FsaXRlLXRlcw"

_ports_given = set()


def free_port():
    """A free loopback port.

    It lies below the ephemeral range, so no outgoing connection takes it while its node is down.
    """
    while True:
        port = random.SystemRandom().randrange(20_000, 32_000)
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind((HOST, port))
            if port not in _ports_given:
                _ports_given.add(port)
                return port


def start_reaper():
    """A shell that kills its new process group, which JVMs join, when its standard input closes.

    That happens at `communicate()`, and however this process ends, even by SIGKILL.
    """
    command = ["sh", "-c", "read _; kill -s KILL 0"]
    return subprocess.Popen(command, stdin=subprocess.PIPE, process_group=0)


def quick_properties(count, version=KAFKA_VERSION):
    """Broker settings that make tests on `count` nodes quick and repeatable."""
    replicas = min(count, 3)
    share_groups = {
        "share.coordinator.state.topic.replication.factor": replicas,
        "share.coordinator.state.topic.min.isr": min(count, 2),
        "share.coordinator.state.topic.num.partitions": replicas,
        "group.share.min.record.lock.duration.ms": 1000,
        "group.share.max.delivery.count.limit": 25,
        "group.share.min.heartbeat.interval.ms": 100,
        "group.share.heartbeat.interval.ms": 100,
        "group.share.min.session.timeout.ms": 1000,
        "group.share.assignment.interval.ms": 0,
    }
    return {
        "auto.create.topics.enable": "false",
        "auto.leader.rebalance.enable": "false",
        "default.replication.factor": replicas,
        "min.insync.replicas": min(count, 2),
        "offsets.topic.replication.factor": replicas,
        "offsets.topic.num.partitions": replicas,
        "transaction.state.log.replication.factor": replicas,
        "transaction.state.log.min.isr": min(count, 2),
        "transaction.state.log.num.partitions": replicas,
        "transaction.abort.timed.out.transaction.cleanup.interval.ms": 500,
        "group.initial.rebalance.delay.ms": 0,
        "group.min.session.timeout.ms": 500,
        "group.consumer.assignment.interval.ms": 0,
        "group.consumer.min.heartbeat.interval.ms": 200,
        "group.consumer.heartbeat.interval.ms": 200,
        "group.consumer.min.session.timeout.ms": 3000,
        "group.consumer.session.timeout.ms": 6000,
        "log.cleaner.dedupe.buffer.size": 4 * 1024 * 1024,
        "log.cleaner.backoff.ms": 500,
        "log.segment.delete.delay.ms": 1000,
        **(share_groups if parse_version(version) >= (4, 1) else {}),
    }


_SEVERAL_NODES = {
    "replica.selector.class": "org.apache.kafka.common.replica.RackAwareReplicaSelector",
    "replica.fetch.backoff.ms": 100,
    "broker.heartbeat.interval.ms": 500,
    "broker.session.timeout.ms": 3000,
    "zookeeper.session.timeout.ms": 3000,
}


class KafkaNodes:
    """`with KafkaNodes(3) as nodes:` runs nodes 1 to 3 until the block or this process ends.

    `properties` adds to or overrides the broker settings, `listeners` maps the names of further
    listeners to their security protocol (see `address`), and `format_arguments` go to the
    storage tool, as in `["--feature=transaction.version=1"]`. The nodes' files go under `folder`.
    """

    def __init__(
        self,
        count=1,
        *,
        version=KAFKA_VERSION,
        properties=None,
        listeners=None,
        format_arguments=(),
        jvm_options=("-Xmx1g", *QUICK_START),
        folder=None,
    ):
        self.version = version
        self.ids = tuple(range(1, count + 1))
        self._kraft = parse_version(version) >= (3,)
        self._properties = properties or {}
        self._listeners = {"PLAINTEXT": "PLAINTEXT", **(listeners or {})}
        self._format_arguments = format_arguments
        self._java = ("java", *jvm_options, "-cp", classpath(version))
        self._ports = {
            (node, name): free_port()
            for node in self.ids
            for name in (*self._listeners, "CONTROLLER")
        }
        self._zookeeper_port = free_port()
        self._processes = {}
        self._parent_folder = folder

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            folder = tempfile.TemporaryDirectory(prefix="kafka-", dir=self._parent_folder)
            self._folder = Path(stack.enter_context(folder))
            self._reaper = start_reaper()
            stack.callback(self._kill_all)
            if not self._kraft:
                self._start_zookeeper()
            with ThreadPoolExecutor() as pool:
                list(pool.map(self._prepare, self.ids))
            self.start(*self.ids)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exc_info):
        self._stack.close()

    def address(self, listener="PLAINTEXT", nodes=None):
        """Bootstrap servers for `listener`, of all nodes or of the given ones."""
        return ",".join(f"{HOST}:{self._ports[node, listener]}" for node in nodes or self.ids)

    @property
    def bootstrap_servers(self):
        return self.address()

    @property
    def running(self):
        """The ids of the nodes whose process is alive."""
        return [node for node in self.ids if self._processes[node].poll() is None]

    def start(self, *nodes):
        """Start nodes and wait for them; a quorum forms only if they start together."""
        for node in nodes:
            self._spawn_node(node)
        for node in nodes:
            ready = "Kafka Server started" if self._kraft else f"[KafkaServer id={node}] started"
            self._wait_for_log(node, ready)
        block_until(lambda: all(map(self._knows_its_peers, nodes)), "the nodes to find each other")

    def kill(self, node):
        """Crash a node."""
        self._processes[node].kill()
        self._processes[node].wait()

    def stop(self, node):
        """Shut a node down in order, so that it hands its partitions over first."""
        self._processes[node].terminate()
        self._processes[node].wait(timeout=300)

    def pause(self, node):
        """Freeze a node: it accepts connections and never answers."""
        self._processes[node].send_signal(signal.SIGSTOP)

    def resume(self, node):
        self._processes[node].send_signal(signal.SIGCONT)

    def log(self, node):
        """What a node has logged since it last started."""
        return (self._folder / f"{node}.log").read_text(errors="replace")

    def _knows_its_peers(self, node):
        brokers, controller, _ = node_requests.metadata(self.address(nodes=[node]))
        return controller >= 0 and brokers.keys() >= set(self.running)

    def _kill_all(self):
        self._reaper.communicate()
        for process in self._processes.values():
            process.wait()

    def _spawn_node(self, node):
        self._spawn(node, "kafka.Kafka", self._folder / f"{node}.properties")

    def _spawn(self, name, *arguments):
        with (self._folder / f"{name}.log").open("w") as log:
            self._processes[name] = subprocess.Popen(
                [*self._java, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                process_group=self._reaper.pid,
            )

    def _wait_for_log(self, name, line):
        def logged():
            if self._processes[name].poll() is not None:
                if "NodeExistsException" not in self.log(name):
                    raise RuntimeError(f"node {name} exited:\n{self.log(name)[-4000:]}")
                self._spawn_node(name)  # ZooKeeper still held the session from before a crash.
            return line in self.log(name)

        block_until(logged, f"node {name} to log {line!r}", timeout=150)

    def _write(self, name, properties):
        path = self._folder / f"{name}.properties"
        path.write_text("".join(f"{key}={value}\n" for key, value in properties.items()))
        return path

    def _start_zookeeper(self):
        settings = {
            "dataDir": self._folder / "zookeeper",
            "clientPort": self._zookeeper_port,
            "clientPortAddress": HOST,
            "tickTime": 500,
            "maxSessionTimeout": 60_000,
            "admin.enableServer": "false",
        }
        main = "org.apache.zookeeper.server.ZooKeeperServerMain"
        self._spawn("zookeeper", main, self._write("zookeeper", settings))
        self._wait_for_log("zookeeper", "binding to port")

    def _prepare(self, node):
        path = self._write(node, self._settings(node))
        if self._kraft:
            options = [f"--cluster-id={CLUSTER_ID}", "--config", path, *self._format_arguments]
            run_tool(*self._java, "kafka.tools.StorageTool", "format", *options)

    def _settings(self, node):
        def urls(names):
            return ",".join(f"{name}://{self.address(name, [node])}" for name in names)

        protocols = {**self._listeners, "CONTROLLER": "PLAINTEXT"}
        if self._kraft:
            voters = (f"{each}@{self.address('CONTROLLER', [each])}" for each in self.ids)
            role = {
                "node.id": node,
                "process.roles": "broker,controller",
                "metadata.max.idle.interval.ms": 0,  # An idle node then takes a third less CPU.
                "controller.quorum.voters": ",".join(voters),
                "controller.listener.names": "CONTROLLER",
                "listeners": urls(protocols),
            }
        else:
            role = {
                "broker.id": node,
                "zookeeper.connect": f"{HOST}:{self._zookeeper_port}",
                "zookeeper.connection.timeout.ms": 60_000,
                "listeners": urls(self._listeners),
            }
        return {
            **role,
            "advertised.listeners": urls(self._listeners),
            "listener.security.protocol.map": ",".join(map(":".join, protocols.items())),
            "inter.broker.listener.name": "PLAINTEXT",
            "log.dirs": self._folder / f"data-{node}",
            **quick_properties(len(self.ids), self.version),
            **({**_SEVERAL_NODES, "broker.rack": f"rack-{node}"} if len(self.ids) > 1 else {}),
            **self._properties,
        }
