"""`EmbeddedRegistry` itself: its life, its faults and its limits."""

import asyncio
import socket
import sys
import threading

import httpx
import pytest

from aiokafkalite.errors import ArgumentError, ClientStateError, ConfigError, SchemaRegistryError
from aiokafkalite.testing import EmbeddedRegistry
from aiokafkalite.testing._registry import server
from tests.support.jars import run_tool
from tests.support.nodes import HOST, free_port
from tests.support.waiting import block_until, eventually
from tests.testing.registry.rest import Rest, body, field, record

ORDER = record(field("id"))
REGISTER = "/subjects/orders/versions"


@pytest.fixture
async def client(schema_registry):
    options = {"trust_env": False, "verify": False, "timeout": 60}
    async with httpx.AsyncClient(base_url=schema_registry.url, **options) as client:
        yield client


def connect(registry):
    return socket.create_connection((HOST, httpx.URL(registry.url).port), timeout=30)


def threads():
    return [thread for thread in threading.enumerate() if thread.name == "EmbeddedRegistry"]


async def test_it_runs_only_inside_its_block_and_can_be_read_afterwards():
    registry = EmbeddedRegistry()
    registry.register("before", ORDER)
    async with registry:
        with Rest(registry.url) as rest:
            rest.register("inside", ORDER)
    assert registry.subjects() == {"before": [1], "inside": [1]}
    assert len(registry.requests()) == 1
    with pytest.raises(ClientStateError, match="EmbeddedRegistry is not running"):
        _ = registry.url
    with pytest.raises(ClientStateError, match="starts only once"), registry:
        pass


def test_leaving_ends_idle_and_held_connections_and_every_thread():
    with EmbeddedRegistry() as registry:
        idle, held, delayed = (connect(registry) for _ in range(3))
        for connection, fault in ((held, registry.hold), (delayed, lambda: registry.delay(600))):
            ordered = fault()
            connection.sendall(b"GET / HTTP/1.1\r\n\r\n")
            block_until(lambda ordered=ordered: ordered.hits, "the fault to strike")
        held.sendall(b"GET / HTTP/1.1\r\n\r\n")
        assert registry.connection_count() == 3
    for connection in (idle, held, delayed):
        with connection:
            assert connection.recv(1) == b""
    block_until(lambda: not threads(), "the threads to end")


def test_it_starts_without_any_extra():
    program = """
import sys, urllib.request
sys.modules.update(dict.fromkeys(["httpx", "fastavro", "google", "click", "h11"]))
from aiokafkalite.testing import EmbeddedRegistry
with EmbeddedRegistry() as registry:
    registry.register("numbers", '"int"')
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    print(opener.open(registry.url + "/subjects").read().decode())
"""
    assert run_tool(sys.executable, "-c", program) == '["numbers"]\n'


def test_it_takes_a_port_a_path_and_a_level():
    port = free_port()
    with EmbeddedRegistry(port=port, base_path="/api/v1", compatibility="none") as registry:
        assert registry.url == f"http://{HOST}:{port}/api/v1"
        with Rest(registry.url) as rest, Rest(f"http://{HOST}:{port}") as root:
            assert rest.ok("GET /config") == {"compatibilityLevel": "NONE"}
            assert root.refusal("GET /config") == (404, 404)
        with pytest.raises(OSError, match="in use"), EmbeddedRegistry(port=port):
            pass
    block_until(lambda: not threads(), "the threads to end")


@pytest.mark.parametrize(
    "wrong", [{"compatibility": "ANY"}, {"port": -1}, {"port": "1"}, {"base_path": "api"}]
)
def test_a_wrong_setting_is_refused(wrong):
    with pytest.raises(ConfigError, match=next(iter(wrong))):
        EmbeddedRegistry(**wrong)


@pytest.mark.parametrize(
    "call",
    [
        lambda registry: registry.fail("503"),
        lambda registry: registry.fail(5030),
        lambda registry: registry.fail(503, times=0),
        lambda registry: registry.fail(503, body="text"),
        lambda registry: registry.fail(503, headers={"A": "1\r\nB: 2"}),
        lambda registry: registry.register("orders", b"{}"),
        lambda registry: registry.register("orders", ORDER, references=["money"]),
    ],
)
def test_a_wrong_argument_is_refused(call):
    with pytest.raises(ArgumentError):
        call(EmbeddedRegistry())


def test_registering_directly_is_checked_and_meets_no_fault(schema_registry):
    schema_registry.fail(503, times=None)
    assert schema_registry.register("orders", ORDER) == 1
    with pytest.raises(SchemaRegistryError, match="field note has no default") as raised:
        schema_registry.register("orders", record(field("note")))
    assert (raised.value.status, raised.value.error_code) == (409, 40901)
    assert schema_registry.requests() == []


def test_a_schema_file_may_have_a_byte_order_mark_and_comments(schema_registry, tmp_path):
    path = tmp_path / "name.avsc"
    path.write_bytes('\ufeff// A name.\r\n{"type": "string", "label": "grün"}\r\n'.encode())
    expected = schema_registry.register("a", {"type": "string", "label": "grün"})
    assert schema_registry.register("b", path) == expected


