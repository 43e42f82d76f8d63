"""A process that puts a round trip in front of a broker, until its input is closed."""

import asyncio
import sys

from tests.support.proxy import FaultProxy


async def main(servers, round_trip_ms):
    async with FaultProxy(servers) as proxy:
        proxy.slow_down(round_trip=int(round_trip_ms) / 1000)
        print(proxy.bootstrap_servers, flush=True)
        await asyncio.to_thread(sys.stdin.read)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
