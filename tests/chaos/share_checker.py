"""What a share group promises, beyond what `checker` asks of every scenario."""

from tests.chaos import history


def check(of, final):
    """Each record is finished, and none is acquired again after a confirmed acceptance."""
    finished = {(e.partition, offset) for e in of[history.Finished] for offset, _ in e.records}
    for partition, log in final.visible.items():
        if never := [offset for offset in log if (partition, offset) not in finished]:
            yield "skipped", f"nobody finished {len(never)} records, from {partition}@{never[0]}"
    confirmed = {}
    for event in of[history.Confirmed]:
        for offset in event.offsets:
            if before := confirmed.get((event.partition, offset)):
                yield "accepted twice", f"{event.partition}@{offset} by {before.client} and {event}"
            else:
                confirmed[event.partition, offset] = event
    for event in of[history.Acquired]:
        for offset in range(event.first, event.last + 1):
            accepted = confirmed.get((event.partition, offset))
            if accepted and accepted.time < event.asked:
                yield "came again", f"{event.partition}@{offset} after {accepted.client}: {event}"
