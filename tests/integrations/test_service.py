"""`KafkaService`, alone and inside each framework."""

import asyncio
import contextlib

import httpx
import pytest
from aiohttp import test_utils, web
from fastapi import APIRouter, FastAPI
from fastapi.testclient import TestClient
from starlette.applications import Starlette
from starlette.responses import PlainTextResponse
from starlette.routing import Route

from aiokafkalite import Client, Consumer, TopicPartition
from aiokafkalite.errors import (
    ArgumentError,
    ClientStateError,
    DeliveryError,
    KafkaConnectionError,
    KafkaTimeoutError,
)
from aiokafkalite.integrations import KafkaService, aiohttp, fastapi, starlette
from aiokafkalite.testing import EmbeddedKafka
from tests.support.nodes import HOST, free_port
from tests.support.peers.confluent import ConfluentPeer
from tests.support.waiting import block_until, eventually


def service_for(kafka, **options):
    return KafkaService(lambda: Client(bootstrap_servers=kafka.bootstrap_servers), **options)


def reading(topic):
    return lambda client: Consumer(
        topic, client=client, group_id=topic, auto_offset_reset="earliest"
    )


async def explode(record):
    raise LookupError(f"private: {record.value}")


async def values(broker, topic):
    return [each.value for each in await ConfluentPeer().consume(broker.bootstrap_servers, topic)]


async def test_shutdown_finishes_handlers_commits_them_and_flushes_what_they_sent(broker):
    source, sink = await broker.create_topic(), await broker.create_topic()
    service, begun = service_for(broker), asyncio.Event()

    async def is_not_ready():
        try:
            await service.check()
        except ClientStateError:
            return True

    @service.handler(reading(source))
    async def forward(record):
        begun.set()
        await eventually(is_not_ready)
        await service.producer.send(sink, record.value)

    async with service.running():
        await service.producer.send(source, b"order")
        await asyncio.wait_for(begun.wait(), 30)

    assert await values(broker, sink) == [b"order"]
    async with Consumer(bootstrap_servers=broker.bootstrap_servers, group_id=source) as witness:
        assert await witness.committed(TopicPartition(source, 0)) == 1


async def test_dead_letters_go_through_the_shared_producer(broker):
    source, dead = await broker.create_topic(), await broker.create_topic()
    service = service_for(broker)
    service.handler(reading(source), dead_letter_topic=dead)(explode)
    async with service.running():
        await service.producer.send(source, b"order")
        await eventually(lambda: service.producer.metrics().records_sent == 2)
        await service.check()
    assert await values(broker, dead) == [b"order"]


async def test_shutdown_raises_failures_that_nobody_saw_unless_the_block_raised(broker):
    topic = await broker.create_topic(config={"max.message.bytes": "100"})
    service = service_for(broker)

    async def lose_a_record(error=None):
        async with service.running():
            await service.producer.send(topic, bytes(200))
            if error:
                raise error

    with pytest.raises(DeliveryError):
        await lose_a_record()
    with pytest.raises(KeyError):
        await lose_a_record(KeyError("the application's own"))


async def test_the_check_fails_while_no_broker_answers(proxy):
    service = service_for(proxy)
    async with service.running():
        await service.check()
        proxy.refuse()
        proxy.cut()
        with pytest.raises(KafkaTimeoutError):
            await service.check(timeout=0.2)


async def test_start_up_fails_on_an_unreachable_cluster_or_bad_arguments(broker):
    nowhere = f"{HOST}:{free_port()}"
    unreachable = KafkaService(lambda: Client(bootstrap_servers=nowhere, bootstrap_timeout_ms=100))
    mistaken = service_for(broker)
    mistaken.handler(reading(await broker.create_topic()), concurrency=0)(explode)
    for service, kind in [(unreachable, KafkaConnectionError), (mistaken, ArgumentError)]:
        with pytest.raises(kind):
            await contextlib.AsyncExitStack().enter_async_context(service.running())
        with pytest.raises(ClientStateError, match="not running"):
            await service.check()


def test_fastapi_readiness_fails_once_a_consumer_has_died_and_each_start_is_fresh():
    with EmbeddedKafka(topics={"orders": 1}) as kafka:
        service = service_for(kafka)
        service.handler(reading("orders"))(explode)
        app = FastAPI(lifespan=fastapi.lifespan(service))
        app.add_api_route("/ready", fastapi.readiness)

        @app.post("/")
        async def post(producer: fastapi.ProducerDep):
            return (await producer.send_and_wait("orders", b"card number")).offset

        with TestClient(app) as http:
            assert http.get("/ready").status_code == 200
        with TestClient(app) as http:
            assert http.post("/").json() == 0
            block_until(lambda: http.get("/ready").status_code == 503, "the consumer to die")
            reason = http.get("/ready").json()["reason"]
            assert reason == "The consumer for explode has died of LookupError; see the log"
            block_until(lambda: not kafka.members("orders"), "the dead consumer to leave")
        assert kafka.committed("orders").get(TopicPartition("orders", 0), 0) == 0


