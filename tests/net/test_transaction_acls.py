"""What a transactional producer says when an authorizer refuses it."""

import contextlib

import pytest

from aiokafkalite import Producer, TopicPartition, errors
from aiokafkalite.types import GroupMetadata
from tests.producer.helpers import committed_values
from tests.support.real import unique_name
from tests.support.secure import USER
from tests.support.waiting import eventually


async def test_an_acl_refusal_names_the_transactional_id(secure):
    name, topic = unique_name("producer"), await secure.create_topic()
    settings = secure.settings("SASL", "PLAIN", transactional_id=name)
    async with Producer(**settings) as producer:
        await secure.reserve("TRANSACTIONAL_ID", name, "somebody-else")
        await producer.begin_transaction()
        await producer.send(topic, b"x")
        with pytest.raises(errors.TransactionalIdAuthorizationFailedError, match=name):
            await producer.commit_transaction()
    with pytest.raises(errors.TransactionalIdAuthorizationFailedError, match=name):
        await Producer(**settings).start()


async def test_a_refused_group_aborts_the_transaction_and_is_named(secure):
    group, topic = unique_name("group"), await secure.create_topic()
    await secure.reserve("GROUP", group, "somebody-else")
    async with Producer(**secure.settings("SASL", "PLAIN", transactional_id=group)) as producer:
        await producer.begin_transaction()
        with pytest.raises(errors.TransactionAbortedError, match=f"Group '{group}'"):
            await producer.send_offsets_to_transaction(
                {TopicPartition(topic, 0): 0}, GroupMetadata(group)
            )
        async with producer.transaction():
            await producer.send(topic, b"x")


async def test_transactions_go_on_once_the_acl_is_granted(secure):
    name, topic = unique_name("producer"), await secure.create_topic()

    async def commits(value):
        with contextlib.suppress(errors.TransactionalIdAuthorizationFailedError):
            async with producer.transaction():
                await producer.send(topic, value)
            return True

    async with Producer(**secure.settings("SASL", "PLAIN", transactional_id=name)) as producer:
        assert await commits(b"a")
        await secure.reserve("TRANSACTIONAL_ID", name, "somebody-else")
        assert not await commits(b"denied")
        await secure.reserve("TRANSACTIONAL_ID", name, USER)
        await eventually(lambda: commits(b"b"))
    assert await committed_values(secure, topic) == [b"a", b"b"]
