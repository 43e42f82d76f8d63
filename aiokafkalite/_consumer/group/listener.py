"""The base class of rebalance listeners."""

from collections.abc import Awaitable

from ...types import TopicPartition


class RebalanceListener:
    """Hears of the partitions that a subscribed consumer gains and gives up.

    Override what you need, with plain or async methods. They may seek and commit; a commit
    without arguments there covers finished records only. One that raises fails the consumer.
    Any object with these methods will do.
    """

    __module__ = "aiokafkalite"

    def on_partitions_assigned(self, partitions: set[TopicPartition], /) -> Awaitable[None] | None:
        """Called after each rebalance with the newly gained partitions, which may be none.

        Nothing is handed over from them until this returns.
        """
        return None

    def on_partitions_revoked(self, partitions: set[TopicPartition], /) -> Awaitable[None] | None:
        """Called while `partitions` are still owned: the last chance to commit for them.

        Nothing is handed over, from any partition, until this returns.
        """
        return None

    def on_partitions_lost(self, partitions: set[TopicPartition], /) -> Awaitable[None] | None:
        """Called when `partitions` may have another owner already, so commits for them fail.

        Unless overridden, it calls `on_partitions_revoked`.
        """
        return self.on_partitions_revoked(partitions)
