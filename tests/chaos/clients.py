"""Runs a workload as a process, which can be killed outright, or as a task, which is quick."""

import asyncio
import contextlib
import logging
import os
import signal
import sys
import time
import traceback
from pathlib import Path

import msgspec

from aiokafkalite.errors import ProducerFencedError
from tests.chaos import history
from tests.chaos.application import Orders
from tests.chaos.blocking import BlockingConsuming, BlockingProducing
from tests.chaos.consuming import Consuming
from tests.chaos.producing import Producing
from tests.chaos.scenario import SCENARIOS
from tests.chaos.sharing import Sharing

EXIT_TIMEOUT = 40
_SIGNALS = {
    "terminate": signal.SIGTERM,
    "interrupt": signal.SIGINT,
    "freeze": signal.SIGSTOP,
    "thaw": signal.SIGCONT,
}


def _application(orders):
    if SCENARIOS[orders.scenario].loop == "blocking":
        return (BlockingProducing if orders.role == "producer" else BlockingConsuming)(orders)
    if orders.role == "producer":
        return Producing(orders)
    return Sharing(orders) if SCENARIOS[orders.scenario].protocol == "share" else Consuming(orders)


def _open_log(orders):
    return Path(orders.folder, f"{orders.scenario}.{orders.name}.log").open("w")


async def _live(application):
    while True:
        try:
            return await application.run()
        except Exception as error:
            if not _was_fenced_by_its_own_request(error):
                return application.history.write(history.Crashed(traceback.format_exc()))
            application.note("run", error)


def _was_fenced_by_its_own_request(error):
    """These two are documented limits of Kafka's coordinators: the user starts again."""
    if isinstance(error, ExceptionGroup):
        return all(map(_was_fenced_by_its_own_request, error.exceptions))
    causes = "may have reopened", "whose answer was lost"
    return isinstance(error, ProducerFencedError) and any(each in str(error) for each in causes)


class TaskLife:
    """A kill cancels the application, and stops its clients with no time to finish anything."""

    async def start(self, orders):
        self._application = _application(orders)
        self._task = asyncio.create_task(_live(self._application))
        self._task.add_done_callback(lambda _: self._application.history.close())

    def tell(self, command):
        self._application.obey(command)

    async def ready(self):
        """It takes commands from the start."""

    def kill(self):
        self._application.is_killed = True
        self._task.cancel()

    async def wait(self):
        await asyncio.wait([self._task])
        return 0


class ProcessLife:
    """A kill is SIGKILL. The process takes commands on its input, and ends if that closes."""

    async def start(self, orders):
        with _open_log(orders) as log:
            self._process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-m", __name__, msgspec.json.encode(orders)),
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                stderr=log,
                cwd=Path(__file__).parents[2],
            )

    def tell(self, command):
        if command in _SIGNALS:
            self._signal(_SIGNALS[command])
        else:
            self._process.stdin.write(f"{command}\n".encode())

    async def ready(self):
        """The process closes its output once it handles signals."""
        await self._process.stdout.read()

    def kill(self):
        self._signal(signal.SIGKILL)

    def _signal(self, number):
        with contextlib.suppress(ProcessLookupError):
            self._process.send_signal(number)

    async def wait(self):
        status = await self._process.wait()
        self._process.stdin.close()
        return status


class Client:
    """One role in a scenario, through all its lives."""

    def __init__(self, orders, make_life, writer):
        self.orders = orders
        self._make_life, self._writer = make_life, writer
        self._life = None
        self.lock = asyncio.Lock()  # for a fault that ends one life and starts the next

    async def start(self):
        self.orders = msgspec.structs.replace(self.orders, life=self.orders.life + 1)
        life = self._make_life()
        await life.start(self.orders)
        self._life = life

    def tell(self, command):
        if self._life:
            self._life.tell(command)

    async def kill(self):
        if life := self._life:
            life.kill()
            await asyncio.wait_for(life.wait(), EXIT_TIMEOUT)
            self._life = None

    async def ready(self):
        await asyncio.wait_for(self._life.ready(), EXIT_TIMEOUT)

    async def stop(self, how="stop", is_calm=False):
        """Ask the life to end: by "stop", or by one of `schedule.ENDINGS`."""
        await self.ready()
        ended = history.Ended(how, time.monotonic(), is_calm, **self._origin())
        self.tell(how)
        try:
            if status := await asyncio.wait_for(self._life.wait(), EXIT_TIMEOUT):
                self._crashed(f"it ended with status {status}")
            self._writer.write(ended)
        except TimeoutError:
            self._crashed(f"it had not stopped after {EXIT_TIMEOUT} s")
        await self.kill()

    def _crashed(self, reason):
        self._writer.write(history.Crashed(reason, **self._origin()))

    def _origin(self):
        return {"scenario": self.orders.scenario, "client": self.orders.name}


async def _main(orders):
    """The application is in a task of its own, so each ending cancels the clients' tasks too."""

    def read_commands():
        if not (data := os.read(0, 4096)):
            os._exit(1)
        for command in data.decode().splitlines():
            if command == "cancel all tasks":
                wanted.set()
            else:
                application.obey(command)

    def on_loop_error(_loop, context):
        application.history.write(history.Crashed(f"unhandled loop error: {context}"))

    def on_thaw(_number, _frame):
        application.thawed_at = time.monotonic()

    application, wanted, loop = _application(orders), asyncio.Event(), asyncio.get_running_loop()
    loop.add_reader(0, read_commands)
    loop.set_exception_handler(on_loop_error)
    loop.add_signal_handler(signal.SIGTERM, sys.exit)
    signal.signal(signal.SIGCONT, on_thaw)
    living = asyncio.create_task(_live(application))
    living.add_done_callback(lambda _: wanted.set())
    os.dup2(2, 1)
    await wanted.wait()
    others = asyncio.all_tasks() - {asyncio.current_task()}
    for task in others:
        task.cancel()
    await asyncio.gather(*others, return_exceptions=True)


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(name)s %(message)s")
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    with contextlib.suppress(KeyboardInterrupt):
        asyncio.run(_main(msgspec.json.decode(sys.argv[1], type=Orders)))
