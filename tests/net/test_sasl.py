import asyncio
import contextlib
import itertools
import logging
import threading
import time
import traceback

import pytest

from aiokafkalite import Client, Consumer, Producer, load_properties
from aiokafkalite._protocol.messages.metadata import MetadataRequest
from aiokafkalite.errors import (
    AuthenticationError,
    GroupAuthorizationFailedError,
    KafkaTimeoutError,
    TopicAuthorizationFailedError,
    TransactionalIdAuthorizationFailedError,
)
from tests.net.helpers import PATIENT, connections, dead_address, long_poll, start_error
from tests.support.real import unique_name
from tests.support.secure import MECHANISMS, PASSWORD, USER, token
from tests.support.waiting import eventually

EVERY_WAY = list(itertools.product(("SASL", "SASLTLS"), MECHANISMS))


def oauth(secure, provider, **changes):
    return secure.settings("SASL", "OAUTHBEARER", sasl_oauth_token_provider=provider, **changes)


@pytest.mark.parametrize(("listener", "mechanism"), EVERY_WAY)
async def test_a_record_goes_out_and_comes_back(secure, listener, mechanism):
    topic = await secure.create_topic()
    await secure.reserve("TOPIC", topic, USER)
    async with (
        Client(**secure.settings(listener, mechanism)) as client,
        Producer(client=client) as producer,
        Consumer(topic, client=client, auto_offset_reset="earliest") as consumer,
    ):
        await producer.send_and_wait(topic, b"hello")
        assert (await consumer.getone()).value == b"hello"


@pytest.mark.parametrize(("listener", "mechanism"), EVERY_WAY)
async def test_a_refusal_is_raised_at_once_and_shows_no_secret(secure, listener, mechanism, caplog):
    caplog.set_level(logging.DEBUG)
    secret = token(-600) if mechanism == "OAUTHBEARER" else unique_name("wrong")
    wrong = {"sasl_password": secret}
    if mechanism == "OAUTHBEARER":
        wrong = {"sasl_oauth_token_provider": lambda: secret}
    client = Client(**secure.settings(listener, mechanism, **wrong, **PATIENT))
    with pytest.raises(AuthenticationError, match=f"{mechanism} .* refused the cred") as caught:
        await client.start()
    shown = "".join(traceback.format_exception(caught.value)), caplog.text, repr(vars(client))
    assert secret not in "".join(shown)


async def test_a_refusal_does_not_wait_for_a_seed_that_hangs(secure):
    with dead_address(silent=True) as silent:
        settings = secure.settings("SASL", "PLAIN", sasl_password="wrong")
        settings["bootstrap_servers"] += f",{silent}"
        await start_error(
            AuthenticationError, socket_connection_setup_timeout_ms=600_000, **settings
        )


@pytest.mark.parametrize(("listener", "protocol"), [("SASL", "PLAINTEXT"), ("SASLTLS", "SSL")])
async def test_no_sasl_on_a_sasl_port_says_so(secure, listener, protocol):
    settings = secure.settings(listener, security_protocol=protocol)
    message = await start_error(AuthenticationError, **settings)
    assert "requires SASL" in message
    assert "SCRAM-SHA-512" in message


async def test_sasl_on_a_port_without_it_says_so(secure):
    settings = secure.settings("SASL", "PLAIN", bootstrap_servers=secure.bootstrap_servers)
    assert "does not use SASL" in await start_error(AuthenticationError, **settings)


async def test_a_mechanism_that_is_not_offered_names_those_that_are(secure):
    message = await start_error(AuthenticationError, **secure.settings("BRIEF", "PLAIN"))
    assert "one of ['SCRAM-SHA-256']" in message


async def test_every_shape_of_token_provider_works(secure):
    async def coroutine_function():
        return token(), {"logicalCluster": "one"}

    def blocking():
        assert threading.current_thread() is not threading.main_thread()
        return token() + "\n"

    class AsInAiokafka:
        async def token(self):
            return token()

        def extensions(self):
            return {"traceId": "123"}

    for provider in (coroutine_function, lambda: coroutine_function(), blocking, AsInAiokafka()):
        async with Client(**oauth(secure, provider, sasl_oauth_extensions={"a": "b"})) as client:
            await client.ping()


