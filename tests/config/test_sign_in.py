"""The settings of OAuth, MSK, Kerberos and stores, before anything is dialled."""

import sys

import pytest

from aiokafkalite import Client, Producer
from aiokafkalite.errors import ConfigError
from tests.support.extras import install_advice
from tests.support.programs import ROOT, run_python

BASE = {"bootstrap.servers": "a:1", "security.protocol": "SASL_SSL"}
URL = {"sasl.oauthbearer.token.endpoint.url": "https://a/token"}
OAUTH = URL | {"sasl.oauthbearer.client.id": "id", "sasl.oauthbearer.client.secret": "hunter2"}
LOGIN = {"sasl.username": "u", "sasl.password": "hunter2"}
IAM = "software.amazon.msk.auth.iam"


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        (URL, "needs sasl_oauthbearer_client_id and sasl_oauthbearer_client_secret"),
        (OAUTH | {next(iter(URL)): "a/token?key=hunter2"}, "must be like https://host/token"),
        (OAUTH | {next(iter(URL)): "https://id:hunter2@a"}, "must be like https://host/token"),
        (OAUTH | {"sasl.oauthbearer.grant.type": "password"}, "must be 'client_credentials' or"),
        ({"sasl.oauthbearer.client.secret": "hunter2"}, "sasl_oauthbearer_token_endpoint_url"),
        ({"sasl.aws.region": "a/b"}, "a region like"),
        ({"sasl.aws.role.session.name": "a"}, "without sasl_aws_role_arn"),
        ({"sasl.jaas.config": "IAMLoginModule required awsRoleExternalId=hunter2;"}, "AWS profile"),
        (LOGIN | {"ssl.keystore.location": "a.p12", "ssl.key.pem": "hunter2"}, "together"),
        (LOGIN | {"address.map": "a:1"}, "advertised:9092=local:19092"),
        (LOGIN | {"address.map": "a:1=b:x"}, "host:port"),
    ],
)
def test_a_mistake_is_named(config, cause):
    with pytest.raises(ConfigError, match=cause) as caught:
        Client.from_config(BASE | config)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("config", "overrides", "idle"),
    [
        (LOGIN, {}, {"sasl.kerberos.service.name": "other", "ssl.truststore.password": "x"}),
        (LOGIN | {"ssl.keystore.location": "a.pem"}, {}, {"ssl.keystore.password": "x"}),
        ({"security.protocol": "PLAINTEXT"}, {}, {"sasl.kerberos.keytab": "x", **OAUTH}),
        (
            {"sasl.mechanism": "OAUTHBEARER"},
            {"sasl_oauth_token_provider": str},
            OAUTH
            | {"sasl.login.callback.handler.class": f"{IAM}.IAMOAuthBearerLoginCallbackHandler"},
        ),
    ],
)
def test_lines_for_another_way_to_sign_in_only_draw_a_warning(config, overrides, idle, caplog):
    client = Client.from_config(BASE | config | idle, **overrides)
    assert client._settings == Client.from_config(BASE | config, **overrides)._settings
    assert caplog.messages == [f"These settings have no effect in aiokafkalite: {sorted(idle)}"]


def test_as_keywords_they_are_refused():
    with pytest.raises(ConfigError, match="beside sasl_oauth_token_provider"):
        Client.from_config(BASE, sasl_oauth_token_provider=str, sasl_oauthbearer_scope="a")


def test_one_file_serves_a_client_and_its_users():
    config = BASE | OAUTH | {"address.map": "a:1=b:2", "ssl.truststore.location": "a.p12"}
    client = Client.from_config(config)
    assert Producer.from_config(config, client=client)._settings["address_map"] == {"a:1": "b:2"}


@pytest.mark.parametrize(
    ("module", "extra", "config"),
    [
        ("httpx", "oauth", OAUTH),
        ("joserfc", "oauth", URL | {"sasl.oauthbearer.assertion.private.key.file": "key.pem"}),
        ("aws_msk_iam_sasl_signer", "aws", {"sasl.mechanism": "AWS_MSK_IAM"}),
        ("gssapi", "kerberos", {"sasl.mechanism": "GSSAPI"}),
    ],
)
def test_a_missing_extra_is_named_at_once(monkeypatch, module, extra, config):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ModuleNotFoundError) as caught:
        Client.from_config(BASE | config)
    assert install_advice(extra) in str(caught.value)


async def test_the_command_line_names_a_missing_extra(tmp_path):
    (tmp_path / "file").write_text("security.protocol=SASL_SSL\nsasl.mechanism=GSSAPI")
    program = "import sys, aiokafkalite.cli; sys.modules['gssapi'] = None; aiokafkalite.cli.main()"
    arguments = "topics", "list", "-b", "a:1", "--config", tmp_path / "file"
    outcome = await run_python("-c", program, *arguments, cwd=ROOT)
    assert outcome.output == f"error: gssapi is not installed: {install_advice('kerberos')}\n"


async def test_no_library_for_signing_in_is_loaded_with_the_clients():
    program = "from aiokafkalite import Producer, Consumer; import sys; print(*sys.modules)"
    loaded = {*(await run_python("-c", program, cwd=ROOT)).check().split()}
    libraries = {"botocore", "cryptography", "gssapi", "httpx", "joserfc"}
    assert not loaded & {*libraries, "aiokafkalite._certificates", "aiokafkalite._oauth.options"}
