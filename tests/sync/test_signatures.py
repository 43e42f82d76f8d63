"""The blocking clients have the methods of the asyncio ones, with the same signatures."""

import inspect
import re
import typing

import pytest

import aiokafkalite
from aiokafkalite import sync

KINDS = ["Admin", "Client", "Consumer", "Producer", "ShareConsumer"]
# What an annotation of an asyncio client becomes. Other classes keep their names.
BLOCKING = {
    r"[\w.]+\.(Client|CommitHandle|Delivery)\b": r"\1",
    r"AsyncIterator": "Iterator",
    r"[\w.]+\.DeadLetterSink|[\w.]+\.Producer\[[\w., ]+\]": "Producer",
    r"(typing\.)?Optional\[(\w+)\]": r"\2 | None",
}


def public(kind):
    return {name for name in dir(kind) if not name.startswith("_")}


def signatures(method):
    texts = [str(inspect.signature(each)) for each in (*typing.get_overloads(method), method)]
    for pattern, replacement in BLOCKING.items():
        texts = [re.sub(pattern, replacement, text) for text in texts]
    return texts


@pytest.mark.parametrize("name", KINDS)
def test_every_method_has_a_blocking_one_with_its_signature(name):
    original, blocking = getattr(aiokafkalite, name), getattr(sync, name)
    advice = f"add a line such as `method = blocking(Async{name}.method)` to sync.{name}"
    assert public(blocking) == public(original), advice
    for method in ["__init__", *public(original)]:
        ours = getattr(blocking, method)
        assert signatures(ours) == signatures(getattr(original, method)), method
        assert not inspect.iscoroutinefunction(ours), method


@pytest.mark.parametrize("name", ["CommitHandle", "Delivery"])
def test_outcomes_have_the_same_methods(name):
    assert public(getattr(sync, name)) == public(getattr(aiokafkalite, name))


@pytest.mark.parametrize("name", KINDS)
def test_no_async_method_is_wrapped_as_a_plain_one(name):
    for method in map(vars(getattr(sync, name)).get, public(getattr(sync, name))):
        if inspect.iscoroutinefunction(getattr(method, "__wrapped__", None)):
            assert method.__code__.co_name == "wait", method
