"""Send requests through one topic, and match the replies in another by a correlation id.

KAFKA_BOOTSTRAP_SERVERS=localhost:9092 python examples/request_reply.py
"""

import asyncio
import os
import sys
import uuid

from aiokafkalite import Admin, Client, Consumer, ConsumerRecord, Producer
from aiokafkalite.errors import KafkaError

REQUESTS, REPLIES = "shout.requests", "shout.replies"


async def serve(consumer: Consumer, producer: Producer) -> None:
    async def answer(request: ConsumerRecord[bytes, bytes]) -> None:
        # The request counts as finished only once its reply is in the log.
        reply = request.value and request.value.upper()
        await producer.send_and_wait(REPLIES, reply, headers=request.headers)

    await consumer.process(answer)


class Caller:
    """Every caller reads all replies, outside any group, and keeps those that it waits for."""

    def __init__(self, producer: Producer) -> None:
        self.producer = producer
        self.waiting: dict[bytes | None, asyncio.Future[bytes | None]] = {}

    async def ask(self, request: str, timeout: float = 30) -> bytes | None:
        correlation_id = uuid.uuid4().bytes
        reply = self.waiting[correlation_id] = asyncio.get_running_loop().create_future()
        try:
            async with asyncio.timeout(timeout):
                headers = {"correlation_id": correlation_id}
                await self.producer.send_and_wait(REQUESTS, request, headers=headers)
                return await reply
        finally:
            del self.waiting[correlation_id]

    async def listen(self, replies: Consumer) -> None:
        async for record in replies:
            reply = self.waiting.get(dict(record.headers).get("correlation_id"))
            if reply is not None and not reply.done():  # After a crash, a reply may come twice.
                reply.set_result(record.value)


async def main(servers: str) -> None:
    async with Client(bootstrap_servers=servers) as client, Producer(client=client) as producer:
        async with Admin(client=client) as admin:
            for topic in (REQUESTS, REPLIES):
                await admin.create_topic(topic, 3, exist_ok=True)
        requests = Consumer(REQUESTS, client=client, group_id="shout", auto_offset_reset="earliest")
        replies = Consumer(REPLIES, client=client)
        caller = Caller(producer)
        # The consumers stop first, which ends both tasks.
        async with asyncio.TaskGroup() as tasks, requests, replies:
            await replies.seek_to_end()  # From here on, no reply can be missed.
            tasks.create_task(serve(requests, producer))
            tasks.create_task(caller.listen(replies))
            print(await asyncio.gather(*map(caller.ask, ["one", "two", "three"])))


if __name__ == "__main__":
    if not (servers := os.environ.get("KAFKA_BOOTSTRAP_SERVERS")):
        sys.exit("Set KAFKA_BOOTSTRAP_SERVERS to a broker's address, such as localhost:9092")
    try:
        asyncio.run(main(servers))
    except KafkaError as error:
        sys.exit(f"{type(error).__name__}: {error}")
