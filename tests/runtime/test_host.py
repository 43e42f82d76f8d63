import asyncio
import gc
import warnings

from aiokafkalite._runtime.host import Host
from aiokafkalite._runtime.owner import Owner


class Scene:
    """A host that runs until it is interrupted, and notes what happens."""

    def __init__(self):
        self.events = []
        self._interrupted, self._ended = asyncio.Event(), asyncio.Event()
        self.host = Host("host", self.events.append, self._on_interrupt)
        self.host.start(Owner("host"), self._main, self._on_exit)

    async def _main(self):
        await self._interrupted.wait()
        self.host.spawn(self._too_late)

    async def _too_late(self):
        self.events.append("worked")

    async def _on_interrupt(self):
        self.events.append("interrupted")
        self._interrupted.set()

    def _on_exit(self):
        self.events.append("ended")
        self._ended.set()

    async def end(self):
        self._interrupted.set()
        await self._ended.wait()


def test_work_that_the_end_of_asyncio_run_overtakes_leaves_no_warning():
    async def program():
        return Scene()

    with warnings.catch_warnings(record=True, action="always") as caught:
        scene = asyncio.run(program())
        gc.collect()
    assert scene.events == ["interrupted", "ended"]
    assert [str(each.message) for each in caught] == []


async def test_work_outlasts_the_cancelling_of_every_task_and_its_own_timeouts_still_work():
    scene, done = Scene(), asyncio.Event()
    scene._interrupted.set = lambda: None

    async def work():
        try:
            async with asyncio.timeout(0.01):
                await asyncio.Future()
        except TimeoutError:
            done.set()

    scene.host.spawn(work)
    for _ in range(2):  # Before its first step, and after.
        for task in asyncio.all_tasks() - {asyncio.current_task()}:
            task.cancel()
        await asyncio.sleep(0)
    await asyncio.wait_for(done.wait(), 10)
    del scene._interrupted.set
    await scene.end()
    assert scene.events == ["interrupted", "ended"]


async def test_a_task_that_is_singled_out_is_cancelled_and_the_host_hears_of_it():
    scene, tasks = Scene(), asyncio.Queue()

    async def work():
        tasks.put_nowait(asyncio.current_task())
        await asyncio.Future()

    scene.host.spawn(work)
    task = await tasks.get()
    task.cancel()
    await asyncio.wait_for(scene._ended.wait(), 10)
    assert task.cancelled()
    assert scene.events == ["interrupted", "ended"]
