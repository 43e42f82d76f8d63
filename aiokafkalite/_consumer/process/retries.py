"""Which errors earn a further attempt, how many, and after what pause."""

from collections.abc import Callable, Iterable, Mapping
from typing import TypeAlias

from ..._arguments import whole_number
from ..._runtime.waiting import Backoff
from ...errors import ArgumentError, ArgumentTypeError
from ...types import Timeout
from ..arguments import duration
from .calls import is_async

RetryOn: TypeAlias = type[Exception] | Iterable[type[Exception]] | Callable[[Exception], object]
RetryDelays: TypeAlias = Timeout | Iterable[Timeout]


class RetryPolicy:
    def __init__(
        self,
        retries: int | None,
        retry_delays: RetryDelays | None,
        retry_on: RetryOn | None,
        backoff: Backoff,
    ) -> None:
        self._delays = _delays(retry_delays)
        self._backoff = backoff
        self.retries = len(self._delays) if retries is None else whole_number(retries, "retries")
        self.allows = _predicate(retry_on)
        """Tells whether an error may pass, so that a further attempt is worth making."""

    def delay(self, failures: int) -> float:
        """Return the seconds to pause after `failures` failures in a row."""
        if not self._delays:
            return self._backoff.delay(failures)
        return self._delays[min(failures, len(self._delays)) - 1]


def _delays(given: RetryDelays | None) -> list[float]:
    if given is None:
        return []
    if isinstance(given, str | bytes | Mapping | set):
        raise ArgumentTypeError(f"retry_delays must be a list, not a {type(given).__name__}")
    if not isinstance(given, Iterable):
        return [duration(given, "retry_delays")]
    # An endless generator must not hang the call.
    delays = [duration(each, "retry_delays") for _, each in zip(range(1001), given, strict=False)]
    if not 1 <= len(delays) <= 1000:
        raise ArgumentError("retry_delays must have from 1 to 1,000 delays; the last one repeats")
    return delays


def _predicate(retry_on: RetryOn | None) -> Callable[[Exception], object]:
    if retry_on is None:
        return lambda error: True
    if callable(retry_on) and not isinstance(retry_on, type):
        if is_async(retry_on):
            raise ArgumentTypeError("retry_on must be a plain function, not an async one")
        return retry_on
    is_several = isinstance(retry_on, Iterable) and not isinstance(retry_on, str)
    given = tuple(retry_on) if is_several else (retry_on,)  # type: ignore[arg-type]
    kinds = tuple(kind for kind in given if isinstance(kind, type) and issubclass(kind, Exception))
    if len(kinds) != len(given):
        raise ArgumentTypeError(
            "retry_on must be an exception class, a tuple of them, or a function that takes the "
            f"error and returns whether to try again, not {retry_on!r:.100}"
        )
    return lambda error: isinstance(error, kinds)
