"""Uses extras whose libraries it does not import itself, for PyInstaller to freeze."""

import asyncio
import importlib

import aiokafkalite
from aiokafkalite.serializers import Avro, Json, Protobuf, SchemaRegistry, Thrift
from aiokafkalite.testing import EmbeddedKafka, EmbeddedRegistry

ORDER = {"type": "record", "name": "Order", "fields": [{"name": "id", "type": "long"}]}


class Empty:
    thrift_spec = ()

    def read(self, protocol):
        protocol.skip(12)

    def write(self, protocol):
        protocol.writeStructBegin("Empty")
        protocol.writeFieldStop()
        protocol.writeStructEnd()

    def __eq__(self, other):
        return type(other) is Empty


async def main():
    timestamp = importlib.import_module("google.protobuf.timestamp_pb2").Timestamp
    async with EmbeddedKafka() as kafka, EmbeddedRegistry() as server:
        servers, registry = kafka.bootstrap_servers, SchemaRegistry(server.url)
        for topic, serializer, value in [
            ("avro", Avro(ORDER, registry=registry), {"id": 1}),
            ("json", Json(), {"id": 2}),
            ("protobuf", Protobuf(timestamp, registry=registry), timestamp(seconds=3)),
            ("thrift", Thrift(Empty, protocol="compact"), Empty()),
        ]:
            kafka.create_topic(topic)
            async with aiokafkalite.Producer(
                bootstrap_servers=servers, value_serializer=serializer, compression_type="zstd"
            ) as producer:
                await producer.send(topic, value)
            async with aiokafkalite.Consumer(
                topic,
                bootstrap_servers=servers,
                value_deserializer=serializer,
                auto_offset_reset="earliest",
            ) as consumer:
                assert (await consumer.getone()).value == value
            print(topic)
    print(f"compiled={aiokafkalite.compiled}")


if __name__ == "__main__":
    asyncio.run(main())
