"""`SchemaRegistry.from_config`."""

import asyncio
import base64
import ssl
import traceback
from urllib.parse import parse_qs

import pytest
import trustme

from aiokafkalite.errors import ConfigError, SchemaRegistryError
from aiokafkalite.serializers import Schema, SchemaRegistry
from aiokafkalite.testing import EmbeddedRegistry
from tests.support.nodes import HOST, free_port
from tests.support.secure import write_identity

LONG = Schema('"long"')
BASIC = "Basic " + base64.b64encode(b"KEY:hunter2:x").decode()
SOURCE, BEARER = "basic.auth.credentials.source", "bearer.auth.credentials.source"
JAAS = "PlainLoginModule required username='KEY' password='hunter2:x';"


async def headers_sent(server, config, **overrides):
    config = {"bootstrap.servers": "a:1", "schema.registry.url": server.url, **config}
    async with SchemaRegistry.from_config(config, **overrides) as registry:
        await registry.register("s", LONG)
    return server.requests()[-1].headers


@pytest.mark.parametrize(
    ("config", "authorization"),
    [
        ({}, None),
        ({"basic.auth.user.info": "", "sasl.username": "a", "sasl.password": "b"}, None),
        ({SOURCE: "USER_INFO", "basic.auth.user.info": "KEY:hunter2:x"}, BASIC),
        ({SOURCE: "user_info", "schema.registry.basic.auth.user.info": "KEY:hunter2:x"}, BASIC),
        ({"basic.auth.user.info": " KEY:hunter2:x "}, BASIC),
        ({SOURCE: "URL", "basic.auth.user.info": "KEY:hunter2:x"}, None),
        ({SOURCE: "SASL_INHERIT", "sasl.jaas.config": JAAS}, BASIC),
        ({SOURCE: "SASL_INHERIT", "sasl.username": "KEY", "sasl.password": "hunter2:x"}, BASIC),
        ({BEARER: "STATIC_TOKEN", "bearer.auth.token": "t"}, "Bearer t"),
        ({"request.header.Authorization": "Custom t"}, "Custom t"),
    ],
)
async def test_credentials_are_read(server, config, authorization):
    assert (await headers_sent(server, config)).get("authorization") == authorization


async def test_confluent_clouds_headers_are_read(server):
    config = {"bearer.auth.logical.cluster": "lsrc-1", "bearer.auth.identity.pool.id": "pool-1"}
    assert (await headers_sent(server, config)).items() >= {
        ("target-sr-cluster", "lsrc-1"),
        ("confluent-identity-pool-id", "pool-1"),
    }


async def test_overrides_win(server):
    config = {BEARER: "CUSTOM", "max.retries": "many"}
    sent = await headers_sent(server, config, bearer_token="t", retries=0)
    assert sent["authorization"] == "Bearer t"


async def test_mapping_of_confluents_python_client_is_read(server):
    config = {"url": f"http://{HOST}:{free_port()}, {server.url}", "max.retries": 0, "timeout": 9}
    async with SchemaRegistry.from_config(config) as registry:
        assert await registry.register("s", LONG) == 1
        server.fail(503)
        with pytest.raises(SchemaRegistryError):
            await registry.get_schema(1)


def test_lines_without_effect_are_named(caplog):
    config = {"schema.registry.url": "http://a", "schema.registry.url.randomize": "true", "acks": 1}
    SchemaRegistry.from_config(config)
    assert caplog.messages == [
        "These settings have no effect in aiokafkalite: ['schema.registry.url.randomize']"
    ]


@pytest.fixture
def provider():
    """An identity provider, played by a registry that is told what to answer."""
    with EmbeddedRegistry() as provider:
        yield provider


def oauth(url):
    return {
        BEARER: "OAUTHBEARER",
        "bearer.auth.issuer.endpoint.url": url,
        "bearer.auth.client.id": "KEY",
        "bearer.auth.client.secret": "hunter2:x",
        "bearer.auth.scope": "a b",
    }


def inherited_oauth(url):
    return {
        BEARER: "SASL_OAUTHBEARER_INHERIT",
        "sasl.oauthbearer.token.endpoint.url": url,
        "sasl.jaas.config": "OAuthBearerLoginModule required clientId='KEY' "
        "clientSecret='hunter2:x' scope='a b';",
    }


