"""A loopback proxy that shows a client's requests and injects faults, in front of any broker.

Point the client at `proxy.bootstrap_servers`. Advertised addresses are rewritten, so all its
traffic passes through. Create topics and read results on `broker`, which bypasses the proxy. The
fixtures are `proxy`, `real_proxy` and `cluster_proxy`, or use `async with FaultProxy(servers)`.

Looking. An `Exchange` has `api`, `version`, `client_id`, `connection` (a number), `node`, `time`,
the decoded request as `message` and, once the broker has answered, `reply`:

    [each.message.acks for each in proxy.requests("Produce")]

Faults on the next request of an API. `times=3` takes three, `times=None` all until
`fault.release()`, and `when=lambda exchange: ...` chooses among them:

    fault = proxy.hold_reply("Produce")      # applied, but unanswered until release()
    exchange = await fault.reached()         # wait until a request has run into it
    fault.release()
    proxy.hold_request("EndTxn")             # arrives on release(), even if the client has gone
    proxy.delay_request("Fetch", 0.5)        # also delay_reply
    proxy.drop_request("Produce")            # not applied, and the connection is cut
    proxy.drop_reply("Produce")              # applied, and the connection is cut
    proxy.reject("OffsetCommit", 16)         # not applied, and answered with this error code
    proxy.set_error("Produce", 7)            # applied, but answered with this error code
    proxy.throttle("Produce", 300)
    proxy.edit_reply("Metadata", lambda reply: reply.brokers.clear())
    proxy.answer("Heartbeat", lambda request: HeartbeatResponse(error_code=27))
    proxy.limit_version("Fetch", 11)         # for connections made from now on

As on a broker, what is held also holds up what follows it on the same connection.

Faults on the network, for every node or for `node=2` alone:

    proxy.cut()                              # reset the open connections
    proxy.refuse()                           # refuse new connections; add cut() for an outage
    proxy.black_hole()                       # swallow the traffic of open and new connections
    proxy.restore()                          # new connections work again; swallowed ones stay dead

A distant or slow link, for open and new connections, likewise for every node or for one. Each
connection has the bandwidth to itself, in each direction. `restore()` leaves the speed as it is:

    proxy.slow_down(round_trip=0.04, bytes_per_second=125_000)
    proxy.slow_down(bytes_per_second=125_000, buffered=True)   # takes requests at once, as a tunnel
    proxy.slow_down()                                          # full speed again

The proxy speaks plaintext to brokers, and to clients too unless it is given a server's context as
`tls=`. It advertises only the APIs and versions that aiokafkalite can decode.
"""

from tests.support.proxy.faults import Exchange, Fault
from tests.support.proxy.server import FaultProxy

__all__ = ["Exchange", "Fault", "FaultProxy"]
