"""Handlers for process pools. The module imports little, so that a new process starts quickly."""

import os
import threading
import time


class Refused(ConnectionError):
    """It pickles, but cannot be unpickled."""

    def __init__(self, host, port):
        super().__init__(f"{host}:{port} refused")
        self.port, self.socket = port, threading.Lock()


def by_value(record):
    """Fail in the way that the record's value chooses."""
    if record.value == b"1":
        raise Refused("db", 5432)
    if record.value == b"2":
        raise LookupError("no such customer", threading.Lock())
    while record.value == b"3":
        try:
            time.sleep(60)
        except Exception:
            continue
    return threading.Lock()


def die_at_two(record):
    if record.offset == 2:
        os._exit(1)
