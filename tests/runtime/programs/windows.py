"""Runs the package with only what Python has on Windows. Other libraries see the real system."""

import asyncio
import builtins
import importlib
import pkgutil
import re
import selectors
import socket
import sys
import tempfile
from asyncio import selector_events
from pathlib import Path

MISSING_MODULES = {"fcntl", "grp", "posix", "pty", "pwd", "resource", "syslog", "termios", "tty"}
MISSING_NAMES = {
    "asyncio": r".*unix.*|.*Watcher",
    "mmap": r"MAP_.*|PROT_.*|MADV_.*",
    "os": r"(register_at_)?fork.*|p?(read|write)v|p(read|write)|sendfile|splice|pipe2|mkfifo|nice"
    r"|memfd_create|eventfd.*|f?chown|fchmod|fdatasync|sync|sysconf|uname|killpg|openpty|sched_.*"
    r"|[gs]ete?[ugs]id|[gs]etpg.*|[gs]et_blocking|getloadavg|wait[34]?|posix_.*|W[A-Z]+"
    r"|O_(NONBLOCK|CLOEXEC|DIRECTORY|NOFOLLOW|D?SYNC)",
    "select": r"e?poll|kqueue|E?POLL.*|PIPE_BUF",
    "selectors": r"(Epoll|Poll|Kqueue)Selector",
    "signal": r"SIG(?!(ABRT|FPE|ILL|INT|SEGV|TERM|_DFL|_IGN)$).*|ITIMER_.*|[gs]etitimer|alarm|pause"
    r"|pthread_.*|sig(?!nal$).*",
    "socket": r"AF_UNIX|SO_REUSEPORT|SOCK_(NONBLOCK|CLOEXEC)|MSG_(DONTWAIT|NOSIGNAL|MORE)|CMSG_.*"
    r"|TCP_(CORK|INFO|QUICKACK|USER_TIMEOUT|NOTSENT_LOWAT)",
    "time": r"clock_.*|CLOCK_.*|tzset",
}


class SelectorLoop(selector_events.BaseSelectorEventLoop):
    """It handles no signals."""


class ProactorLoop(SelectorLoop):
    """The default loop cannot watch a descriptor, and its clock moves 64 times a second."""

    def __init__(self):
        super().__init__()
        self._clock_resolution = 1 / 64

    def time(self):
        return super().time() // self._clock_resolution * self._clock_resolution

    def add_reader(self, *_):
        raise NotImplementedError

    add_writer = add_reader


REPLACED = {
    ("sys", "platform"): "win32",
    ("os", "name"): "nt",
    ("asyncio", "SelectorEventLoop"): SelectorLoop,
    ("selectors", "DefaultSelector"): selectors.SelectSelector,
}


class OnWindows:
    def __init__(self, module):
        self.__module = module

    def __getattr__(self, name):
        owner = self.__module.__name__
        if re.fullmatch(MISSING_NAMES.get(owner, ""), name):
            raise AttributeError(f"Windows has no {owner}.{name}")
        return REPLACED.get((owner, name)) or getattr(self.__module, name)


def import_on_windows(name, globals=None, locals=None, fromlist=(), level=0):
    is_ours = not level and (globals or {}).get("__name__", "").startswith("aiokafkalite")
    if is_ours and name in MISSING_MODULES:
        raise ModuleNotFoundError(f"Windows has no {name}")
    module = real_import(name, globals, locals, fromlist, level)
    return OnWindows(module) if is_ours and module.__name__ in {"sys", *MISSING_NAMES} else module


real_import = builtins.__import__
if sys.platform != "win32":
    builtins.__import__ = import_on_windows
    asyncio.events.new_event_loop = ProactorLoop
    selector_events._HAS_SENDMSG = False
    socket.socket.sendmsg = socket.socket.recvmsg = socket.socket.recvmsg_into = None

import aiokafkalite  # noqa: E402
from aiokafkalite import cli, sync  # noqa: E402
from aiokafkalite.serializers import Json, SchemaRegistry  # noqa: E402
from aiokafkalite.testing import EmbeddedKafka, EmbeddedRegistry  # noqa: E402

EARLIEST = {"auto_offset_reset": "earliest"}


def import_everything():
    for module in pkgutil.walk_packages(aiokafkalite.__path__, "aiokafkalite."):
        if not module.name.endswith("__main__"):
            importlib.import_module(module.name)


async def use_the_asyncio_clients(kafka, registry):
    json = Json(dict[str, str], registry=SchemaRegistry(registry.url))
    values = [{"text": "x" * size} for size in (1, 500_000, 2)]
    async with aiokafkalite.Client(bootstrap_servers=kafka.bootstrap_servers) as client:
        async with aiokafkalite.Admin(client=client) as admin:
            await admin.create_topic("typed", partitions=1)
        async with aiokafkalite.Producer(client=client, value_serializer=json) as producer:
            for value in values:
                kafka.drop_connections()
                await producer.send_and_wait("typed", value)
        async with aiokafkalite.Consumer(
            "typed", client=client, group_id="typed", value_deserializer=json, **EARLIEST
        ) as consumer:
            assert [record.value async for record in consumer.until_end()] == values


def use_the_blocking_clients(kafka):
    with sync.Producer(bootstrap_servers=kafka.bootstrap_servers, acks=0) as producer:
        producer.send("plain", "blocking")
    with sync.Consumer("plain", bootstrap_servers=kafka.bootstrap_servers, **EARLIEST) as consumer:
        assert consumer.getone().value == b"blocking"


def run_command(kafka, *arguments):
    sys.argv[1:] = [*arguments, "--bootstrap-servers", kafka.bootstrap_servers]
    try:
        cli.main()
    except SystemExit as end:
        if end.code:
            raise


def use_the_command_line(kafka):
    with tempfile.TemporaryDirectory() as folder:
        (lines := Path(folder, "lines.txt")).write_bytes(b"typed in\r\n")
        run_command(kafka, "produce", "plain", str(lines))
    run_command(kafka, "consume", "plain", "--from-beginning", "--until-end")


if __name__ == "__main__":
    import_everything()
    with EmbeddedKafka(topics={"plain": 1}) as kafka, EmbeddedRegistry() as registry:
        asyncio.run(use_the_asyncio_clients(kafka, registry))
        use_the_blocking_clients(kafka)
        use_the_command_line(kafka)
