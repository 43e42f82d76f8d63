import asyncio
import base64
import logging
import pickle
import traceback

import anyio
import pytest

from aiokafkalite.errors import ArgumentError, ConfigError, SchemaRegistryError
from aiokafkalite.serializers import Protobuf, Schema, SchemaRegistry
from aiokafkalite.testing import EmbeddedRegistry
from tests.serializers.samples import dump, message
from tests.support.nodes import HOST, free_port
from tests.support.waiting import eventually

LONG, TEXT = Schema('"long"'), Schema('"string"')
BUSY = b"<html>Busy</html>"


async def held(server, *calls):
    """Start the calls, and once a request is being held, return the hold and their tasks."""
    hold, count = server.hold(None), len(server.requests())
    tasks = [asyncio.ensure_future(call) for call in calls]
    await eventually(lambda: len(server.requests()) > count)
    return hold, *tasks


async def test_schemas_are_registered_and_found(server, registry):
    assert [await registry.register("s", each) for each in (LONG, TEXT, LONG)] == [1, 2, 1]
    assert await registry.get_schema(2) == TEXT
    assert await registry.lookup("s", TEXT) == ("s", 2, 2, TEXT)
    assert await registry.get_version("s", 1) == ("s", 1, 1, LONG)


async def test_latest_version_is_not_cached(registry):
    for schema in LONG, TEXT:
        await registry.register("s", schema)
        assert (await registry.get_version("s")).schema == schema


@pytest.mark.parametrize("subject", ["a/b", "../config", "a?b=1#c", "100% é", "%2F", ":.ctx:a"])
async def test_subject_stays_text(server, registry, subject):
    await registry.register(subject, LONG)
    assert list(server.subjects()) == [subject]
    assert (await registry.get_version(subject, 1)).subject == subject


async def test_line_break_in_a_subject_reaches_the_registry_as_text(server, registry):
    with pytest.raises(SchemaRegistryError, match="no valid subject"):
        await registry.register(":.ctx:a\n", LONG)
    assert server.requests()[0].path == "/subjects/%3A.ctx%3Aa%0A/versions"


async def test_subject_stays_text_in_a_query(server, registry):
    await registry.get_schema(server.register("s", LONG.text), subject="a&b=1 #+é")
    assert server.requests()[0].query == {"subject": "a&b=1 #+é"}


@pytest.mark.parametrize("subject", ["", ".", "..", None])
async def test_subject_that_no_url_can_hold_is_refused(registry, subject):
    with pytest.raises(ArgumentError, match="subject"):
        await registry.register(subject, LONG)


async def test_url_may_have_a_path():
    with EmbeddedRegistry(base_path="/apis/v7") as server:
        async with SchemaRegistry(f"{server.url}/") as registry:
            assert await registry.register("s", LONG) == 1


async def test_callers_share_a_request_that_survives_the_first_of_them(server, registry):
    hold, first, *others = await held(server, *(registry.register("s", LONG) for _ in range(50)))
    first.cancel()
    await asyncio.wait([first])
    hold.release()
    assert await asyncio.gather(*others) == [1] * 49
    assert len(server.requests()) == 1


async def test_impatient_caller_still_gets_there(server, registry):
    hold = server.hold(None)
    while not server.requests():
        with anyio.move_on_after(0.01):
            await registry.register("s", LONG)
    hold.release()
    assert await registry.register("s", LONG) == 1
    assert len(server.requests()) == 1


async def test_failure_reaches_every_caller_and_is_not_cached(server, registry):
    server.fail(503, body=BUSY)
    calls = [registry.register("s", LONG) for _ in range(3)]
    errors = await asyncio.gather(*calls, return_exceptions=True)
    assert [(each.status, each.retriable) for each in errors] == [(503, True)] * 3
    assert await registry.register("s", LONG) == 1


async def test_passing_faults_are_retried(server):
    server.drop_reply()
    server.fail(503, 2, body=BUSY)  # The first of these is the reply that is dropped.
    server.fail(429, message="Slow down")
    async with SchemaRegistry(server.url) as registry:
        assert await registry.register("s", LONG) == 1
    assert len(server.requests()) == 4


async def test_refusal_is_not_retried(server):
    server.fail(409, message="Incompatible: field age")
    async with SchemaRegistry(server.url) as registry:
        with pytest.raises(SchemaRegistryError, match=r"field age.*compatible") as raised:
            await registry.register("s", LONG)
    error = pickle.loads(pickle.dumps(raised.value))
    assert (error.status, error.error_code, error.retriable) == (409, 409, False)
    assert len(server.requests()) == 1


