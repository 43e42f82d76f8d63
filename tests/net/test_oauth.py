"""Tokens that the client fetches itself."""

import asyncio
import base64
import json
import logging
import ssl
import time
import traceback

import confluent_kafka
import pytest
from joserfc import jwk, jwt

from aiokafkalite import Client, Consumer, Producer
from aiokafkalite._oauth import tokens
from aiokafkalite._oauth.endpoint import TokenEndpoint
from aiokafkalite._oauth.options import JWT_BEARER, read_options
from aiokafkalite._oauth.tokens import Token, TokenCache, TokenError
from aiokafkalite.errors import AuthenticationError
from aiokafkalite.serializers import Schema, SchemaRegistry
from tests.net.helpers import PATIENT, connections, dead_address, start_error
from tests.support.identity import IdentityProvider, signed_token, signing_key
from tests.support.nodes import HOST
from tests.support.waiting import eventually

JAVA = "org.apache.kafka.common.security.oauthbearer"
ID, SECRET, SCOPE = "i d", "hunter2+é~*", "a b:/"
CLIENT = {"client_id": ID, "client_secret": SECRET, "scope": SCOPE}


def named(**options):
    return {f"sasl_oauthbearer_{name}": value for name, value in options.items()}


def dotted(**options):
    return {name.replace("_", "."): value for name, value in named(**options).items()}


def with_endpoint(secure, url, **changes):
    return secure.settings("OIDC", **named(token_endpoint_url=url, **CLIENT) | changes)


async def fetch(url, **options):
    return await TokenEndpoint(read_options(named(token_endpoint_url=url, **options))).fetch()


@pytest.mark.parametrize(
    "lines",
    [
        named(**CLIENT),
        dotted(method="oidc", **CLIENT),
        dotted(client_credentials_client_id=ID, client_credentials_client_secret=SECRET)
        | dotted(scope=SCOPE, jwt_retriever_class=f"{JAVA}.ClientCredentialsJwtRetriever"),
        {
            "sasl.login.callback.handler.class": f"{JAVA}.OAuthBearerLoginCallbackHandler",
            "sasl.jaas.config": f"{JAVA}.OAuthBearerLoginModule required clientId='{ID}' "
            f"clientSecret='{SECRET}' scope='{SCOPE}';",
        },
    ],
    ids=["ours", "librdkafka", "java", "jaas"],
)
async def test_one_token_serves_every_connection(secure, provider, lines, caplog):
    topic = await secure.create_topic()
    await secure.reserve("TOPIC", topic, "alice")
    config = secure.settings("OIDC") | dotted(token_endpoint_url=provider.url) | lines
    async with (
        Client.from_config(config) as client,
        Producer(client=client) as producer,
        Consumer(topic, client=client, auto_offset_reset="earliest") as consumer,
    ):
        await producer.send_and_wait(topic, b"hello")
        assert (await consumer.getone()).value == b"hello"
        assert len(connections(client)) > 2
    (request,) = provider.requests
    # As recorded from Java's client 4.4.0.
    assert request.body == b"grant_type=client_credentials&scope=a b:/"
    assert base64.b64decode(request.headers["Authorization"][6:]) == f"{ID}:{SECRET}".encode()
    assert "no effect" not in caplog.text


async def test_the_request_is_the_one_that_librdkafka_sends(provider):
    await fetch(provider.url, **CLIENT)
    with dead_address() as nobody:
        config = {"bootstrap.servers": nobody, "security.protocol": "sasl_plaintext"}
        config |= {"sasl.mechanism": "OAUTHBEARER", "log_level": 0}
        peer = confluent_kafka.Producer(
            config | dotted(method="oidc", token_endpoint_url=provider.url, **CLIENT)
        )
        await eventually(lambda: len(provider.requests) > 1)
        del peer
    ours, theirs, *_ = provider.requests
    assert ours.body == theirs.body
    for header in ("Authorization", "Accept", "Content-Type"):
        assert ours.headers[header] == theirs.headers[header]


async def test_on_request_all_is_encoded_as_java_encodes_it(provider):
    await fetch(provider.url, header_urlencode=True, **CLIENT)
    (request,) = provider.requests
    assert request.body == b"grant_type=client_credentials&scope=a+b%3A%2F"
    assert base64.b64decode(request.headers["Authorization"][6:]) == b"i+d:hunter2%2B%C3%A9%7E*"


