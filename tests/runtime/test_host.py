import asyncio
import gc
import warnings

from aiokafkalite._runtime.host import Host


def test_work_that_the_end_of_asyncio_run_overtakes_leaves_no_warning():
    events = []

    async def program():
        host, running = Host("host", events.append), asyncio.Event()

        async def main():
            running.set()
            await asyncio.Future()

        async def work():
            events.append("worked")

        host.start(main, lambda: events.append("ended"))
        await running.wait()
        # This runs in the loop's last iteration, so the new task is cancelled before it begins.
        asyncio.get_running_loop().call_soon(host.spawn, work)

    with warnings.catch_warnings(record=True, action="always") as caught:
        asyncio.run(program())
        gc.collect()
    assert events == ["ended"]
    assert [str(each.message) for each in caught] == []