async def test_retries_are_counted(server):
    server.fail(503, 3, body=BUSY)
    async with SchemaRegistry(server.url, retries=1) as registry:
        with pytest.raises(SchemaRegistryError, match="HTTP 503"):
            await registry.get_schema(1)
    assert len(server.requests()) == 2


async def test_registry_that_is_down_is_named():
    url = f"http://{HOST}:{free_port()}"
    async with SchemaRegistry(url, retries=0) as registry:
        with pytest.raises(SchemaRegistryError, match=f"{url} could not be reached") as raised:
            await registry.get_schema(1)
    assert (raised.value.status, raised.value.retriable) == (None, True)


async def test_next_url_is_tried_at_once_and_kept_to(server):
    with EmbeddedRegistry() as failing:
        failing.fail(503, None)
        urls = [f"http://{HOST}:{free_port()}", failing.url, server.url]
        async with SchemaRegistry(urls, retries=0) as registry:
            assert [await registry.register("s", each) for each in (LONG, TEXT)] == [1, 2]
    assert len(failing.requests()) == 1


async def test_url_that_stalls_leaves_time_for_the_next(server):
    with EmbeddedRegistry() as stalling:
        stalling.hold(None)
        async with SchemaRegistry([stalling.url, server.url], timeout=4) as registry:
            assert await registry.register("s", LONG) == 1


async def test_refusal_is_not_taken_to_the_next_url(server):
    with EmbeddedRegistry() as other:
        server.fail(409)
        async with SchemaRegistry([server.url, other.url]) as registry:
            with pytest.raises(SchemaRegistryError, match=f"at {server.url} answered"):
                await registry.register("s", LONG)
    assert other.requests() == []


async def test_headers_go_with_every_request(server):
    server.fail(503)
    headers = {"target-sr-cluster": "lsrc-1", "accept": "application/json"}
    async with SchemaRegistry(server.url, headers=headers, bearer_token="t") as registry:
        await registry.get_schema(await registry.register("s", LONG))
    assert [each.headers.items() >= headers.items() for each in server.requests()] == [True] * 3


async def test_timeout_bounds_all_the_retries(server):
    server.hold(None)
    async with SchemaRegistry(server.url, timeout=0.3, retries=10**6) as registry:
        with pytest.raises(SchemaRegistryError, match=r"within timeout=0\.3 s"):
            await registry.get_schema(1)


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        ((200, b"<html>Sign in</html>"), "invalid answer"),
        ((200, b'{"schema": 5}'), "invalid answer"),
        ((200, b'{"schema": "\xff"}'), "invalid answer"),
        ((200, b" " * (2**24 + 1)), "over 16777216 bytes"),
        ((302, b""), "HTTP 302. Check the url"),
        ((404, b"No such page"), "HTTP 404. Check the url"),
    ],
    ids=["page", "shape", "encoding", "size", "redirect", "missing"],
)
async def test_what_is_no_registry_is_not_believed(server, registry, answer, message):
    server.fail(answer[0], body=answer[1])
    with pytest.raises(SchemaRegistryError, match=message):
        await registry.get_schema(1)


async def test_close_keeps_the_cache_and_allows_more_use(server, registry):
    await registry.register("s", LONG)
    await registry.close()
    await eventually(lambda: not server.connection_count())
    assert await registry.register("s", LONG) == 1
    assert await registry.register("s", TEXT) == 2
    assert len(server.requests()) == 2


async def test_close_ends_a_request_that_nobody_awaits(server, registry):
    before = asyncio.all_tasks()
    _, caller = await held(server, registry.get_schema(1))
    caller.cancel()
    await asyncio.wait([caller])
    await registry.close()
    assert asyncio.all_tasks() == before


async def test_close_spares_another_users_requests_and_then_takes_effect(server, registry):
    invoice = message("Invoice")
    hold, other = await held(server, dump(Protobuf(invoice, registry=registry), invoice()))
    await registry.close()
    hold.release()
    assert await other == b"\0\0\0\0\3\0"
    await eventually(lambda: not server.connection_count())


async def test_request_that_is_given_up_after_close_is_ended(server):
    registry, before = SchemaRegistry(server.url, timeout=600), asyncio.all_tasks()
    _, caller = await held(server, registry.get_schema(1))
    await registry.close()
    caller.cancel()
    await eventually(lambda: asyncio.all_tasks() == before)