@pytest.mark.parametrize(
    ("lines", "field", "algorithm"),
    [
        (dotted(jwt_retriever_class=f"{JAVA}.JwtBearerJwtRetriever"), "assertion", "RS256"),
        (dotted(method="oidc", grant_type=JWT_BEARER), "assertion", "ES256"),
        ({}, "client_assertion", "RS256"),
    ],
)
async def test_a_signed_assertion_stands_in_for_the_secret(
    secure, provider, tmp_path, lines, field, algorithm
):
    key = signing_key() if algorithm == "RS256" else jwk.ECKey.generate_key("P-256")
    (tmp_path / "key.pem").write_bytes(key.as_pem(private=True, password="hunter2"))
    template = {"header": {"kid": "K", "own": 1}, "payload": {"iss": "T", "x": 1, "exp": 5}}
    (tmp_path / "template.json").write_text(json.dumps(template), encoding="utf-8-sig")
    lines = lines | dotted(
        token_endpoint_url=provider.url,
        scope=SCOPE,
        assertion_algorithm=algorithm,
        assertion_private_key_file=str(tmp_path / "key.pem"),
        assertion_private_key_passphrase="hunter2",
        assertion_template_file=str(tmp_path / "template.json"),
        assertion_claim_iss="I",
        assertion_claim_sub="S",
        assertion_claim_aud="A",
        assertion_claim_exp_seconds="120",
        assertion_claim_jti_include="true",
    )
    async with Client.from_config(secure.settings("OIDC") | lines):
        (request,) = provider.requests
    assert "Authorization" not in request.headers
    assert request.body.endswith(b"&scope=a+b%3A%2F")
    grant = JWT_BEARER if field == "assertion" else "client_credentials"
    assert request.form["grant_type"] == grant
    assertion = jwt.decode(request.form[field], key, registry=lenient(algorithm))
    assert assertion.header == {"alg": algorithm, "typ": "JWT", "kid": "K", "own": 1}
    claims, issued_at = assertion.claims, assertion.claims["iat"]
    assert (claims.pop("exp") - issued_at, claims.pop("nbf") - issued_at) == (120, -60)
    assert claims.pop("jti")
    assert claims == {"iss": "T", "sub": "S", "aud": "A", "x": 1, "iat": issued_at}


def lenient(algorithm):
    return jwt.JWSRegistry(algorithms=[algorithm], strict_check_header=False)


async def test_an_assertion_in_a_file_is_read_each_time(provider, tmp_path):
    path = tmp_path / "assertion"
    options = named(token_endpoint_url=provider.url, assertion_file=str(path), client_id=ID)
    endpoint = TokenEndpoint(read_options(options))
    for text in ("a.b.c", "d.e.f"):
        path.write_text(text + "\n")
        await endpoint.fetch()
    assert provider.requests[1].body == (
        b"client_assertion_type=urn%3Aietf%3Aparams%3Aoauth%3Aclient-assertion-type%3Ajwt-bearer"
        b"&client_assertion=d.e.f&grant_type=client_credentials&client_id=i+d"
    )


@pytest.mark.parametrize("extra", [b"", b', "expires_in": "inf"', b', "expires_in": null'])
async def test_a_token_of_unknown_lifetime_is_kept_for_a_minute(provider, extra):
    provider.answer, before = (200, b'{"access_token": "a.b"%s}' % extra), time.time()
    assert before + 60 <= (await fetch(provider.url, **CLIENT)).expires_at <= time.time() + 60


async def test_a_key_that_cannot_sign_is_named(provider):
    locked = signing_key().as_pem(private=True, password="right").decode()
    for options in (
        {"assertion_private_key_pem": locked, "assertion_private_key_passphrase": "hunter2"},
        {"assertion_private_key_pem": locked},
        {"assertion_private_key_pem": "hunter2"},
    ):
        with pytest.raises(TokenError, match="Cannot sign the assertion") as caught:
            await fetch(provider.url, **options)
        assert "hunter2" not in str(caught.value)
    one_line = signing_key().as_pem(private=True).decode().replace("\n", " ")
    assert await fetch(provider.url, assertion_private_key_pem=one_line)


async def test_a_token_may_come_from_a_file(secure, tmp_path):
    (path := tmp_path / "a token").write_text(signed_token() + "\n")
    async with Client(**secure.settings("OIDC", **named(token_endpoint_url=path.as_uri()))) as it:
        await it.ping()


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ((401, b'{"error": "invalid_client", "you": "hunter2"}'), r"HTTP 401 \(invalid_client\)"),
        ((400, b'{"error_description": "AADSTS7000215: hunter2"}'), "AADSTS7000215"),
        ((200, b"<html>hunter2</html>"), "gave no access_token, but an HTML page"),
        ((200, b'{"access_token": "hunter2 \\u0001"}'), "what no broker takes"),
        ((200, b'{"access_token": "hunter2"}'), "the broker refused the credentials"),
    ],
)
async def test_a_failure_is_named_at_once_and_shows_no_secret(
    secure, provider, answer, cause, caplog
):
    caplog.set_level(logging.DEBUG)
    provider.answer = answer
    client = Client(**with_endpoint(secure, provider.url), **PATIENT)
    with pytest.raises(AuthenticationError, match=cause) as caught:
        await client.start()
    shown = *traceback.format_exception(caught.value), caplog.text, repr(vars(client))
    assert "hunter2" not in "".join(shown)
    assert len(provider.requests) == 1


