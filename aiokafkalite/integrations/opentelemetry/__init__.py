"""A producer and consumers that report to OpenTelemetry, by its messaging conventions.

They are subclasses, so the plain ones pay nothing for them.
"""

from ..._optional import require

require("opentelemetry.trace", "opentelemetry")

from ._consumer import TracedConsumer  # noqa: E402
from ._producer import TracedProducer  # noqa: E402
from ._share import TracedShareConsumer  # noqa: E402

__all__ = ["TracedConsumer", "TracedProducer", "TracedShareConsumer"]
