"""Forks, exits, signals and gevent, each in a program of its own, on real Kafka."""

import pytest


def test_what_is_queued_at_exit_is_flushed(play):
    output, values = play("exits")
    assert sorted(values) == [*(f"{number:020}" for number in range(10_000)), "last"]
    assert output.strip() == "called back None"


def test_what_cannot_be_flushed_at_exit_is_logged(play):
    output, _ = play("exits_without_its_broker")
    assert "Nobody stopped <Producer" in output
    assert "1 record(s) failed" in output


@pytest.mark.parametrize("options", [[], ["gevent"]], ids=["threads", "gevent"])
def test_a_child_starts_afresh_and_sends_nothing_of_its_parents(play, options):
    output, values = play("forks", *options)
    parents = [f"parent-{number}" for number in range(int(output))]
    assert sorted(values) == sorted([*parents, *(f"child-{n}" for n in range(8)), "queued"])


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_pools_workers_send_and_flush_as_they_end(play, method):
    _, values = play("pool", method)
    workers = [f"{kind}-{number}" for kind in ("acknowledged", "unflushed") for number in range(20)]
    assert sorted(values) == sorted([*workers, "parent"])


def test_a_signal_interrupts_every_wait_and_consumes_nothing(play):
    play("interrupts")


def test_under_gevent_a_wait_lets_other_greenlets_run(play):
    output, values = play("greenlets", "gevent")
    assert (output, len(set(values)), len(values)) == ("", 202, 202)
