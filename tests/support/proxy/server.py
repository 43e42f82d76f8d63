"""The proxy's listeners, one for each broker address, and the faults on whole connections."""

import asyncio
import socket

from tests.support.nodes import HOST, free_port
from tests.support.proxy import messages
from tests.support.proxy.faults import FaultOrders
from tests.support.proxy.link import Link
from tests.support.proxy.wire import Speed


class FaultProxy(FaultOrders):
    """See the package's docstring. `connection_count` counts the connections accepted so far."""

    def __init__(self, bootstrap_servers, tls=None):
        super().__init__()
        self.tls = tls
        self.exchanges = []
        self.connection_count = 0
        pairs = (each.rpartition(":") for each in bootstrap_servers.split(","))
        self._seeds = [(host, int(port)) for host, _, port in pairs]
        self._ports = {}  # broker address: our port
        self._listeners = {}  # broker address: our socket, absent while refusing
        self._nodes = {}  # broker address: node id
        self._links = {}  # task: link
        self._swallowed = set()  # node ids, or None for all
        self._speeds = {None: Speed()}  # by node id, or None for the rest

    async def __aenter__(self):
        self._loop = asyncio.get_running_loop()
        self.bootstrap_servers = ",".join(f"{HOST}:{self._port_for(each)}" for each in self._seeds)
        return self

    async def __aexit__(self, *exc_info):
        self.refuse()
        self.cut()
        if self._links:
            await asyncio.wait(self._links)

    def requests(self, api=None):
        """The exchanges so far, of one API or of all, in order of arrival."""
        return [each for each in self.exchanges if api in (None, each.api)]

    @property
    def open_connections(self):
        return len(self._links)

    def cut(self, node=None):
        for task, link in self._links.items():
            if node in (None, self.node_at(link.address)):
                task.cancel()

    def refuse(self, node=None):
        for address in list(self._listeners):
            if node in (None, self.node_at(address)):
                self._loop.remove_reader(self._listeners[address].fileno())
                self._listeners.pop(address).close()

    def black_hole(self, node=None):
        self._swallowed.add(node)
        for link in self._links.values():
            link.swallowing |= self._swallows(link.address)

    def slow_down(self, *, round_trip=0.0, bytes_per_second=None, buffered=False, node=None):
        if node is None:
            self._speeds.clear()
        self._speeds[node] = Speed(round_trip, bytes_per_second, buffered)

    def speed_to(self, address):
        return self._speeds.get(self.node_at(address), self._speeds[None])

    def restore(self):
        self._swallowed.clear()
        for address in self._ports.keys() - self._listeners.keys():
            self._listen(address)

    def node_at(self, address):
        return self._nodes.get(address)

    def rewrite(self, exchange):
        """Make a broker's reply lead the client back to the proxy."""
        if exchange.api == "ApiVersions":
            messages.hide_undecodable_versions(exchange.reply)
        for endpoint in messages.endpoints(exchange.api, exchange.reply):
            address = endpoint.host, endpoint.port
            self._nodes[address] = endpoint.node_id
            endpoint.host, endpoint.port = HOST, self._port_for(address)

    def _swallows(self, address):
        return bool(self._swallowed & {None, self.node_at(address)})

    def _port_for(self, address):
        if address not in self._ports:
            self._ports[address] = free_port()
            self._listen(address)
        return self._ports[address]

    def _listen(self, address):
        listener = self._listeners[address] = socket.create_server((HOST, self._ports[address]))
        listener.setblocking(False)
        self._loop.add_reader(listener.fileno(), self._accept, address)

    def _accept(self, address):
        try:
            client, _ = self._listeners[address].accept()
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        except (BlockingIOError, ConnectionError):
            return  # the client gave up first
        self.connection_count += 1
        link = Link(self, self.connection_count, address, self._swallows(address))
        task = asyncio.create_task(link.run(client))
        self._links[task] = link

        def finished(task):
            del self._links[task]
            client.close()  # a task cancelled before its first step never took the socket over

        task.add_done_callback(finished)