def test_failures_take_turns_and_then_end(schema_registry, embedded):
    schema_registry.fail(429, 2, headers={"Retry-After": 3})
    schema_registry.fail(50003, message="No leader")
    schema_registry.fail(502, body=b"<html>", headers={"content-type": "text/html"})
    replies = [embedded.post(REGISTER, json=body(ORDER)) for _ in range(4)]

    assert [reply.status_code for reply in replies] == [429, 429, 500, 502]
    assert replies[1].headers["Retry-After"] == "3"
    assert replies[1].json() == {"error_code": 429, "message": "Too Many Requests"}
    assert replies[2].json() == {"error_code": 50003, "message": "No leader"}
    assert (replies[3].content, replies[3].headers["Content-Type"]) == (b"<html>", "text/html")
    assert schema_registry.subjects() == {}
    assert embedded.register("orders", ORDER) == 1


def test_a_failure_can_follow_the_request(schema_registry, embedded):
    schema_registry.fail(50002, applied=True)
    assert embedded.refusal(f"POST {REGISTER}", body(ORDER)) == (500, 50002)
    assert schema_registry.subjects() == {"orders": [1]}


def test_a_fault_chooses_its_requests_until_it_is_released(schema_registry, embedded):
    fault = schema_registry.fail(401, None, where=lambda sent: "authorization" not in sent.headers)
    assert embedded.get("/subjects").status_code == 401
    assert embedded.get("/subjects", auth=("ada", "secret")).status_code == 200
    assert embedded.get("/subjects").status_code == 401
    fault.release()
    assert embedded.get("/subjects").status_code == 200
    assert fault.hits == 2


@pytest.mark.parametrize("applied", [True, False])
async def test_a_held_request_stalls_no_other(schema_registry, client, applied):
    held = schema_registry.hold(applied=applied)
    registering = asyncio.create_task(client.post(REGISTER, json=body(ORDER)))
    await held.wait()
    assert (await client.get("/subjects")).json() == ["orders"] * applied
    assert not registering.done()
    held.release()
    assert (await registering).json()["id"] == 1


def test_a_delay_comes_before_the_next_request(schema_registry, embedded):
    schema_registry.delay(0.05)
    embedded.ok("GET /subjects")
    embedded.ok("GET /subjects")
    first, second = schema_registry.requests()
    assert second.time - first.time >= 0.05


async def test_a_dropped_reply_closes_the_connection(schema_registry, client):
    schema_registry.drop_reply()
    with pytest.raises(httpx.RemoteProtocolError):
        await client.post(REGISTER, json=body(ORDER))
    assert schema_registry.subjects() == {"orders": [1]}
    await eventually(lambda: schema_registry.connection_count() == 0)


def test_what_a_faults_function_raises_comes_out_of_the_block():
    def use():
        with EmbeddedRegistry() as registry, Rest(registry.url) as rest:
            registry.fail(503, where=lambda request: 1 / 0)
            with pytest.raises(httpx.RemoteProtocolError):
                rest.get("/subjects")

    with pytest.raises(ZeroDivisionError):
        use()


def test_requests_are_recorded_and_show_no_secret(schema_registry, embedded):
    embedded.post("/subjects/a%2Fb?deleted=true", content=b"{}", headers={"X-Token": "secret"})
    [request] = schema_registry.requests()
    assert (request.method, request.path) == ("POST", "/subjects/a%2Fb")
    assert (request.query, request.body) == ({"deleted": "true"}, b"{}")
    assert request.headers["x-token"] == "secret"
    assert "secret" not in repr(request)


def test_a_client_that_sends_too_much_still_sees_the_refusal(embedded):
    assert embedded.post(REGISTER, content=bytes(9 * 2**20)).status_code == 413
    assert embedded.post(REGISTER, content=iter([b"{}"])).status_code == 411
    assert embedded.ok("GET /subjects") == []


@pytest.mark.parametrize(
    ("head", "status"),
    [
        (b"POST /subjects/s HTTP/1.1\r\nContent-Length: 99999999999", b"413"),
        (b"POST /subjects/s HTTP/1.1\r\nContent-Length: -1", b"411"),
        (b"GET /" + b"a" * 66_000 + b" HTTP/1.1", b"414"),
        (b"GET / HTTP/1.1" + b"\r\nA: b" * 101, b"431"),
    ],
    ids=["length", "negative length", "path", "headers"],
)
def test_input_past_a_limit_is_refused_without_waiting_for_it(schema_registry, head, status):
    with connect(schema_registry) as connection:
        connection.sendall(head + b"\r\n\r\n")
        assert connection.recv(12).split()[1] == status


def test_connections_past_the_limit_are_closed(schema_registry, monkeypatch):
    monkeypatch.setattr(server, "_MAX_CONNECTIONS", 1)
    with connect(schema_registry) as first, connect(schema_registry) as second:
        assert second.recv(1) == b""
        first.sendall(b"GET / HTTP/1.1\r\n\r\n")
        assert first.recv(12) == b"HTTP/1.1 200"
