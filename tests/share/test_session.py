from aiokafkalite import TopicPartition
from aiokafkalite._share.ledger import Key
from aiokafkalite._share.session import ShareSession

A, B = (Key(b"t" * 16, TopicPartition("jobs", number)) for number in range(2))


def shape(request):
    """The epoch, the named partitions with how many ranges each has, and the forgotten ones."""
    named = [each for topic in request.topics for each in topic.partitions]
    forgotten = getattr(request, "forgotten_topics_data", [])
    return (
        request.share_session_epoch,
        {each.partition_index: len(each.acknowledgement_batches) for each in named},
        [number for topic in forgotten for number in topic.partitions],
    )


def test_fetches_and_acknowledgements_share_a_counter_and_say_only_what_changed():
    session = ShareSession("group", "member")
    steps = [
        (lambda: session.fetch({A}, {}), (0, {0: 0}, [])),
        (lambda: session.fetch({A}, {}), (1, {}, [])),
        (lambda: session.fetch({A, B}, {A: [(0, 9, 1)]}), (2, {0: 1, 1: 0}, [])),
        (lambda: session.fetch({B}, {}), (3, {}, [0])),
        (lambda: session.acknowledge({A: [(10, 10, 2)]}), (4, {0: 1}, [])),
        (lambda: session.fetch({B}, {}), (5, {}, [])),
        (lambda: session.acknowledge({}, is_final=True), (-1, {}, [])),
    ]
    for build, expected in steps:
        assert shape(build()) == expected
        session.advance()
    assert not session.is_open


def test_a_refusal_opens_the_session_again_with_every_partition():
    session = ShareSession("group", "member")
    session.fetch({A, B}, {})
    session.advance()
    session.fetch({A, B}, {})
    session.reset()
    assert shape(session.fetch({A, B}, {})) == (0, {0: 0, 1: 0}, [])


def test_the_epoch_wraps_to_one():
    session = ShareSession("group", "member")
    session._epoch = 2**31 - 1
    session.advance()
    assert session.fetch({A}, {}).share_session_epoch == 1