@pytest.mark.parametrize(("silent", "cause"), [(False, "could not be reached"), (True, "within")])
async def test_an_endpoint_that_is_down_is_blamed(secure, silent, cause):
    with dead_address(silent=silent) as address:
        settings = with_endpoint(secure, f"http://{address}/")
        message = await start_error(
            AuthenticationError, socket_connection_setup_timeout_ms=2500, **settings
        )
    assert message.startswith("The token endpoint")
    assert cause in message


async def test_a_start_outlasts_a_busy_endpoint(secure, provider):
    provider.answer = 503, b""
    client = Client(**with_endpoint(secure, provider.url))
    starting = asyncio.create_task(client.start())
    await eventually(lambda: provider.requests)
    provider.answer = None
    await starting
    await client.stop()


async def test_an_endpoint_s_certificate_is_checked(secure):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    secure.node.authority.issue_cert(HOST).configure_cert(context)
    with IdentityProvider(context) as provider:
        settings = with_endpoint(secure, provider.url)
        assert "not trusted" in await start_error(AuthenticationError, **settings)
        async with Client.from_config(settings | {"https.ca.location": secure.node.cafile}):
            assert len(provider.requests) == 1


async def test_tokens_are_renewed_and_outlast_an_outage(secure, provider, logins):
    """The broker ends a session when its token expires. `expires_in` claims far longer."""
    provider.lifetime = 10
    async with Client(**with_endpoint(secure, provider.url)) as client:
        (connection,) = connections(client)
        provider.answer, provider.lifetime = (503, b""), 600
        await eventually(lambda: len(provider.requests) > 1)  # With no traffic to prompt it.
        provider.answer = None
        while not connection._session.expires_at - asyncio.get_running_loop().time() > 60:
            await client.ping()
            await asyncio.sleep(0.1)
        assert connection.error is None
        assert logins[connection] > 1


class Clock:
    def __init__(self, monkeypatch):
        self.now, self.fetches, self.failure = time.time(), 0, None
        monkeypatch.setattr(tokens, "time", self)

    def time(self):
        return self.now

    async def fetch(self):
        self.fetches += 1
        await asyncio.sleep(0)
        if self.failure == "hang":
            await asyncio.Event().wait()
        if self.failure:
            raise TokenError(self.failure)
        return Token(f"token {self.fetches}", self.now + 1000)


@pytest.mark.parametrize("failure", ["down", "hang"])
async def test_the_old_token_serves_until_it_expires(monkeypatch, failure):
    monkeypatch.setattr(tokens, "_PATIENCE", 0.01)
    cache = TokenCache((clock := Clock(monkeypatch)).fetch)
    assert await asyncio.gather(cache(), cache(), cache()) == ["token 1"] * 3
    clock.failure = failure
    clock.now += 799
    assert (await cache(), clock.fetches) == ("token 1", 1)
    clock.now += 2
    assert (await cache(), await cache(), clock.fetches) == ("token 1", "token 1", 2)
    clock.now += 200
    clock.failure = "refused"
    outcomes = await asyncio.gather(cache(), cache(), return_exceptions=True)
    assert ([*map(str, outcomes)], clock.fetches) == (["refused"] * 2, 3)
    clock.failure = None
    assert await cache() == "token 4"


async def test_a_refused_token_is_replaced_early_but_not_at_once(monkeypatch):
    cache = TokenCache((clock := Clock(monkeypatch)).fetch)
    await cache()
    cache.doubt()
    assert await cache() == "token 1"
    clock.now += 11
    assert await cache() == "token 2"


async def test_the_registry_inherits_an_assertion_and_the_identity_pool(schema_registry, provider):
    config = dotted(
        token_endpoint_url=provider.url,
        jwt_retriever_class=f"{JAVA}.JwtBearerJwtRetriever",
        assertion_private_key_pem=signing_key().as_pem(private=True).decode(),
        assertion_claim_exp_seconds="60",
        extensions="logicalCluster=lkc-1,identityPoolId=pool-1",
    )
    config["schema.registry.url"] = schema_registry.url
    config["bearer.auth.credentials.source"] = "SASL_OAUTHBEARER_INHERIT"
    config["bearer.auth.logical.cluster"] = "lsrc-1"
    async with SchemaRegistry.from_config(config) as registry:
        await asyncio.gather(*(registry.register(name, Schema('"long"')) for name in "abc"))
    (request,) = provider.requests
    assert request.form["grant_type"] == JWT_BEARER
    headers = schema_registry.requests()[-1].headers
    assert headers["authorization"].startswith("Bearer eyJ")
    assert headers["target-sr-cluster"] == "lsrc-1"
    assert headers["confluent-identity-pool-id"] == "pool-1"
