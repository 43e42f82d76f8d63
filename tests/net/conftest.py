import contextlib
from collections import Counter

import pytest

from aiokafkalite._net.login import Login
from tests.support.identity import IdentityProvider
from tests.support.jars import KAFKA_VERSION, parse_version, run_tool
from tests.support.secure import SecureKafka, SecureNode, write_identity


@pytest.fixture(scope="package")
def _secure_node(java, tmp_path_factory):
    if parse_version(KAFKA_VERSION) < (3, 5):
        pytest.skip("the secure node needs KRaft with SCRAM, from Kafka 3.5")
    with SecureNode(tmp_path_factory.mktemp("certificates")) as node:
        yield node


@pytest.fixture
def secure(_secure_node):
    with contextlib.closing(SecureKafka(_secure_node)) as kafka:
        yield kafka


@pytest.fixture
def provider():
    with IdentityProvider() as provider:
        yield provider


@pytest.fixture(scope="package")
def stores(_secure_node, tmp_path_factory):
    """A folder of stores for the user "app", made as Aiven's manual makes them."""
    folder = tmp_path_factory.mktemp("stores")
    write_identity(_secure_node.authority, "app", folder / "app.pem")
    script = f"""
        cd {folder}
        openssl pkcs12 -export -in app.pem -out client.keystore.p12 -passout pass:hunter2
        keytool -importcert -noprompt -file {_secure_node.cafile} \\
            -keystore client.truststore.jks -storepass hunter2
    """
    run_tool("sh", "-ec", script)
    return folder


@pytest.fixture
def logins(monkeypatch):
    """How often each connection has authenticated."""
    counts, authenticate = Counter(), Login.authenticate

    async def counting(self, connection):
        await authenticate(self, connection)
        counts[connection] += 1

    monkeypatch.setattr(Login, "authenticate", counting)
    return counts
