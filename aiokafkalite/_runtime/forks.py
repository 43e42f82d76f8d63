"""Makes what a forked child has inherited inert, before any other code runs in it.

The child shares its parent's sockets, and the loop's registration of them in the kernel. Even to
close them in the usual way would harm the parent, so they are cut off, and then never cleaned up.
"""

import asyncio
import contextlib
import os
import re
import select
import selectors
import socket
import sys
from typing import Any, Protocol
from weakref import WeakSet

_REGISTRATION = re.compile(r"^tfd: *(\d+) events: *(\w+)", re.MULTILINE)

generation = 0
"""How many forks lie between this process and the one that imported this module."""


class Inheritable(Protocol):
    def leave_to_parent(self) -> None:
        """Called in the child. It must not wait, take a lock or run the application's code."""


class Socket(Protocol):
    def fileno(self) -> int: ...


_inheritable: WeakSet[Inheritable] = WeakSet()
_sockets: dict[int, Socket] = {}
"""By descriptor. A closed one stays until its number is used again."""


def on_fork(inheritable: Inheritable) -> None:
    _inheritable.add(inheritable)


def keep_from_children(sock: Socket | None) -> None:
    """Have a forked child's copy of `sock` lead nowhere."""
    if sock is not None and (descriptor := sock.fileno()) >= 0:
        _sockets[descriptor] = sock


def cut_off(*sockets: Socket) -> None:
    """Put a socket that stays silent in their place, so that their transports notice nothing."""
    silent, far_end = socket.socketpair()
    far_end.detach()
    with silent:
        silent.setblocking(False)
        for sock in sockets:
            os.dup2(silent.fileno(), sock.fileno(), inheritable=False)


def keep_forever(inherited: object) -> None:
    """Keep it from the collector, even at exit, since its finalizers would do I/O."""
    import ctypes

    ctypes.pythonapi.Py_IncRef(ctypes.py_object(inherited))


def abandon(inherited: object, loop: asyncio.AbstractEventLoop) -> None:
    """Leave something that the parent runs on `loop` as it is, for good."""
    keep_forever((inherited, loop))
    if sys.platform == "linux" and not loop.is_closed():
        with contextlib.suppress(OSError):  # A sandbox may hide /proc.
            _unshare_epoll(loop)


def _unshare_epoll(loop: Any) -> None:
    """Or else a child that closes the loop would take its wake-up pipe from the parent's too."""
    if hasattr(loop, "_get_backend_id"):
        shared = loop._get_backend_id()  # uvloop
    elif isinstance(getattr(loop, "_selector", None), getattr(selectors, "EpollSelector", ())):
        shared = loop._selector.fileno()
    else:
        return
    with select.epoll() as own, open(f"/proc/self/fdinfo/{shared}") as info:
        for number, events in _REGISTRATION.findall(info.read()):
            with contextlib.suppress(OSError):  # The parent may have opened it since the fork.
                own.register(int(number), int(events, 16))
        os.dup2(own.fileno(), shared, inheritable=False)


def _enter_child() -> None:
    global generation
    generation += 1
    if still_open := [sock for number, sock in _sockets.items() if sock.fileno() == number]:
        cut_off(*still_open)
    _sockets.clear()
    for each in list(_inheritable):
        each.leave_to_parent()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_enter_child)
