"""PKCS12 stores, and keys as text."""

import asyncio
import os
import shutil
import ssl
import sys
import tempfile
import traceback
from pathlib import Path

import pytest
import trustme

from aiokafkalite import Client
from aiokafkalite._certificates import add_authorities, add_identity
from aiokafkalite.errors import ConfigError
from aiokafkalite.serializers import SchemaRegistry
from tests.net.helpers import dead_address, serving, start_error
from tests.support.extras import install_advice
from tests.support.nodes import HOST
from tests.support.secure import write_identity
from tests.support.streams import abort


async def is_known_as(secure, user, config):
    topic = await secure.create_topic()
    await secure.reserve("TOPIC", topic, user)
    async with Client.from_config(secure.settings("MUTUAL", ssl_cafile=None) | config) as client:
        return len(await client.partitions_for(topic)) == 1


@pytest.mark.parametrize("kind", [None, "PKCS12", "JKS"])
async def test_stores_are_known_by_their_content(secure, stores, kind, caplog):
    config = {"ssl.key.password": "hunter2"}
    for store, name in (
        ("keystore", "client.keystore.p12"),
        ("truststore", "client.truststore.jks"),
    ):
        config |= {f"ssl.{store}.location": str(stores / name), f"ssl.{store}.password": "hunter2"}
        config |= {f"ssl.{store}.type": kind} if kind else {}
    assert await is_known_as(secure, "app", config)
    assert "no effect" not in caplog.text


def test_the_registry_takes_the_same_stores(stores):
    config = {"url": "https://a"}
    for store, name in (
        ("keystore", "client.keystore.p12"),
        ("truststore", "client.truststore.jks"),
    ):
        config |= {f"ssl.{store}.location": str(stores / name), f"ssl.{store}.password": "hunter2"}
    SchemaRegistry.from_config(config)
    with pytest.raises(ConfigError, match=r"ssl\.keystore\.password is wrong"):
        SchemaRegistry.from_config(config | {"ssl.keystore.password": "other"})


@pytest.mark.parametrize(
    ("names", "line_break", "password"),
    [
        (("ssl.keystore.certificate.chain", "ssl.keystore.key"), " ", None),
        (("ssl.keystore.certificate.chain", "ssl.keystore.key"), "", "hunter2"),
        (("ssl.certificate.pem", "ssl.key.pem"), "\r\n", None),
        (("ssl_certdata", "ssl_keydata"), "\n", "hunter2"),
    ],
)
async def test_a_certificate_and_its_key_may_be_text(secure, tmp_path, names, line_break, password):
    paths = tmp_path / "chain", tmp_path / "key"
    write_identity(secure.node.authority, "text", *paths, password=password)
    texts = (path.read_text().replace("\n", line_break) for path in paths)
    config = dict(zip(names, texts, strict=True)) | {"ssl.key.password": password}
    config |= {"ssl.keystore.type": "PEM"}
    assert await is_known_as(secure, "text", config | {"ssl_cafile": secure.node.cafile})


@pytest.mark.parametrize("has_memory_files", [True, False])
def test_a_key_s_file_is_private_and_lasts_only_while_it_loads(
    tmp_path, monkeypatch, has_memory_files
):
    text = write_identity(trustme.CA(), "app", tmp_path / "app.pem").read_text()
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    if not has_memory_files:
        monkeypatch.delattr(os, "memfd_create", raising=False)
    seen = []

    class Watching(ssl.SSLContext):
        def load_cert_chain(self, chain, *others):
            seen.append((Path(chain).stat().st_mode & 0o777, len(os.listdir(scratch))))
            super().load_cert_chain(chain, *others)

    add_identity(Watching(ssl.PROTOCOL_TLS_CLIENT), (None, text), (None, None), None)
    assert seen == [(0o600, 0 if hasattr(os, "memfd_create") else 1)]
    assert os.listdir(scratch) == []


async def test_an_intermediate_authority_is_enough(tmp_path):
    intermediate = trustme.CA().create_child_ca()
    intermediate.cert_pem.write_to_path(path := tmp_path / "ca.pem")
    ours, theirs = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    intermediate.issue_cert(HOST).configure_cert(theirs)
    add_authorities(ours, "ssl_cafile", str(path), None, None)
    async with serving(lambda reader, writer: reader.read(), ssl=theirs) as address:
        _, writer = await asyncio.open_connection(*address.split(":"), ssl=ours)
        assert writer.get_extra_info("peercert")["subjectAltName"] == (("IP Address", HOST),)
        await abort(writer)


async def failure(**settings):
    with dead_address() as address:
        return await start_error(
            ConfigError, bootstrap_servers=address, security_protocol="SSL", **settings
        )


@pytest.mark.parametrize("store", ["keystore", "truststore"])
async def test_a_store_that_cannot_be_opened_says_why(stores, store, tmp_path, monkeypatch):
    location, password = f"ssl_{store}_location", f"ssl_{store}_password"
    path = shutil.copy(stores / "client.keystore.p12", tmp_path / "store")
    message = await failure(**{location: path, password: "hunter3"})
    assert f"{password} is wrong" in message
    assert "hunter" not in message
    assert f"set {password}" in await failure(**{location: path})
    monkeypatch.setitem(sys.modules, "cryptography.hazmat.primitives.serialization.pkcs12", None)
    assert install_advice("pkcs12") in await failure(**{location: path})
    path.write_bytes(b"\xfe\xed\xfe\xed\0\0\0\2")
    assert "keytool -" in await failure(**{location: path})
    config = {"bootstrap.servers": "a:1", "security.protocol": "SSL", f"ssl.{store}.type": "JKS"}
    with pytest.raises(ConfigError, match=r"is a JKS store.* keytool -"):
        Client.from_config(config | {f"ssl.{store}.location": str(path)})


async def test_a_truststore_is_no_keystore(stores):
    path = stores / "client.truststore.jks"
    message = await failure(ssl_keystore_location=path, ssl_keystore_password="hunter2")
    assert "holds no private key" in message


async def test_text_that_is_no_key_is_not_shown():
    with dead_address() as address:
        texts = dict.fromkeys(("ssl_certdata", "ssl_keydata"), "hunter" + "2")
        client = Client(bootstrap_servers=address, security_protocol="SSL", **texts)
        with pytest.raises(ConfigError, match="ssl_certdata with the key in ssl_keydata") as caught:
            await client.start()
    assert "hunter2" not in "".join(traceback.format_exception(caught.value)) + repr(vars(client))