@pytest.mark.parametrize("result", [None, "a\x01b=c", ("abc", 1700000000), ("abc", {"auth": "x"})])
async def test_what_is_no_token_is_refused(secure, result):
    message = await start_error(AuthenticationError, **oauth(secure, lambda: result))
    assert "sasl_oauth_token_provider must return" in message


async def test_a_provider_that_hangs_is_blamed(secure):
    settings = oauth(secure, asyncio.Event().wait, socket_connection_setup_timeout_ms=2000)
    assert "provider gave no token" in await start_error(AuthenticationError, **settings)


async def test_a_failing_provider_stops_a_start_but_not_a_running_client(secure, caplog):
    is_down = True

    async def provider():
        if is_down:
            raise OSError("cannot post client_secret=hunter2")
        return token()

    client = Client(**oauth(secure, provider))
    with pytest.raises(AuthenticationError, match="provider raised OSError") as caught:
        await client.start()
    assert isinstance(caught.value.__cause__, OSError)
    is_down = False
    async with client:
        is_down = True
        for connection in connections(client):
            connection.close()
        with pytest.raises(KafkaTimeoutError, match="provider raised OSError"):
            await client.ping(timeout=1)
        is_down = False
        await client.ping()
    assert "hunter2" not in caplog.text


async def test_credentials_that_stop_working_fail_calls_at_the_next_renewal(secure):
    lifetime = 600
    async with Client(**oauth(secure, lambda: token(lifetime))) as client:
        lifetime = -600

        async def is_refused():
            with contextlib.suppress(AuthenticationError):
                await client.ping(timeout=600)
                return False
            return True

        await eventually(is_refused)
        with pytest.raises(AuthenticationError):
            await client.partitions_for("any", timeout=600)


async def test_renewals_keep_a_second_apart_however_short_the_session(secure, logins):
    """Only the client is told that each session is over: a real one so short races the broker."""
    async with Client(**oauth(secure, token)) as client:
        (connection,) = connections(client)
        while logins[connection] < 4:
            connection.begin_session(connection._session._replace(renew_at=0))
            await client.ping()
            assert connection.error is None


async def test_a_short_session_is_renewed_half_way(secure):
    async with Client(**secure.settings("BRIEF", "SCRAM-SHA-256")) as client:
        (connection,) = connections(client)
        assert connection._session.expires_at - connection._session.renew_at == pytest.approx(1.5)


async def test_a_request_does_not_queue_behind_one_that_outlasts_the_session(secure):
    topic = await secure.create_topic()
    async with Client(**secure.settings("BRIEF", "SCRAM-SHA-256")) as client:
        (connection,) = connections(client)
        parked = connection.send(long_poll(topic, 3500), timeout=30, max_version=12)
        behind = connection.send(MetadataRequest(topics=[]), timeout=30)
        assert (await behind).brokers
        assert parked.result().error_code == 0


