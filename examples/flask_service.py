"""An order service on Flask: a POST becomes a record.

    KAFKA_BOOTSTRAP_SERVERS=localhost:9092 gunicorn --preload --workers 4 flask_service:app
    curl localhost:8000/orders --json '{"id": 1, "customer": "acme"}'

The topic, `orders` unless TOPIC says otherwise, must exist.
"""

import os

import msgspec
from flask import Flask, request

from aiokafkalite.serializers import Json, String
from aiokafkalite.sync import Producer

TOPIC = os.environ.get("TOPIC", "orders")


class Order(msgspec.Struct):
    id: int
    customer: str


app = Flask(__name__)
producer = Producer(
    bootstrap_servers=os.environ.get("KAFKA_BOOTSTRAP_SERVERS", "localhost:9092"),
    key_serializer=String(),
    value_serializer=Json(Order),
)
# This fails early if the topic is missing. After the fork, each worker connects for itself.
producer.partitions_for(TOPIC)


@app.post("/orders")
def place_order() -> tuple[dict[str, object], int]:
    try:
        order = msgspec.json.decode(request.get_data(), type=Order)
    except msgspec.DecodeError as error:
        return {"error": str(error)}, 422
    # The answer waits for the broker, so a 202 means that the order is in the log.
    written = producer.send_and_wait(TOPIC, order, key=order.customer)
    return {"partition": written.partition, "offset": written.offset, "worker": os.getpid()}, 202
