"""How long the producer waits before it repeats a request."""

from .._config.producer import ProducerSettings
from .._runtime.waiting import Backoff
from ..errors import ConcurrentTransactionsError

# The transaction before is being completed, which takes the coordinator a few milliseconds.
_FIRST_BRIEF_PAUSE_MS = 2


class Pauses:
    def __init__(self, settings: ProducerSettings) -> None:
        longest = settings["retry_backoff_max_ms"]
        self._usual = Backoff(settings["retry_backoff_ms"], longest)
        self._brief = Backoff(_FIRST_BRIEF_PAUSE_MS, longest)

    def after(self, error: BaseException | None, failures: int) -> float:
        is_brief = isinstance(error, ConcurrentTransactionsError)
        return (self._brief if is_brief else self._usual).delay(failures)
