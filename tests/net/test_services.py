"""The manual's block for each managed service, and what MSK and Event Hubs need besides.

Every address is mapped to a listener on loopback, and every credential is a stand-in.
"""

import asyncio
import base64
import json
import os
import re
import socket
import threading
from urllib.parse import unquote

import pytest

from aiokafkalite import Client, Producer, load_properties
from aiokafkalite._config.client import parse_address
from aiokafkalite._net.aws import MskSigner
from aiokafkalite._oauth.tokens import TokenError
from aiokafkalite.errors import RecordTooLargeError
from tests.net.helpers import serving
from tests.support.identity import signing_key
from tests.support.nodes import HOST
from tests.support.programs import ROOT
from tests.support.secure import CONNECTION_STRING, PASSWORD, USER
from tests.support.streams import abort

MANUAL = (ROOT / "docs" / "security.md").read_text(encoding="utf-8")
IAM = "software.amazon.msk.auth.iam"
WAYS = {
    "Confluent Cloud": [("SASLTLS", USER), ("OIDCTLS", USER)],
    "Amazon MSK": [("CLOUD", "KEY@eu-west-1")],
    "Azure Event Hubs": [("SASLTLS", "$ConnectionString"), ("OIDCTLS", USER)],
    "Google Cloud": [("SASLTLS", USER)],
    "Aiven": [("MUTUAL", "app")],
    "Redpanda": [("SASLTLS", USER)],
}
"""The listener and the principal for each block of properties under each heading."""


@pytest.fixture(autouse=True)
def _stand_ins(monkeypatch, tmp_path):
    """Keep AWS's and Google's libraries from the user's credentials, and on loopback."""
    for name in list(os.environ):
        if name.startswith(("AWS_", "GOOGLE_", "GCE_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    (empty := tmp_path / "empty").touch()
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
        monkeypatch.setenv(name, str(empty))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("NO_GCE_CHECK", "true")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "KEY")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "hunter2")
    resolve = socket.getaddrinfo

    def only_loopback(host, *arguments, **options):
        assert host in (HOST, HOST.encode())
        return resolve(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", only_loopback)


def blocks(service, language):
    section = re.search(rf"^### {service}\n(.*?)(?=^##|\Z)", MANUAL, re.S | re.M)[1]
    return re.findall(rf"^```{language}\n(.*?)^```", section, re.S | re.M)


async def write_as(secure, listener, user, config, **overrides):
    topic, local = await secure.create_topic(), parse_address(secure.node.address(listener))
    await secure.reserve("TOPIC", topic, user)
    overrides |= {"address_map": lambda *_: local, "ssl_check_hostname": False}
    if listener != "MUTUAL":
        overrides["ssl_cafile"] = secure.node.cafile
    async with Producer.from_config(config, **overrides) as producer:
        await producer.send_and_wait(topic, b"x")


@pytest.mark.parametrize(
    ("service", "number"), [(name, each) for name in WAYS for each in range(len(WAYS[name]))]
)
async def test_each_block_signs_in(
    secure, provider, stores, tmp_path, monkeypatch, service, number
):
    found = blocks(service, "properties")
    assert len(found) == len(WAYS[service])
    text = re.sub(r"(endpoint\.url=).*", rf"\1{provider.url}", found[number])
    text = re.sub(r"(username=['\"]?)<.*?>", rf"\1{USER}", text)
    text = re.sub(r"(store\.password=|key\.password=)<.*?>", r"\1hunter2", text)
    text = re.sub(r"(password=['\"]?)<.*?>", rf"\1{PASSWORD}", text)
    text = re.sub(r"Endpoint=sb:[^\"]+", CONNECTION_STRING, text)
    (path := tmp_path / "client.properties").write_text(text, encoding="utf-8")
    monkeypatch.chdir(stores)
    await write_as(secure, *WAYS[service][number], load_properties(path))


async def test_google_s_recipe_signs_in(secure, provider, tmp_path, monkeypatch):
    account = {
        "type": "service_account",
        "project_id": "shop",
        "client_email": "billing@shop.test",
        "private_key": signing_key().as_pem(private=True).decode(),
        "token_uri": provider.url,
    }
    (path := tmp_path / "account.json").write_text(json.dumps(account))
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(path))
    provider.answer = 200, b'{"access_token": "ya29.abc", "expires_in": 3600}'
    recipe = {"__name__": "recipe"}
    exec(blocks("Google Cloud", "python")[0], recipe)
    config = secure.settings("CLOUD", sasl_oauth_token_provider=recipe["GoogleTokens"]())
    await write_as(secure, "CLOUD", "billing@shop.test@ya29.abc", config)
    assert len(provider.requests) == 1


async def test_msk_s_lines_for_oauthbearer_load_with_a_profile(
    secure, tmp_path, monkeypatch, caplog
):
    (path := tmp_path / "aws").write_text(
        "[profile shop]\naws_access_key_id=OTHER\naws_secret_access_key=x\nregion=ap-south-1\n"
    )
    monkeypatch.setenv("AWS_CONFIG_FILE", str(path))
    config = secure.settings("CLOUD") | {
        "sasl.mechanism": "OAUTHBEARER",
        "sasl.jaas.config": 'OAuthBearerLoginModule required awsProfileName="shop";',
        "sasl.login.callback.handler.class": f"{IAM}.IAMOAuthBearerLoginCallbackHandler",
        "sasl.client.callback.handler.class": f"{IAM}.IAMOAuthBearerLoginCallbackHandler",
    }
    await write_as(secure, "CLOUD", "OTHER@ap-south-1", config)
    assert "no effect" not in caplog.text