def test_starlette_endpoints_reach_the_producer():
    async def post(request):
        await (await starlette.get_producer(request)).send("orders", await request.body())
        return PlainTextResponse("queued")

    with EmbeddedKafka(topics={"orders": 1}) as kafka:
        routes = [Route("/", post, methods=["POST"]), Route("/ready", starlette.readiness)]
        app = Starlette(routes=routes, lifespan=starlette.lifespan(service_for(kafka)))
        with TestClient(app) as http:
            assert http.get("/ready").json() == {"ready": True}
            http.post("/", content=b"order")
        assert [record.value for record in kafka.records("orders")] == [b"order"]


async def test_a_forgotten_lifespan_is_named():
    app = Starlette(routes=[Route("/ready", starlette.readiness)])
    async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://app") as http:
        with pytest.raises(ClientStateError, match=r"lifespan=lifespan\(service\)"):
            await http.get("/ready")


async def test_aiohttp_readiness_fails_once_a_consumer_has_died(broker):
    topic, service, app = await broker.create_topic(), service_for(broker), web.Application()
    service.handler(reading(topic))(explode)
    app.cleanup_ctx.append(aiohttp.cleanup_context(service))
    app.router.add_get("/ready", aiohttp.readiness)
    async with test_utils.TestClient(test_utils.TestServer(app)) as http:

        async def is_unready():
            async with http.get("/ready") as response:
                return response.status == 503

        assert not await is_unready()
        await app[aiohttp.KAFKA].producer.send(topic, b"order")
        await eventually(is_unready)


async def test_a_batch_handler_s_partial_batch_is_stored_at_shutdown(broker):
    topic, service, stored = await broker.create_topic(), service_for(broker), []
    service.batch_handler(reading(topic), max_records=100, max_wait=600)(stored.extend)
    async with service.running():
        await service.producer.send_many(topic, [b"1", b"2"])
        await eventually(lambda: service._clients()[-1].metrics().records_consumed == 2)
    assert [record.value for record in stored] == [b"1", b"2"]


def test_an_unknown_argument_is_refused_where_it_is_written(embedded_broker):
    with pytest.raises(TypeError, match="'max_records'"):
        service_for(embedded_broker).handler(reading("orders"), max_records=5)


async def test_shutdown_gives_handlers_their_drain_timeout(embedded_broker, monkeypatch):
    monkeypatch.setattr("aiokafkalite._consumer.core.STOP_TIMEOUT", 0.2)
    topic, service = await embedded_broker.create_topic(), service_for(embedded_broker)
    begun, finished = asyncio.Event(), []

    @service.handler(reading(topic))
    async def slow(record):
        begun.set()
        await asyncio.sleep(0.6)
        finished.append(record.value)

    async with service.running():
        await service.producer.send(topic, b"order")
        await asyncio.wait_for(begun.wait(), 30)
    assert finished == [b"order"]


def two_services(kafka):
    dying, healthy = service_for(kafka), service_for(kafka)
    dying.handler(reading("orders"))(explode)
    return dying, healthy


@pytest.mark.parametrize("how", ["together", "routers"])
def test_fastapi_readiness_covers_every_service(how):
    with EmbeddedKafka(topics={"orders": 1}) as kafka:
        dying, healthy = two_services(kafka)
        if how == "together":
            app = FastAPI(lifespan=fastapi.lifespan(dying, healthy))
        else:
            app = FastAPI(lifespan=fastapi.lifespan(healthy))
            app.include_router(APIRouter(lifespan=fastapi.lifespan(dying)))
        app.add_api_route("/ready", fastapi.readiness)

        @app.post("/")
        async def post():
            await healthy.producer.send_and_wait("orders", b"order")

        with TestClient(app) as http:
            assert http.get("/ready").status_code == 200
            http.post("/")
            block_until(lambda: http.get("/ready").status_code == 503, "the consumer to die")


async def test_aiohttp_readiness_covers_every_service():
    async with EmbeddedKafka(topics={"orders": 1}) as kafka:
        app, services = web.Application(), two_services(kafka)
        app.cleanup_ctx.extend(map(aiohttp.cleanup_context, services))
        app.router.add_get("/ready", aiohttp.readiness)
        async with test_utils.TestClient(test_utils.TestServer(app)) as http:

            async def is_unready():
                async with http.get("/ready") as response:
                    return response.status == 503

            await services[1].producer.send("orders", b"order")
            await eventually(is_unready)
