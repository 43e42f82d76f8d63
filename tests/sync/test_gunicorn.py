"""The Flask example under gunicorn with `--preload`, reloaded and terminated under load."""

import contextlib
import itertools
import json
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.support.nodes import HOST, free_port
from tests.support.programs import ROOT
from tests.support.waiting import block_until
from tests.sync.conftest import read_all


@pytest.mark.parametrize("broker", ["real"], indirect=True)
@pytest.mark.parametrize("worker_class", ["gthread", "gevent"])
def test_every_acknowledged_order_is_in_the_log_once(servers, topic, worker_class, tmp_path):
    address, log = f"{HOST}:{free_port()}", tmp_path / "log"
    numbers, answers, done = itertools.count(), {}, threading.Event()

    def load():
        while not done.is_set():
            number = next(numbers)
            try:
                answers[number] = http.post("/orders", json={"id": number, "customer": str(number)})
            except httpx.TransportError:
                done.wait(0.05)

    def workers():
        assert server.poll() is None, log.read_text()
        return {each.json()["worker"] for each in list(answers.values())}

    options = f"--preload --workers 4 --threads 2 --keep-alive 0 -k {worker_class} -b {address}"
    environment = {"KAFKA_BOOTSTRAP_SERVERS": servers["bootstrap_servers"], "TOPIC": topic}
    with contextlib.ExitStack() as stack:
        server = subprocess.Popen(
            [sys.executable, "-m", "gunicorn", *options.split(), "flask_service:app"],
            cwd=ROOT / "examples",
            env=os.environ | environment | {"HOME": str(tmp_path)},
            stderr=stack.enter_context(log.open("wb")),
            start_new_session=True,
        )
        stack.callback(lambda: server.poll() is None and os.killpg(server.pid, signal.SIGKILL))
        http = stack.enter_context(httpx.Client(base_url=f"http://{address}", trust_env=False))
        pool = stack.enter_context(ThreadPoolExecutor(6))
        stack.callback(done.set)
        loads = [pool.submit(load) for _ in range(6)]
        block_until(lambda: len(workers()) == 4, "four workers")
        server.send_signal(signal.SIGHUP)
        block_until(lambda: len(workers()) == 8, "four new workers")
        server.terminate()
        assert server.wait(40) == 0
    assert [each.exception() for each in loads] == [None] * 6

    records = read_all(servers, topic)
    places = {json.loads(r.value)["id"]: [r.partition, r.offset] for r in records}
    assert len(places) == len(records)
    for number, answer in answers.items():
        assert places[number] == [answer.json()["partition"], answer.json()["offset"]]
    assert "Traceback" not in log.read_text()
