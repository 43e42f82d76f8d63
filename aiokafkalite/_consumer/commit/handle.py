"""What `commit_async` returns."""

import logging
from collections.abc import Callable, Generator
from typing import Any, TypeAlias

from ..._runtime.hooks import call_guarded
from ..._runtime.owner import Owner
from ..._runtime.waiting import NEVER, Signal
from ...errors import ClientStateError, KafkaError
from ...types import OffsetAndMetadata, TopicPartition

logger = logging.getLogger("aiokafkalite")

Offsets: TypeAlias = dict[TopicPartition, OffsetAndMetadata]
CommitCallback: TypeAlias = Callable[[Offsets, KafkaError | None], object]


class CommitHandle:
    """The outcome of a commit. Awaiting it gives the offsets or raises, any number of times.

    Cancelling a wait affects that waiter alone: the commit goes on.
    """

    __module__ = "aiokafkalite"

    def __init__(
        self,
        offsets: Offsets,
        callback: CommitCallback | None,
        is_in_callback: Callable[[], bool],
        owner: Owner,
    ) -> None:
        self._owner = owner
        self._offsets = offsets
        self._callback = callback
        self._is_in_callback = is_in_callback
        self._error: KafkaError | None = None
        self._is_done = False
        self._is_reported = False
        """Whether its callback, and those of all earlier commits, have run."""
        self._waiters = 0
        self._changed = Signal()

    def done(self) -> bool:
        """Tell whether the commit has succeeded or failed."""
        return self._is_done

    def result(self) -> Offsets:
        """Return the offsets of a commit that is done, or raise its error."""
        if (error := self.exception()) is not None:
            raise error
        return self._offsets

    def exception(self) -> KafkaError | None:
        """Return the error of a commit that is done, or None if it succeeded."""
        if not self._is_done:
            raise ClientStateError("The commit is still under way; await it first")
        return self._error

    def __await__(self) -> Generator[Any, None, Offsets]:
        return self._wait(NEVER).__await__()

    def _settle(self, error: KafkaError | None) -> None:
        self._error, self._is_done = error, True
        if error and not self._waiters and self._callback is None:
            logger.warning("A commit failed; its records may be read again: %s", error)
        self._changed.notify()

    async def _call_back(self) -> None:
        callback, self._callback = self._callback, None
        if callback is not None:
            await call_guarded("The callback", callback, self._offsets, self._error)

    def _mark_reported(self) -> None:
        self._is_reported = True
        self._changed.notify()

    async def _wait(self, deadline: float) -> Offsets:
        """The commit's own deadline bounds this wait; `deadline` bounds that for callbacks."""
        if not (self._is_done and self._is_reported):
            self._owner.check()
        self._waiters += 1
        try:
            # A callback that waited for the callbacks before this one would wait for itself.
            if not self._is_in_callback():
                await self._changed.until(lambda: self._is_reported, deadline)
            await self._changed.until(self.done)
        finally:
            self._waiters -= 1
        return self.result()
