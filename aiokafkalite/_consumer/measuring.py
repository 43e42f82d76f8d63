"""Works out a consumer's figures.

It may run in any thread, while the event loop goes on. So it changes nothing, copies a collection
before it iterates over it, and reads a field once where two readings could disagree.
"""

from .._config.consumer import ConsumerSettings
from .._runtime.waiting import now
from ..metrics import ConsumerMetrics, NetworkMetrics
from .core import ConsumerCore
from .process.calls import Counters
from .state.assignment import Assignment


def measure(
    core: ConsumerCore | None,
    assignment: Assignment,
    skipped: int,
    settings: ConsumerSettings,
    network: NetworkMetrics,
) -> ConsumerMetrics:
    states = assignment.states.copy()
    handlers = core.poll_state.handlers if core else None
    unfinished = handlers.unfinished() if handlers else {}
    is_committed = settings["isolation_level"] == "read_committed"
    lag, taken_at = {}, []
    for partition, state in states.items():
        end = state.last_stable_offset if is_committed else state.high_watermark
        if end is not None and state.target is None and (offset := state.offset) >= 0:
            lag[partition] = max(0, end - offset) + state.held_count()
        if (taken := unfinished.get(state)) is not None:
            lag[partition] = lag.get(partition, 0) + taken.records
            taken_at.append(taken.oldest_taken_at)
    if core and states and core.poll_state.holds_records:
        taken_at.append(core.poll_state.away_since())
    counters = core.counters if core else Counters()
    return ConsumerMetrics(
        records_consumed=assignment.handed_count - len(assignment.run.records),
        records_skipped=skipped,
        bytes_fetched=core.fetcher.responses.bytes_fetched if core else 0,
        errors=core.reader.errors if core else 0,
        retries=core.fetcher.responses.retries if core else 0,
        commits=core.committer.commits if core else 0,
        commits_failed=core.committer.failures if core else 0,
        rebalances=core.rebalancer.rebalances if core else 0,
        assigned_partitions=len(states),
        lag=lag,
        handlers_running=counters.running,
        records_retried=counters.retried,
        records_dead_lettered=counters.dead_lettered,
        oldest_unfinished_age_s=max(0.0, now() - min(taken_at)) if taken_at else 0.0,
        buffer_used_bytes=core.fetcher.budget.used if core else 0,
        buffer_total_bytes=settings["fetch_buffer_bytes"],
        network=network,
    )
