"""What all commands share, the `broker` command, and the manual's page."""

import os
import re
import signal
import subprocess
import sys
import time
from types import SimpleNamespace

import click
import pytest

from aiokafkalite.cli._options import moment
from aiokafkalite.errors import ConfigError
from aiokafkalite.testing import EmbeddedKafka
from tests.cli.helpers import fill
from tests.support.extras import install_advice
from tests.support.programs import ROOT, run_python
from tests.testing.registry.rest import Rest

SECRET = "hunter2-very-secret"


async def test_without_the_extra_one_line_names_it(tmp_path):
    program = "import runpy, sys; sys.modules['rich'] = None; runpy.run_module(%r, None, %r)"
    status, output = await run_python("-c", program % ("aiokafkalite", "__main__"), cwd=tmp_path)
    assert (status, output.count("\n")) == (1, 1)
    assert install_advice("cli") in output


def test_wrong_arguments_get_one_line(cli, embedded):
    assert "together" in cli("consume", "t", "--offset", 0, "--from-beginning").error(2)
    assert "--to-earliest" in cli("groups", "reset", "g").error(2)
    cli.servers = ""
    assert "No broker address" in cli("topics", "list").error(2)


def test_the_flag_beats_the_file_which_beats_the_environment(cli, embedded, tmp_path):
    with EmbeddedKafka(topics=["elsewhere"]) as other:
        (file := tmp_path / "c").write_text(f"bootstrap.servers={other.bootstrap_servers}")
        arguments = "topics", "list", "--json", "--config", file
        assert cli(*arguments).json()[0]["topic"] == "elsewhere"
        assert cli(*arguments, "-b", embedded.bootstrap_servers).json()[0]["topic"] == "t"


def test_an_applications_file_does_not_act_as_the_application(cli, embedded, tmp_path):
    (file := tmp_path / "c").write_text(
        "group.id=billing\ngroup.instance.id=one\nenable.auto.commit=true\ntransactional.id=till\n"
        "value.serializer=com.example.Avro\nvalue.deserializer=com.example.Avro\n"
    )
    cli("produce", "t", "--config", file, input=b"one").check()
    assert cli("consume", "t", "--config", file, "--until-end").check() == b"one\n"
    assert embedded.request_count("FindCoordinator") == 0


@pytest.mark.parametrize(
    "lines",
    [
        f"sasl.username=ann\nsasl.password={SECRET}",
        f'sasl.jaas.config=PlainLoginModule required username="ann" password={SECRET}" x',
        f"sasl.username=ann\nsasl.password=\n{SECRET}",
    ],
    ids=["refused", "malformed", "wrapped"],
)
def test_secrets_stay_out_of_errors(cli, embedded, tmp_path, lines):
    (file := tmp_path / "c").write_text(f"security.protocol=SASL_PLAINTEXT\n{lines}")
    outcome = cli("topics", "list", "--config", file)
    assert SECRET not in outcome.error()
    assert outcome.out == b""


def test_times():
    assert moment("2025-06-01T14:00+02:00") == moment("1748779200000") == 1748779200000
    before, found, after = time.time(), moment("2h") / 1000 + 7200, time.time()
    assert before - 0.002 <= found <= after
    for ambiguous in ("1748779200", "20250601", "01/02/2025", "5"):
        with pytest.raises(click.BadParameter):
            moment(ambiguous)


async def test_the_broker_serves_until_a_signal_and_takes_a_port(cli):
    first = cli.start("broker", "--topic", "orders:3")
    address = first.stdout.readline().decode()
    host, port = address.strip().split(":")
    assert host == "127.0.0.1"
    assert f"Cannot listen on port {port}" in cli("broker", "--port", port).error()
    first.send_signal(signal.SIGINT)
    cli.finish(first).check()

    second = cli.start("broker", "--port", port, "--topic", "orders:3")
    assert second.stdout.readline().decode() == address
    await fill(SimpleNamespace(bootstrap_servers=address.strip()), "orders", [b"one"], partition=2)
    second.terminate()
    cli.finish(second).check()


def test_the_broker_runs_a_registry_beside_it(cli):
    first = cli.start("broker", "--registry")
    first.stdout.readline()
    url = first.stdout.readline().decode().strip()
    with Rest(url) as rest:
        assert rest.register("orders-value", '"string"') == 1
    port = url.removeprefix("http://127.0.0.1:")
    refusal = cli("broker", "--registry-port", port).error()
    assert re.search(f"Cannot listen on port {port}.*--registry-port", refusal)
    first.terminate()
    cli.finish(first).check()


def test_the_embedded_brokers_ports_must_all_exist():
    with pytest.raises(ConfigError, match="port must be from 0 to 65534"):
        EmbeddedKafka(2, port=65535)


def run_examples(name, embedded, tmp_path):
    page = (ROOT / "docs" / name).read_text(encoding="utf-8")
    script = "".join(re.findall(r"^```bash\n(.*?)^```$", page, re.DOTALL | re.MULTILINE))
    command = tmp_path / "aiokafkalite"
    command.write_text(f'#!/bin/sh\nexec "{sys.executable}" -m aiokafkalite "$@"\n')
    command.chmod(0o755)
    environment = {**os.environ, "KAFKA_BOOTSTRAP_SERVERS": embedded.bootstrap_servers}
    environment["PATH"] = f"{tmp_path}{os.pathsep}{environment['PATH']}"
    prelude = "trap 'kill $(jobs -p) 2>/dev/null || true' EXIT\n"
    return subprocess.run(
        ["bash", "-euo", "pipefail", "-c", prelude + script],
        cwd=tmp_path,
        env=environment,
        capture_output=True,
        text=True,
        timeout=90,
    )


def test_the_examples_of_operations_run(embedded, tmp_path):
    done = run_examples("operations.md", embedded, tmp_path)
    warning = "warning: there is no group 'billing' yet; a reset creates it\n"
    assert (done.returncode, done.stderr) == (0, warning * 2 + "2 records copied\n" * 2)
    assert "payments  KeyError        1\n\n1 record replayed.\n" in done.stdout
    assert sorted(each.value for each in embedded.records("payments")) == [b"12", b"30", b"7"]


def test_the_manuals_examples_run(embedded, tmp_path):
    done = run_examples("command-line.md", embedded, tmp_path)
    assert (done.returncode, done.stderr) == (0, "")
    assert "ann=hello\nann=goodbye\n" in done.stdout
    assert sum(embedded.committed("readers").values()) == 2
