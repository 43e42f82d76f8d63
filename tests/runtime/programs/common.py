import asyncio
import logging
import os
import sys

KAFKA = {"bootstrap_servers": os.environ.get("KAFKA_BOOTSTRAP_SERVERS")}
LINGERING = {"linger_ms": 60_000}


def new_loop():
    if sys.argv[1] == "uvloop":
        import uvloop

        return uvloop.new_event_loop()
    return asyncio.new_event_loop()


def run(coroutine):
    with asyncio.Runner(loop_factory=new_loop) as runner:
        return runner.run(coroutine)


def play(scenes):
    """The arguments are the kind of loop, the scene's name, and then its own."""
    logging.basicConfig(level=logging.WARNING, format="%(levelname)s %(message)s")
    sys.stdout.reconfigure(line_buffering=True)
    scenes[sys.argv[2]](*sys.argv[3:])
