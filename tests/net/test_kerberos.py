"""GSSAPI, with a real KDC and real Kafka."""

import asyncio
import time

import pytest

from aiokafkalite import Client, Consumer, Producer
from aiokafkalite.errors import AuthenticationError
from tests.net.helpers import connections, dead_address, start_error
from tests.support.kdc import REALM, need_kerberos
from tests.support.real import unique_name
from tests.support.waiting import eventually

MODULE = "com.sun.security.auth.module.Krb5LoginModule required"


@pytest.fixture
def kdc(secure, monkeypatch):
    need_kerberos()
    for name, value in secure.node.kdc.environment.items():
        monkeypatch.setenv(name, value)
    return secure.node.kdc


def kerberos(secure, **options):
    options = {f"sasl_kerberos_{name}": value for name, value in options.items()}
    return secure.settings("KERBEROS", sasl_mechanism="GSSAPI", **options)


@pytest.mark.parametrize("form", ["java", "librdkafka", "only a keytab", "ticket cache"])
async def test_a_record_goes_out_and_comes_back(secure, kdc, form, tmp_path, monkeypatch, caplog):
    user, topic, cache = unique_name("user"), await secure.create_topic(), tmp_path / "tickets"
    await secure.reserve("TOPIC", topic, user)
    keytab = kdc.add(user)
    monkeypatch.setenv("KRB5CCNAME", f"FILE:{cache}")
    lines = {
        "java": {
            "sasl.kerberos.service.name": "kafka",
            "sasl.jaas.config": f'{MODULE} useKeyTab=true storeKey=true keyTab="{keytab}" '
            f'principal="{user}@{REALM}";',
        },
        "librdkafka": {
            "sasl.mechanisms": "GSSAPI",
            "sasl.kerberos.keytab": str(keytab),
            "sasl.kerberos.principal": user,
        },
        "only a keytab": {"sasl_kerberos_keytab": keytab},
        "ticket cache": {"sasl.jaas.config": f"{MODULE} useTicketCache=true;"},
    }[form]
    if form == "ticket cache":
        kdc.run("kinit", "-k", "-t", keytab, "-c", cache, user)
    async with (
        Client.from_config(secure.settings("KERBEROS") | lines) as client,
        Producer(client=client) as producer,
        Consumer(topic, client=client, auto_offset_reset="earliest") as consumer,
    ):
        await producer.send_and_wait(topic, b"hello")
        assert (await consumer.getone()).value == b"hello"
    assert cache.exists() == (form == "ticket cache")
    assert "no effect" not in caplog.text


async def test_a_connection_outlasts_its_sessions_and_its_ticket(secure, kdc, logins):
    user = unique_name("user")
    keytab = kdc.add(user, "-maxlife", "4 seconds")
    async with Client(**kerberos(secure, keytab=keytab, principal=user)) as client:
        (connection,) = connections(client)
        while logins[connection] < 3:  # Sessions of 5 s are renewed half way.
            await client.ping()
            assert connection.error is None
            await asyncio.sleep(0.1)
    issued = [line for line in kdc.log().splitlines() if "AS_REQ" in line and "ISSUE" in line]
    assert sum(user in line for line in issued) > 1


async def test_an_expired_ticket_says_so(secure, kdc, tmp_path):
    user, cache = unique_name("user"), tmp_path / "tickets"
    kdc.run("kinit", "-k", "-t", kdc.add(user), "-l", "1s", "-c", cache, user)
    expired_at = time.time() + 2
    await eventually(lambda: time.time() > expired_at)
    message = await start_error(AuthenticationError, **kerberos(secure, ticket_cache=cache))
    assert "expired" in message
    assert "Run kinit" in message


async def test_each_other_failure_names_its_cause(secure, kdc, tmp_path, monkeypatch):
    async def failure(**options):
        return await start_error(AuthenticationError, **kerberos(secure, **options))

    user, other = unique_name("user"), unique_name("other")
    keytab, outdated = kdc.add(user), kdc.add(other)
    kdc.run("kadmin.local", "cpw", "-randkey", other)
    assert "Run kinit" in await failure()
    assert "No such file" in await failure(keytab=tmp_path / "missing")
    assert "holds the current key" in await failure(keytab=outdated)
    assert "holds the current key" in await failure(keytab=keytab, principal=other)
    message = await failure(keytab=keytab, service_name="kafak")
    assert "kafak/localhost" in message
    assert "not found in Kerberos database" in message
    kdc.add(f"kafka/{other}")
    assert "the broker refused" in await failure(keytab=keytab, domain_name=other)
    with dead_address() as nobody:
        (config := tmp_path / "krb5.conf").write_text(
            kdc.config.read_text().replace(kdc.address, nobody)
        )
        monkeypatch.setenv("KRB5_CONFIG", str(config))
        assert "Cannot contact any KDC" in await failure(keytab=kdc.add(unique_name("user")))
