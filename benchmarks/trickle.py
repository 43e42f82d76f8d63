"""A process that writes the time to a topic's first partition, until its input is closed."""

import select
import sys
import time

from confluent_kafka import Producer

INTERVAL = 0.015


def main(servers, topic):
    producer = Producer(
        {"bootstrap.servers": servers, "linger.ms": 0, "socket.nagle.disable": True}
    )
    while not select.select([sys.stdin], [], [], INTERVAL)[0]:
        producer.produce(topic, repr(time.monotonic()), partition=0)
        producer.flush()


if __name__ == "__main__":
    main(*sys.argv[1:])
