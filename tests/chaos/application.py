"""What the workloads share: a history, a deadline on every call, and cancellations at random."""

import asyncio
import atexit
import contextlib
import gc
import multiprocessing
import random
import time
from pathlib import Path

import msgspec

from aiokafkalite.errors import KafkaConnectionError, KafkaTimeoutError
from tests.chaos import history
from tests.chaos.scenario import SCENARIOS

STOP_TIMEOUT = 10
CHILD_TIMEOUT = 1


class Orders(msgspec.Struct, frozen=True):
    """All that a client is told. Its group and transactional ids derive from `topic`."""

    folder: str
    servers: str
    scenario: str
    topic: str
    seed: int
    pace: float
    rate: float  # records a second
    slack: float  # seconds that a busy machine may add to a deadline
    role: str = ""
    life: int = 0

    @property
    def name(self):
        return f"{self.role}-{self.life}"

    @property
    def client_id(self):
        return f"{self.scenario} {self.name}"

    @property
    def transactional_id(self):
        scenario = SCENARIOS[self.scenario]
        if self.role == "producer":
            return self.topic if scenario.producer == "transactional" else None
        return f"{self.topic}-{self.role}" if scenario.loop == "copy" else None


class CallCancelled(Exception):
    pass


class Application:
    def __init__(self, orders):
        self.orders = orders
        self.scenario = SCENARIOS[orders.scenario]
        self.random = random.Random(f"{orders.seed} {orders.scenario} {orders.name}")
        self.history = history.Writer(Path(orders.folder), orders.scenario, orders.name)
        self.is_stopping = False
        self.is_killed = False
        self.connection = {"bootstrap_servers": orders.servers, "client_id": orders.client_id}
        self.thawed_at = self.dawdles_until = 0.0
        self._started = []
        self._impatient_until = 0.0

    def obey(self, command):
        """Take "stop", "fork", "cancel SECONDS" or "dawdle SECONDS".

        For that long, half of all calls are cancelled, or no record is finished.
        """
        match command.split():
            case ["stop"]:
                self.is_stopping = True
            case ["fork"]:
                self._fork()
            case ["cancel", seconds]:
                self._impatient_until = time.monotonic() + float(seconds)
            case ["dawdle", seconds]:
                self.dawdles_until = time.monotonic() + float(seconds)

    @property
    def is_impatient(self):
        return time.monotonic() < self._impatient_until

    async def call(self, name, deadline, awaitable, *, may_cancel=True):
        """Await a call that promises to end in `deadline` seconds, or raise `CallCancelled`."""
        cancels = may_cancel and self.random.random() < (0.5 if self.is_impatient else 0.01)
        patience = self.random.choice((0, 0.001, 0.005, 0.02))
        try:
            async with asyncio.timeout(patience if cancels else None) as timeout:
                with self._expiring(timeout, deadline + self.orders.slack):
                    return await awaitable
        except TimeoutError:
            if not cancels:
                self.history.write(history.Overdue(name, deadline))
            raise CallCancelled from None

    @contextlib.contextmanager
    def _expiring(self, timeout, seconds):
        """The time begins again when a frozen process goes on."""
        loop = asyncio.get_running_loop()

        def expire():
            nonlocal timer
            if (left := self.thawed_at + seconds - time.monotonic()) > 0:
                timer = loop.call_later(left, expire)
            elif not timeout.expired():
                timeout.reschedule(0)

        timer = loop.call_later(seconds, expire)
        try:
            yield
        finally:
            timer.cancel()

    async def attempt(self, name, deadline, awaitable, *allowed):
        """Whether the call succeeded. It may also be cancelled, time out, or raise `allowed`."""
        try:
            await self.call(name, deadline, awaitable)
        except (CallCancelled, KafkaTimeoutError, *allowed) as error:
            self.note(name, error)
            return False
        return True

    def note(self, call, error):
        self.history.write(history.Interrupted(call, type(error).__name__))

    @contextlib.asynccontextmanager
    async def running(self, make_client):
        """Start a client, as often as it takes, and stop it: at once if the life is killed."""
        client = make_client()
        try:
            # `start` has 10 s to connect, and a transactional producer then waits for its id.
            while not await self.attempt("start", 15, client.start(), KafkaConnectionError):
                await client.stop(timeout=0)
                client = make_client()
            self._started.append(client)
            yield client
        finally:
            self._started = [each for each in self._started if each is not client]
            timeout = 0 if self.is_killed else STOP_TIMEOUT
            await self.call("stop", timeout, client.stop(timeout=timeout), may_cancel=False)

    def calls_for_child(self):
        """Return the name, the function and the record's id of each call that a child makes."""
        raise NotImplementedError

    def _fork(self):
        if self._started:
            calls = self.calls_for_child()
            multiprocessing.get_context("fork").Process(target=self._be_child, args=[calls]).start()

    def _be_child(self, calls):
        """Use the inherited clients, stop them, and do what an interpreter does at its end."""

        async def use():
            for name, function, record in calls:
                await try_out(name, function, record)
            for client in self._started:
                await try_out("stop", client.stop)

        async def try_out(name, function, record=None):
            error = None
            try:
                async with asyncio.timeout(CHILD_TIMEOUT + self.orders.slack):
                    await function()
            except Exception as raised:
                error = f"{type(raised).__name__}: {raised}"
            self.history.write(history.ChildCalled(name, error, record))

        asyncio.run(use())
        atexit._run_exitfuncs()
        gc.collect()
