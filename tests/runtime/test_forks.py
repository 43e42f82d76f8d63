from collections import Counter

import pytest

from aiokafkalite.testing import EmbeddedRegistry
from tests.producer.helpers import committed_values


@pytest.mark.parametrize("loop", ["asyncio", "uvloop"])
@pytest.mark.parametrize(("scene", "children"), [("between_runs", 2), ("in_a_coroutine", 1)])
async def test_children_are_refused_and_leave_the_parent_unharmed(
    real_broker, play, loop, scene, children
):
    topic = await real_broker.create_topic()
    outcome = await play("forks", loop, scene, topic)
    # The parent blocks its loop while it waits for a child.
    said = [line for line in outcome.check().splitlines() if "heartbeat is" not in line]
    assert said == ["called back: None", "finished"]
    assert Counter(await committed_values(real_broker, topic)) == {
        b"before": 3,
        b"in the transaction": 1,
        b"queued": 1,
        b"child's own": children,
        b"after": 1,
    }


@pytest.mark.parametrize("loop", ["asyncio", "uvloop"])
async def test_a_registry_has_connections_for_each_process_and_loop(play, loop):
    with EmbeddedRegistry() as server:
        assert (await play("forks", loop, "with_a_registry", server.url)).check() == ""
