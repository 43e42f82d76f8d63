"""An asyncio client for Apache Kafka that never silently loses a record."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    # PyInstaller reads these too.
    from . import admin as admin
    from . import assignors as assignors
    from . import errors as errors
    from . import metrics as metrics
    from . import partitioners as partitioners
    from . import serializers as serializers
    from . import types as types
    from ._admin.admin import Admin as Admin
    from ._client import Client as Client
    from ._config.files import load_properties as load_properties
    from ._consumer.commit.handle import CommitHandle as CommitHandle
    from ._consumer.consumer import Consumer as Consumer
    from ._consumer.group.listener import RebalanceListener as RebalanceListener
    from ._producer.buffer.delivery import Delivery as Delivery
    from ._producer.producer import Producer as Producer
    from ._records.arrow.batch import ArrowBatch as ArrowBatch
    from ._records.loops import compiled as compiled
    from ._records.public import ConsumerRecord as ConsumerRecord
    from ._share.consumer import ShareConsumer as ShareConsumer
    from .types import GroupMetadata as GroupMetadata
    from .types import OffsetAndMetadata as OffsetAndMetadata
    from .types import OffsetAndTimestamp as OffsetAndTimestamp
    from .types import PartitionInfo as PartitionInfo
    from .types import RecordMetadata as RecordMetadata
    from .types import TimestampType as TimestampType
    from .types import TopicPartition as TopicPartition

from ._version import __version__ as __version__

# Names load on first use: a program pays only for the clients that it has, and pytest pays
# nothing for the plugin.
_HOMES = {
    "Admin": "._admin.admin",
    "ArrowBatch": "._records.arrow.batch",
    "Client": "._client",
    "Consumer": "._consumer.consumer",
    "CommitHandle": "._consumer.commit.handle",
    "RebalanceListener": "._consumer.group.listener",
    "ConsumerRecord": "._records.public",
    "Delivery": "._producer.buffer.delivery",
    "GroupMetadata": ".types",
    "OffsetAndMetadata": ".types",
    "OffsetAndTimestamp": ".types",
    "PartitionInfo": ".types",
    "Producer": "._producer.producer",
    "RecordMetadata": ".types",
    "ShareConsumer": "._share.consumer",
    "TimestampType": ".types",
    "TopicPartition": ".types",
    "compiled": "._records.loops",
    "load_properties": "._config.files",
}
_MODULES = ("admin", "assignors", "errors", "metrics", "partitioners", "serializers", "types")

if not TYPE_CHECKING:
    __all__ = list(_HOMES)

    def __getattr__(name: str) -> object:
        if name in _MODULES:
            return importlib.import_module(f".{name}", __name__)
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = globals()[name] = getattr(importlib.import_module(_HOMES[name], __name__), name)
        return value

    def __dir__() -> list[str]:
        return [*_HOMES, *_MODULES]
