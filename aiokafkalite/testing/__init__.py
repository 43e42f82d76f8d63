"""An embedded Kafka cluster and schema registry for tests and demos. See docs/testing.md."""

from aiokafkalite.testing._embedded import EmbeddedKafka
from aiokafkalite.testing._faults import Fault
from aiokafkalite.testing._journal import ReceivedRequest
from aiokafkalite.testing._registry.embedded import EmbeddedRegistry
from aiokafkalite.testing._registry.messages import RegistryRequest

__all__ = ["EmbeddedKafka", "EmbeddedRegistry", "Fault", "ReceivedRequest", "RegistryRequest"]
