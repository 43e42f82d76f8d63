"""Compresses batches: small ones on the spot, large ones on a thread."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from ..._config.producer import ProducerSettings
from ..._records import writer
from ..._records.compression import Codec
from ..._runtime.waiting import NEVER
from ..buffer.queues import OutgoingBatch, PartitionQueue

# Below this, handing over to a thread costs more than the faster codecs do.
_INLINE_BYTES = 32 * 1024
_INLINE_BYTES_PER_ROUND = 4 * _INLINE_BYTES


class Compressor:
    """A batch keeps its place in its queue meanwhile, so nothing overtakes it."""

    def __init__(
        self,
        settings: ProducerSettings,
        on_done: Callable[[PartitionQueue], None],
        on_error: Callable[[Exception], None],
        recycle: Callable[[bytearray], None],
    ) -> None:
        self._codec = Codec[(settings["compression_type"] or "none").upper()]
        self._max_request_size = settings["max_request_size"]
        self._on_done, self._on_error, self._recycle = on_done, on_error, recycle
        self._allowance = 0
        # Not the loop's default executor, where the application's blocking calls could starve us.
        self._thread = ThreadPoolExecutor(1, "aiokafkalite-compress")
        self._jobs: set[asyncio.Future[bytearray]] = set()

    def begin_round(self) -> None:
        self._allowance = _INLINE_BYTES_PER_ROUND

    def compress(self, queue: PartitionQueue, batch: OutgoingBatch) -> None:
        """Compress `batch`, or else make it unready until that is done."""
        if not self._codec:
            return
        size = len(batch.data)
        if size <= min(_INLINE_BYTES, self._allowance):
            self._allowance -= size
            batch.replace_data(self._compressed(batch.data))
            return
        loop = asyncio.get_running_loop()
        try:
            job = loop.run_in_executor(self._thread, self._compressed, batch.data)
        except RuntimeError:  # Executors take no work once the main thread has ended.
            batch.replace_data(self._compressed(batch.data))
            return
        batch.replace_data(batch.data, ready_at=NEVER)
        self._jobs.add(job)
        job.add_done_callback(partial(self._finish, queue, batch))

    def close(self) -> None:
        for job in self._jobs:
            job.cancel()
        self._thread.shutdown(wait=False, cancel_futures=True)

    def _compressed(self, data: bytearray) -> bytearray:
        result = writer.compressed(data, self._codec)
        # Data that will not shrink grows a little, which must not take it past the limit.
        return result if len(result) <= self._max_request_size else data

    def _finish(
        self, queue: PartitionQueue, batch: OutgoingBatch, job: asyncio.Future[bytearray]
    ) -> None:
        self._jobs.discard(job)
        if job.cancelled():
            return
        try:
            result = job.result()
        except Exception as error:
            self._on_error(error)
            return
        if result is not batch.data and batch.outcome is None:  # A failure keeps the bytes.
            self._recycle(batch.data)
        batch.replace_data(result)
        self._on_done(queue)
