"""The clients for code that blocks: Django, Flask, Celery, scripts and notebooks.

They have the settings, methods and guarantees of the asyncio clients, without `await`. Each holds
one of those, which runs on an event loop in the process's one background thread.
"""

# Read `_threads` (waiting, and where the application's hooks run), `_background` (the loop, and
# how a call crosses to it), `_exit` and `_client`. Then the clients, with `_backlog` for `send`.

from ._admin import Admin
from ._client import Client
from ._consumer import CommitHandle, Consumer
from ._delivery import Delivery
from ._producer import Producer
from ._share import ShareConsumer

__all__ = ["Admin", "Client", "CommitHandle", "Consumer", "Delivery", "Producer", "ShareConsumer"]