async def signed_url(host="broker", **settings):
    settings |= {"security_protocol": "SASL_SSL", "sasl_mechanism": "AWS_MSK_IAM"}
    token = await MskSigner(Client(bootstrap_servers=host, **settings)._settings).fetch()
    return unquote(base64.urlsafe_b64decode(token.text + "==").decode())


@pytest.mark.parametrize(
    ("host", "setting", "variable", "region"),
    [
        ("b-1.a.b.c2.kafka.eu-west-1.amazonaws.com", None, "AWS_REGION", "eu-west-1"),
        ("boot-a.c1.kafka-serverless.us-gov-west-1.amazonaws.com", None, "X", "us-gov-west-1"),
        ("b-1.a.b.c2.kafka.cn-north-1.amazonaws.com.cn", None, "X", "cn-north-1"),
        ("b-1.a.b.c2.kafka.eu-west-1.amazonaws.com", "us-east-2", "X", "us-east-2"),
        ("kafka.internal", None, "AWS_REGION", "sa-east-1"),
        ("kafka.internal", None, "AWS_DEFAULT_REGION", "sa-east-1"),
    ],
)
async def test_the_region_is_found(monkeypatch, host, setting, variable, region):
    monkeypatch.setenv(variable, "sa-east-1")
    assert f"/{region}/kafka-cluster/" in await signed_url(host, sasl_aws_region=setting)


async def test_a_role_is_assumed(provider, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", provider.url)
    role = {"sasl_aws_region": "eu-west-1", "sasl_aws_role_arn": "arn:aws:iam::1234:role/shop"}
    provider.answer = (
        200,
        b"<R><AssumeRoleResult><Credentials><AccessKeyId>ROLE</AccessKeyId><SessionToken>t"
        b"</SessionToken><SecretAccessKey>s</SecretAccessKey></Credentials></AssumeRoleResult></R>",
    )
    assert "Credential=ROLE/" in await signed_url(sasl_aws_role_session_name="one", **role)
    assert provider.requests[0].form["RoleSessionName"] == "one"
    provider.answer = 403, b"<R><Error><Code>AccessDenied</Code></Error></R>"
    with pytest.raises(TokenError, match="AccessDenied"):
        await signed_url(**role)


async def test_what_aws_lacks_is_named(monkeypatch):
    with pytest.raises(TokenError, match="set sasl_aws_region"):
        await signed_url()
    with pytest.raises(TokenError, match=r"profile \(shop\) could not be found"):
        await signed_url(sasl_aws_region="eu-west-1", sasl_aws_profile="shop")
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    with pytest.raises(TokenError, match="No AWS credentials were found"):
        await signed_url(sasl_aws_region="eu-west-1")


async def test_aws_s_signer_runs_once_and_off_the_loop(secure, monkeypatch):
    threads, sign = [], MskSigner._sign
    monkeypatch.setattr(
        MskSigner, "_sign", lambda self: threads.append(threading.current_thread()) or sign(self)
    )
    await write_as(
        secure, "CLOUD", "KEY@eu-west-1", secure.settings("CLOUD", sasl_aws_region="eu-west-1")
    )
    assert len(threads) == 1
    assert threads != [threading.current_thread()]


@pytest.mark.parametrize(("partitions", "size"), [(8, 100), (1000, 1000)])
async def test_a_full_request_fits_event_hubs(embedded_broker, partitions, size):
    topic, real = await embedded_broker.create_topic(partitions), embedded_broker.bootstrap_servers
    count, sizes = 3 * 2**20 // size, []

    async def measure(reader, writer):
        replies, requests = await asyncio.open_connection(*parse_address(real))
        try:
            while True:
                sizes.append(4 + int.from_bytes(length := await reader.readexactly(4)))
                requests.write(length + await reader.readexactly(int.from_bytes(length)))
                length = await replies.readexactly(4)
                writer.write(length + await replies.readexactly(int.from_bytes(length)))
        finally:
            await abort(requests)

    async with (
        serving(measure) as relay,
        Producer(bootstrap_servers=real, address_map={real: relay}, linger_ms=20_000) as producer,
    ):
        for number in range(count):  # One partition after another, so that batches fill together.
            await producer.send(topic, bytes(size), partition=number % partitions)
    assert producer.metrics().records_sent == count
    assert 700_000 < max(sizes) <= 1_046_528


async def test_a_record_too_large_for_event_hubs_is_refused(embedded_broker):
    topic, local = await embedded_broker.create_topic(), embedded_broker.bootstrap_servers
    name = "shop.servicebus.windows.net:9093"
    async with Producer(bootstrap_servers=name, address_map={name: local}) as producer:
        with pytest.raises(RecordTooLargeError, match="max_request_size is 1000000"):
            await producer.send(topic, bytes(1_047_000))