async def test_traffic_outlasts_its_sessions_with_no_error_and_no_rebalance(secure, logins, caplog):
    """Also with a fetch parked for longer than a session, and a connection idle for longer."""
    caplog.set_level(logging.INFO, "aiokafkalite")
    quiet_topic = await secure.create_topic()
    ways = [*EVERY_WAY, ("BRIEF", "SCRAM-SHA-256")]
    topics = [await secure.create_topic(2) for _ in ways]

    class Assignments(list):
        def on_partitions_assigned(self, partitions):
            self.append(partitions)

        on_partitions_revoked = on_partitions_lost = on_partitions_assigned

    async def run(topic, settings):
        changes, received, sent = Assignments(), [], 0
        group = {
            "group_id": unique_name(),
            "session_timeout_ms": 10_000,
            "heartbeat_interval_ms": 300,
        }
        async with (
            Client(**settings) as idle,
            Producer(batch_size=0, **settings) as producer,
            Consumer(auto_offset_reset="earliest", **group, **settings) as consumer,
            Consumer(quiet_topic, fetch_max_wait_ms=7000, **settings) as parked,
        ):
            consumer.subscribe([topic], listener=changes)
            await consumer.wait_for_assignment()
            end = time.monotonic() + 30
            while time.monotonic() < end:
                await producer.send_many(topic, [b"%d" % (sent + each) for each in range(6)])
                sent += 6
                assert await parked.poll(0.1) == []
                received += await consumer.poll(0)
            await producer.flush()
            while len(received) < sent:
                received += await consumer.poll()
            await idle.ping()
            assert sorted(int(record.value) for record in received) == list(range(sent))
            assert len(changes) == 1
            assert [logins[each] for each in connections(idle)] == [2]
            assert max(logins[each] for each in connections(producer)) >= 6
            assert max(logins[each] for each in connections(parked)) >= 4

    async with asyncio.TaskGroup() as runs:
        for topic, way in zip(topics, ways, strict=True):
            runs.create_task(run(topic, secure.settings(*way)))
    trouble = [
        record.getMessage()
        for record in caplog.records
        if record.levelno > logging.INFO or record.module == "pool"
    ]
    assert trouble == []


async def test_an_acl_refusal_names_the_topic(secure):
    topic = await secure.create_topic()
    await secure.reserve("TOPIC", topic, "somebody-else")
    settings = secure.settings("SASL", "PLAIN")
    async with Producer(**settings) as producer:
        with pytest.raises(TopicAuthorizationFailedError, match=topic):
            await producer.send_and_wait(topic, b"x")
    async with Consumer(topic, **settings) as consumer:
        with pytest.raises(TopicAuthorizationFailedError, match=topic):
            await consumer.poll(30)


@pytest.mark.parametrize("protocol", ["classic", "consumer"])
async def test_an_acl_refusal_names_the_group(secure, protocol):
    topic, group = await secure.create_topic(), unique_name("group")
    await secure.reserve("GROUP", group, "somebody-else")
    settings = secure.settings("SASL", "PLAIN", group_id=group, group_protocol=protocol)
    with pytest.raises(GroupAuthorizationFailedError, match=group):
        async with Consumer(topic, **settings) as consumer:
            await consumer.poll(30)


async def test_an_acl_refusal_names_the_transactional_id(secure):
    name = unique_name("transactions")
    await secure.reserve("TRANSACTIONAL_ID", name, "somebody-else")
    with pytest.raises(TransactionalIdAuthorizationFailedError, match=name):
        await Producer(transactional_id=name, **secure.settings("SASL", "PLAIN")).start()


async def test_hooks_are_configured_without_secrets(secure):
    class Hook(dict):
        configure = dict.update

        def serialize(self, value, context):
            return value

    hook = Hook()
    async with Producer(value_serializer=hook, **secure.settings("SASL", "PLAIN")):
        assert hook["sasl_username"] == USER
        assert PASSWORD not in repr(hook)


@pytest.mark.parametrize("form", ["java", "librdkafka"])
async def test_a_console_s_file_connects(secure, tmp_path, form):
    lines = {
        "java": "sasl.mechanism=SCRAM-SHA-512\nssl.truststore.type=PEM\n"
        "ssl.truststore.location={ca}\nsasl.jaas.config=org.apache.kafka.common.security.scram."
        "ScramLoginModule required \\\n  username='{user}' \\\n  password='{password}';\n",
        "librdkafka": "sasl.mechanisms=PLAIN\nssl.ca.location={ca}\n"
        "sasl.username={user}\nsasl.password={password}\n",
    }[form].format(ca=secure.node.cafile, user=USER, password=PASSWORD)
    path = tmp_path / "client.properties"
    address = secure.node.address("SASLTLS")
    path.write_text(f"bootstrap.servers=SASL_SSL://{address}\nsecurity.protocol=sasl_ssl\n{lines}")
    config = load_properties(path)
    async with (
        Client.from_config(config) as client,
        Producer.from_config(config, client=client) as producer,
    ):
        await producer.ping()