def test_registry_serves_one_event_loop_after_another(server):
    registry = SchemaRegistry(server.url)

    async def register(schema):
        async with registry:
            return await registry.register("s", schema)

    assert [asyncio.run(register(each)) for each in (LONG, TEXT)] == [1, 2]


PASSWORD = "hunter2:é/@"
BASIC = "Basic " + base64.b64encode(f"ada:{PASSWORD}".encode()).decode()


async def token_later():
    return "hunter2"


@pytest.mark.parametrize(
    ("userinfo", "options", "header"),
    [
        ("", {"basic_auth": ("ada", PASSWORD)}, BASIC),
        ("ada:hunter2%3A%C3%A9%2F%40@", {}, BASIC),
        ("", {"bearer_token": "hunter2\n"}, "Bearer hunter2"),
        ("", {"bearer_token": lambda: "hunter2"}, "Bearer hunter2"),
        ("", {"bearer_token": token_later}, "Bearer hunter2"),
        ("", {"headers": {"Authorization": "Key hunter2222"}}, "Key hunter2222"),
    ],
)
async def test_credentials_are_sent_and_never_shown(server, caplog, userinfo, options, header):
    caplog.set_level(logging.DEBUG)
    url = server.url.replace("//", f"//{userinfo}")
    async with SchemaRegistry(url, retries=0, **options) as registry:
        assert await registry.register("s", LONG) == 1
        assert server.requests()[-1].headers["authorization"] == header
        shown = [repr(registry)]
        for fail in server.drop_reply, lambda: server.fail(401, message=f"Refused {header}"):
            fail()
            with pytest.raises(SchemaRegistryError) as raised:
                await registry.get_schema(1)
            shown += traceback.format_exception(raised.value)
    text = "".join(shown) + caplog.text
    assert "Check the credentials" in text
    assert "HTTP Request" in text
    assert "hunter2" not in text
    assert header.split()[1] not in text


async def test_token_is_asked_for_before_each_request(server):
    tokens = iter(["one", "two", "hunter2\r\nHost: x"])
    async with SchemaRegistry(server.url, bearer_token=tokens.__next__) as registry:
        for token in "one", "two":
            assert await registry.register(token, LONG) == 1
            assert server.requests()[-1].headers["authorization"] == f"Bearer {token}"
        with pytest.raises(SchemaRegistryError, match=r"^bearer_token must return [\w ]+ASCII$"):
            await registry.get_schema(1)
        with pytest.raises(SchemaRegistryError, match="bearer_token raised StopIteration"):
            await registry.get_schema(1)


@pytest.mark.parametrize(
    ("url", "options"),
    [
        ("ada:hunter2@127.0.0.1:8081", {}),
        ("http://ada:hunter2/x@127.0.0.1", {}),
        ("http://ada:12/hunter2@127.0.0.1", {}),
        ("http://ada:12#hunter2@127.0.0.1", {}),
        ("http://127.0.0.1?token=hunter2", {}),
        ("http://127.0.0.1:1,http://127.0.0.1:2", {}),
        ("http://127.0.0.1,http://127.0.0.1", {}),
        (None, {}),
        ([], {}),
        (["http://127.0.0.1", "hunter2"], {}),
        (["http://a:hunter2@127.0.0.1", "http://b:hunter2@127.0.0.1"], {}),
        ("http://127.0.0.1", {"headers": [("Key", "hunter2")]}),
        ("http://127.0.0.1", {"headers": {"Key: hunter2": ""}}),
        ("http://127.0.0.1", {"headers": {"Key": "hunter2\r\nHost: x"}}),
        ("http://127.0.0.1", {"headers": {"Content-Length": "0"}}),
        ("http://127.0.0.1", {"headers": {"authorization": "x"}, "bearer_token": "hunter2"}),
        ("http://ada:hunter2@127.0.0.1", {"bearer_token": "hunter2"}),
        ("http://127.0.0.1", {"basic_auth": "ada:hunter2"}),
        ("http://127.0.0.1", {"bearer_token": "hunter2 é"}),
        ("http://127.0.0.1", {"ssl_context": True}),
        ("http://127.0.0.1", {"timeout": 0}),
        ("http://127.0.0.1", {"retries": -1}),
        ("http://127.0.0.1", {"cache_size": 0}),
    ],
)
def test_wrong_settings_are_refused_without_showing_secrets(url, options):
    with pytest.raises(ConfigError, match=next(iter(options), "url")) as raised:
        SchemaRegistry(url, **options)
    assert "hunter2" not in "".join(traceback.format_exception(raised.value))