@pytest.mark.parametrize("lines", [oauth, inherited_oauth])
async def test_token_is_fetched_and_kept_until_it_is_due(server, provider, lines):
    provider.fail(503)
    provider.fail(200, body=b'{"access_token": "one", "expires_in": 0}')
    provider.fail(200, body=b'{"access_token": "two", "expires_in": "3600"}')
    config = {"schema.registry.url": server.url, **lines(f"{provider.url}/token")}
    async with SchemaRegistry.from_config(config) as registry:
        for subject in "abc":
            await registry.register(subject, LONG)
    sent = [each.headers["authorization"] for each in server.requests()]
    assert sent == ["Bearer one", "Bearer two", "Bearer two"]
    *_, request = provider.requests()
    assert (request.path, request.headers["authorization"]) == ("/token", BASIC)
    assert parse_qs(request.body.decode()) == {
        "grant_type": ["client_credentials"],
        "scope": ["a b"],
    }


@pytest.mark.parametrize(
    ("status", "body", "cause"),
    [
        (401, b'{"error": "invalid_client", "sent": "hunter2"}', r"HTTP 401 \(invalid_client\)"),
        (200, b"<html>hunter2</html>", "gave no access_token"),
    ],
)
async def test_providers_refusal_is_named(server, provider, status, body, cause):
    provider.fail(status, body=body)
    with pytest.raises(SchemaRegistryError, match=cause) as raised:
        await headers_sent(server, oauth(provider.url))
    assert "hunter2" not in "".join(traceback.format_exception(raised.value))


@pytest.mark.parametrize(
    ("prefix", "trusted", "own"),
    [
        ("schema.registry.", "truststore", "keystore"),
        ("schema.registry.", "ca", "certificate"),
        ("", "ca", "certificate"),
    ],
)
async def test_mutual_tls_is_set_up(tmp_path, prefix, trusted, own):
    names = "url", f"ssl.{trusted}.location", f"ssl.{own}.location", "ssl.key.password"
    names = [prefix + name for name in names]

    async def answer(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b'HTTP/1.1 200 OK\r\nContent-Length: 14\r\n\r\n{"schema":"x"}')
        writer.close()
        await writer.wait_closed()
        answered.set()

    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert(HOST).configure_cert(context)
    authority.configure_trust(context)
    context.verify_mode, answered = ssl.CERT_REQUIRED, asyncio.Event()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    identity = write_identity(authority, "client", tmp_path / "client.pem", password="hunter2")
    async with await asyncio.start_server(answer, HOST, ssl=context) as listener:
        url = f"https://{HOST}:{listener.sockets[0].getsockname()[1]}"
        config = dict(zip(names, (url, tmp_path / "ca.pem", str(identity), "hunter2"), strict=True))
        async with SchemaRegistry.from_config(config) as registry:
            assert await registry.get_schema(1) == Schema("x")
        await answered.wait()
    with pytest.raises(ConfigError, match=r"ssl\.key\.password"):
        SchemaRegistry.from_config(config | {names[3]: ""})


def test_brokers_tls_lines_are_not_the_registrys():
    config = {"schema.registry.url": "https://a", "ssl.truststore.location": "missing.jks"}
    assert repr(SchemaRegistry.from_config(config)) == "SchemaRegistry('https://a')"


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"schema.registry.url": ""}, "has no schema.registry.url"),
        ({"schema.registry.url": "a:hunter2@b"}, "an address like"),
        ({"basic.auth.user.info": "hunter2"}, "like KEY:SECRET"),
        ({SOURCE: "USER_INFO"}, "like KEY:SECRET"),
        ({SOURCE: "hunter2"}, "one of USER_INFO"),
        ({SOURCE: "SASL_INHERIT"}, "the brokers' user name"),
        ({BEARER: "CUSTOM"}, "pass bearer_token="),
        ({BEARER: "OAUTHBEARER"}, "needs bearer.auth.issuer.endpoint.url"),
        (oauth("file:///hunter2"), "token endpoint must be like"),
        ({"max.retries": "hunter2"}, "max.retries: it must be a number"),
        ({"request.header.X": "hunter2\r\nHost: b"}, "one line"),
        ({"schema.registry.proxy.host": "p"}, "HTTPS_PROXY"),
        ({"schema.registry.ssl.truststore.location": __file__}, "convert a JKS"),
        ({"schema.registry.ssl.truststore.certificates": "hunter2"}, "must be PEM"),
        ({"schema.registry.ssl.keystore.key": "hunter2"}, "in a PEM file"),
    ],
)
def test_mistake_is_named_without_its_value(config, cause):
    with pytest.raises(ConfigError, match=cause) as raised:
        SchemaRegistry.from_config({"schema.registry.url": "https://a"} | config)
    assert "hunter2" not in "".join(traceback.format_exception(raised.value))
