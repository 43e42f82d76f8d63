import json
import socket

from aiokafkalite.testing import EmbeddedKafka
from tests.cli.test_admin import rows
from tests.support.jars import KAFKA_VERSION


def test_a_real_broker_and_its_version(cli, real_broker):
    found = cli.on(real_broker)("cluster", "--json").json()
    [broker] = found["brokers"]
    assert broker["version"] == KAFKA_VERSION.rpartition(".")[0]
    assert found["connection_failures"] == found["missing_brokers"] == []


def test_partitions_that_lack_a_leader_or_a_replica(cli):
    with EmbeddedKafka(2) as kafka:
        kafka.create_topic("t", 2, 2)
        kafka.stop_broker(2)
        kafka.move_leader("t", 1, None)
        cli.servers = kafka.bootstrap_servers.split(",")[0]
        screen = cli("cluster").check().decode()
    assert "1 offline, 1 under-replicated" in screen
    assert "Broker 2 holds replicas" in screen
    problems = [(row[1], row[2], row[-1]) for row in rows(screen) if row[:1] == ["t"]]
    assert problems == [("1", "-", "offline"), ("0", "1", "under-replicated")]


def test_the_address_and_the_step_that_failed(cli, tmp_path):
    (file := tmp_path / "c").write_text("bootstrap.timeout.ms=300")
    with socket.socket() as closed, EmbeddedKafka(2) as kafka:
        closed.bind(("127.0.0.1", 0))
        address = "{}:{}".format(*closed.getsockname())
        outcome = cli("cluster", "-b", address, "--config", file)
        assert "Connection refused" in outcome.error()
        assert f"{address}  bootstrap.servers  opening the TCP connection" in outcome.out.decode()

        kafka.advertise(2, *closed.getsockname())
        outcome = cli.on(kafka)("cluster", "--json")
    assert (outcome.status, "advertised.listeners" in outcome.err) == (1, True)
    found = json.loads(outcome.out)
    assert [bool(each["version"]) for each in found["brokers"]] == [True, False]
    [failure] = found["connection_failures"]
    assert (failure["address"], failure["broker"], failure["step"]) == (address, 2, "tcp")
