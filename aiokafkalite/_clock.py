"""The system's monotonic clock, which the compiled loops and uvloop read in C.

Time slices are measured by it. Deadlines follow the event loop: see `_runtime.waiting.now`.
"""

import sys
import time
from collections.abc import Callable
from functools import partial

# freezegun replaces `time.monotonic` under every name that it has been imported as, and this
# module may be imported while time is frozen.
monotonic: Callable[[], float]
if sys.platform == "linux":
    monotonic = partial(time.clock_gettime, time.CLOCK_MONOTONIC)
elif sys.platform == "darwin":
    monotonic = partial(time.clock_gettime, time.CLOCK_UPTIME_RAW)
else:
    monotonic = partial(time.monotonic)
