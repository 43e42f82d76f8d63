"""The faults of a run, as a function of its seed."""

import itertools
import random
from typing import NamedTuple

# A round has one of these, so that at most one node is down at a time.
CLUSTER_KINDS = (
    "kill broker",
    "pause broker",
    "move leader",
    "move group coordinator",
    "move transaction coordinator",
)
OTHER_KINDS = (
    "cut",
    "refuse",
    "black hole",
    "stall requests",
    "stall replies",
    "lose replies",
    "passing errors",
    "late commit",
    "distant link",
    "kill producer",
    "kill consumer",
    "restart consumer",
    "cancel calls",
)
ROUND_SIZE = 6

# These need clients that are processes.
ENDINGS = ("terminate", "interrupt", "cancel all tasks")
PROCESS_KINDS = (*ENDINGS, "fork", "freeze")

# A calm round has each of these. Nothing is broken in it, so the clients are held to more.
TRIALS = ("slow link", "recreate topic", "skewed key")
CALM_KINDS = (*ENDINGS, "fork", "restart consumer", *TRIALS)
CALM_EVERY = 6

KINDS = (*CLUSTER_KINDS, *OTHER_KINDS, *PROCESS_KINDS, *TRIALS)

# Below and above the request timeout, and above the delivery and session timeouts.
_DURATIONS = (0.3, 0.3, 1.0, 1.0, 1.0, 3.0, 3.0, 4.5)


class Fault(NamedTuple):
    kind: str
    start: float  # seconds into its round
    duration: float
    seed: int  # chooses its target


def _deal(kinds, rng):
    """Shuffled decks, so that every kind comes up before any comes again."""
    while True:
        yield from rng.sample(kinds, len(kinds))


def is_calm(faults):
    return all(fault.kind in CALM_KINDS for fault in faults)


def plan(seed, count, kinds=KINDS):
    """`count` faults, in rounds. Those of a round overlap, and the cluster heals after each."""
    rng = random.Random(seed)
    rounds, coming = [], _rounds(kinds, rng)
    while (left := count - sum(map(len, rounds))) > 0:
        rounds.append([_fault(kind, rng) for kind in next(coming)[:left]])
    return rounds


def _fault(kind, rng):
    return Fault(kind, rng.uniform(0, 1), rng.choice(_DURATIONS), rng.getrandbits(32))


def _rounds(kinds, rng):
    cluster = [each for each in CLUSTER_KINDS if each in kinds]
    other = [each for each in OTHER_KINDS + PROCESS_KINDS if each in kinds]
    calm = [each for each in CALM_KINDS if each in kinds]
    cluster_deck, other_deck = _deal(cluster, rng), _deal(other, rng)
    is_all_calm = set(kinds) <= set(CALM_KINDS)
    for number in itertools.count(1):
        if is_all_calm or (calm and number % CALM_EVERY == 0):
            yield calm
        else:
            first = [next(cluster_deck)] if cluster else []
            yield [*first, *itertools.islice(other_deck, min(ROUND_SIZE - 1, len(other)))]
