import asyncio
from functools import partial

import pytest

from aiokafkalite.serializers import Schema, SchemaRegistry
from aiokafkalite.testing import EmbeddedRegistry
from tests.cancellation.driver import covers, sweep

SCHEMA = Schema('"string"')
LOOKUPS = {
    "get_schema": [1],
    "get_version": ["orders"],
    "lookup": ["orders", SCHEMA],
    "register": ["orders", SCHEMA],
}


@pytest.fixture
async def url():
    with EmbeddedRegistry() as server:
        async with SchemaRegistry(server.url) as registry:
            await registry.register("orders", SCHEMA)
        yield server.url


@covers(*(f"SchemaRegistry.{name}" for name in LOOKUPS))
@pytest.mark.parametrize("name", LOOKUPS)
async def test_a_cancelled_look_up_harms_no_other(url, name):
    async with SchemaRegistry(url) as registry:
        answer = await getattr(registry, name)(*LOOKUPS[name])
    for cut in sweep():
        async with SchemaRegistry(url) as registry:
            ask = partial(getattr(registry, name), *LOOKUPS[name])
            first, other = await asyncio.gather(cut(ask), ask())
            assert first in (None, answer)
            assert other == await ask() == answer


@covers("SchemaRegistry.__aenter__", "SchemaRegistry.__aexit__", "SchemaRegistry.close")
async def test_a_cancelled_block_leaves_the_registry_usable_and_no_socket(url):
    async def block(registry):
        async with registry:
            return await registry.get_version("orders")

    for cut in sweep():
        await cut(partial(block, SchemaRegistry(url)))
    for cut in sweep():
        await cut(partial(block, registry := SchemaRegistry(url)))
        assert (await block(registry)).schema == SCHEMA
