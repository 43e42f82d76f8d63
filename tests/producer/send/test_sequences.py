from aiokafkalite._producer.buffer.numbering import PartitionSequence, ProducerIdAndEpoch, Stamp
from aiokafkalite._producer.send.sequences import Sequences


def started(*partitions):
    sequences = Sequences()
    sequences.adopt(ProducerIdAndEpoch(7, 0))
    assert all(sequences.can_assign(each, is_idle=True) for each in partitions)
    return sequences


def test_nothing_is_numbered_without_an_identity():
    assert not Sequences().can_assign(PartitionSequence(), is_idle=True)


def test_a_piece_of_a_split_batch_wraps_too():
    assert Stamp(7, 0, 2**31 - 1).after(3) == Stamp(7, 0, 2)


def test_partitions_move_to_a_new_epoch_only_when_idle_and_share_one_bump():
    first, second = PartitionSequence(), PartitionSequence()
    sequences = started(first, second)
    for partition in first, second:
        partition.assign(10)
        partition.break_off()
    for partition in first, second:
        assert not sequences.can_assign(partition, is_idle=False)
        assert sequences.can_assign(partition, is_idle=True)
        assert partition.assign(1) == Stamp(7, 1, 0)


def test_pipelining_needs_a_recent_acknowledgement_in_this_epoch():
    partition = PartitionSequence()
    assert not partition.may_pipeline(0)
    partition.acknowledge(100)
    assert partition.may_pipeline(101)
    assert not partition.may_pipeline(3600)
    partition.restart(ProducerIdAndEpoch(7, 1))
    assert not partition.may_pipeline(101)
