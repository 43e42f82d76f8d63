"""Usage: SCENE TOPIC [gevent]. Clients are made at import time, as in a web application."""

import sys

if "gevent" in sys.argv:
    from gevent import monkey

    monkey.patch_all()

import multiprocessing
import os
import random
import signal
import threading
import time
import warnings

from aiokafkalite import TopicPartition, errors
from aiokafkalite.sync import Admin, Consumer, Producer

warnings.filterwarnings("ignore", ".*multi-threaded.*fork", DeprecationWarning)
SCENE, TOPIC = sys.argv[1:3]
SERVERS = {"bootstrap_servers": os.environ["KAFKA_BOOTSTRAP_SERVERS"]}
producer = Producer(**SERVERS)
lingering = Producer(linger_ms=50_000, compression_type="gzip", batch_size=2**19, **SERVERS)


def raises(kind, call):
    try:
        call()
    except kind:
        return True
    return False


def fork(child):
    if (pid := os.fork()) == 0:
        signal.alarm(30)
        child()
        sys.stdout.flush()
        os._exit(0)
    assert os.waitpid(pid, 0)[1] == 0


def exits():
    def late():
        threading.main_thread().join()
        for number in range(5000, 10_000):
            lingering.send(TOPIC, f"{number:020}", partition=1)

    global consumer
    consumer = Consumer(TOPIC, group_id=TOPIC, **SERVERS)
    consumer.start()
    for number in range(5000):
        lingering.send(TOPIC, f"{number:020}", partition=0)
    lingering.send(TOPIC, "last", callback=lambda metadata, error: print("called back", error))
    threading.Thread(target=late).start()


def exits_without_its_broker():
    from aiokafkalite.sync import _exit
    from aiokafkalite.testing import EmbeddedKafka

    global stranded
    _exit._time_left = 0.2
    with EmbeddedKafka() as kafka:
        stranded = Producer(bootstrap_servers=kafka.bootstrap_servers)
        stranded.send_and_wait(TOPIC, "")
    stranded.send(TOPIC, "lost")


def forks():
    """Other threads send all the while."""

    def send():
        while not done.is_set():
            sent.append(producer.send(TOPIC, f"parent-{next(numbers)}"))
            if len(sent) % 50 == 0:
                time.sleep(0.001)

    def child():
        assert raises(errors.ClientStateError, consumer.poll)
        assert raises(errors.ClientStateError, lambda: next(records))
        assert raises(errors.ClientStateError, lambda: transactional.send(TOPIC, "never"))
        assert raises(errors.ClientStateError, queued.result)
        consumer.stop()
        assert TOPIC in admin.list_topics()
        producer.send_and_wait(TOPIC, f"child-{number}")
        lingering.flush()

    done, sent, numbers = threading.Event(), [], iter(range(10**9))
    queued = lingering.send(TOPIC, "queued")
    sent += producer.send_many(TOPIC, [f"parent-{next(numbers)}" for _ in range(9)], partition=0)
    admin, transactional = Admin(**SERVERS), Producer(transactional_id=TOPIC, **SERVERS)
    consumer = Consumer(TOPIC, auto_offset_reset="earliest", **SERVERS)
    next(records := iter(consumer))
    admin.ping()
    transactional.begin_transaction()
    threads = [threading.Thread(target=send) for _ in range(0 if "gevent" in sys.argv else 2)]
    for thread in threads:
        thread.start()
    for number in range(8):  # noqa: B007
        fork(child)
    done.set()
    for thread in threads:
        thread.join()
    transactional.abort_transaction()
    print(len([each.result() for each in sent]))


def work(number):
    lingering.send(TOPIC, f"unflushed-{number}")
    return producer.send_and_wait(TOPIC, f"acknowledged-{number}").offset


def pool():
    lingering.send(TOPIC, "parent")
    workers = multiprocessing.get_context(sys.argv[3]).Pool(2)
    assert len(workers.map(work, range(20))) == 20
    workers.close()
    workers.join()


def interrupts():
    """A signal raises in the midst of every kind of read, and yet each record comes once."""
    count, got, interruptions = 20_000, [], 0
    producer.send_many(TOPIC, [""] * count, partition=0)
    producer.flush()
    consumer = Consumer(auto_offset_reset="earliest", fetch_max_wait_ms=10, **SERVERS)
    consumer.assign([TopicPartition(TOPIC, 0)])
    consumer.start()
    records, chance = iter(consumer), random.Random(0)

    def interrupt(_, frame):
        # In this file it would be the application that drops what it was given.
        if frame.f_code.co_filename != __file__ and frame.f_code.co_name != "__del__":
            raise KeyboardInterrupt

    signal.signal(signal.SIGALRM, interrupt)
    while len(got) < count:
        wants_poll, delay = (
            chance.random() < 0.5,
            chance.uniform(1e-5, 1e-3) * chance.choice((1, 20)),
        )
        try:
            signal.setitimer(signal.ITIMER_REAL, delay)
            if wants_poll:
                got += consumer.poll(0.1, 50)
            else:
                for _ in range(min(50, count - len(got))):
                    got.append(next(records))
        except KeyboardInterrupt:
            interruptions += 1
        signal.setitimer(signal.ITIMER_REAL, 0)
    # Only now: without the compiled loops, a signal could also strike within `offset`.
    assert [record.offset for record in got] == list(range(count))
    assert interruptions

    waits = [lingering.send(TOPIC, "").result, lambda: next(records), consumer.getone]
    for wait in [*waits, lambda: consumer.process(print), lambda: producer.send("absent")]:
        threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
        assert raises(KeyboardInterrupt, wait)

    signal.signal(signal.SIGALRM, lambda *_: consumer.stop())
    signal.setitimer(signal.ITIMER_REAL, 0.05)
    consumer.pause(TopicPartition(TOPIC, 0))
    assert list(records) == []


def greenlets():
    import gevent

    def send(number):
        for each in range(20):
            producer.send_and_wait(TOPIC, f"{number}-{each}")

    def handler(record):
        assert gevent.get_hub() is hub
        handled.append(record)
        if len(handled) == 201:
            consumer.stop()

    hub, handled, called = gevent.get_hub(), [], threading.Event()
    consumer = Consumer(TOPIC, group_id=TOPIC, auto_offset_reset="earliest", **SERVERS)
    # It waits first, so the others could never send if it held the hub.
    reading = gevent.spawn(consumer.process, handler, 4)
    gevent.joinall([gevent.spawn(send, number) for number in range(10)], raise_error=True)
    producer.send(TOPIC, "x", callback=lambda *_: called.set())
    assert called.wait(30)
    reading.get(timeout=30)
    delivery = lingering.send(TOPIC, "at exit")
    with gevent.Timeout(0.05, False):
        delivery.result()
        raise AssertionError


if __name__ == "__main__":
    globals()[SCENE]()
