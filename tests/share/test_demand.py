import pytest

from aiokafkalite._share.demand import ReadAhead, is_bulk, share_out


@pytest.mark.parametrize(
    ("records", "seconds_each", "workers", "delivery_count", "ahead"),
    [
        (3, 1e-6, 1, 1, 3),
        (100, 0.0099, 1, 1, 10),
        (100, 0.0099, 4, 1, 40),
        (100, 5, 10, 1, 0),
        (5000, 1e-6, 1, 2, 100),
        (100, 1e-6, 1, 3, 0),
        (10**6, 1e-6, 1, 1, 20_000),
    ],
)
def test_little_is_fetched_ahead(records, seconds_each, workers, delivery_count, ahead):
    read_ahead = ReadAhead()
    assert read_ahead.records(workers, 0) == 0
    read_ahead.note_work(records, records * seconds_each, 50)
    read_ahead.note_fetch(delivery_count)
    assert read_ahead.records(workers, 50) == ahead
    assert is_bulk(ahead) == (records == 10**6)
    assert read_ahead.records(workers, 60) == 0


def test_demand_is_shared_out_without_adding_to_it():
    assert [share_out(records, 3) for records in (-1, 1, 8)] == [[0, 0, 0], [1, 0, 0], [3, 3, 2]]
