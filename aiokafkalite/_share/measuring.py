"""Works out a share consumer's figures. It may run in any thread, so it changes nothing."""

from .._consumer.process.calls import Counters
from .._runtime.waiting import now
from ..metrics import NetworkMetrics, ShareConsumerMetrics
from .core import ShareCore
from .link import FetchTotals
from .outcomes import Kind, Outcomes


def measure(core: ShareCore | None, skipped: int, network: NetworkMetrics) -> ShareConsumerMetrics:
    outcomes = core.fetcher.outcomes if core else Outcomes()
    totals = core.fetcher.totals if core else FetchTotals()
    counters = core.counters if core else Counters()
    ledgers = core.fetcher.ledgers() if core else []
    held = [each for ledger in ledgers for each in ledger.acquisitions()]
    confirmed = outcomes.confirmed
    return ShareConsumerMetrics(
        records_consumed=core.consumed().total() if core else 0,
        records_skipped=skipped,
        records_accepted=confirmed[Kind.ACCEPT],
        records_released=confirmed[Kind.RELEASE] + confirmed[Kind.GIVE_BACK],
        records_rejected=confirmed[Kind.REJECT],
        records_held=sum(stop - first for each in held for first, stop in each.held.pairs()),
        locks_renewed=confirmed[Kind.RENEW],
        acknowledgements_failed=outcomes.failed,
        bytes_fetched=totals.bytes_fetched,
        errors=core.reader.errors if core else 0,
        retries=totals.retries,
        rebalances=core.membership.rebalances if core else 0,
        assigned_partitions=len(core.fetcher.assigned) if core else 0,
        handlers_running=counters.running,
        records_retried=counters.retried,
        records_dead_lettered=counters.dead_lettered,
        oldest_unfinished_age_s=now() - min(each.acquired_at for each in held) if held else 0.0,
        network=network,
    )
