"""Ends asyncio streams so that they leave nothing behind."""

import contextlib


async def abort(*writers):
    """Close at once, and take the error that may have closed a stream before.

    asyncio keeps that in a future, which is reported as never retrieved if the garbage collector
    happens to finalize it before its stream.
    """
    for writer in writers:
        writer.transport.abort()
    for writer in writers:
        with contextlib.suppress(OSError):
            await writer.wait_closed()
