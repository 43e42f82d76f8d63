"""One socket to one broker: pipelined requests, answered in order, each with a deadline."""

import asyncio
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, TypeAlias, TypeVar, cast

import msgspec

from .._config.client import Address, ClientSettings
from .._protocol.api import Api, Request, choose_version
from .._protocol.framing import decode_response, encode_request, request_header
from .._protocol.primitives import Piece
from .._runtime import forks
from .._runtime.owner import Owner
from .._runtime.waiting import clock
from ..errors import KafkaConnectionError, KafkaError, KafkaTimeoutError, ProtocolError
from .deadlines import Deadline, SlowLinks
from .frames import FrameBuffer, ReplyMemory
from .outbox import Outbox

R = TypeVar("R")

_SASL_APIS = ("SaslHandshake", "SaslAuthenticate")
_FLUSH_POLL = 0.005
_FIRST_REPLY_BYTES = 2**20
_MEASURABLE_BYTES = 32 * 1024
"""A smaller reply tells little of a link's bandwidth."""
_REPLY_SECONDS = 2.0
_LONGEST_THROTTLE_MS = 3_600_000
"""A longer pause would be a hang. If the broker means it, the next request times out instead."""


class NotSentError(KafkaConnectionError):
    """The connection closed before any of the request was written."""


@dataclass(slots=True)
class Traffic:
    """What the connections of a pool share: totals, what is known of slow links, and memory."""

    requests: int = 0
    responses: int = 0
    bytes_sent: int = 0
    bytes_received: int = 0
    latency_total: float = 0.0
    latency_max: float = 0.0
    throttle_total: float = 0.0
    slow_links: SlowLinks = field(default_factory=SlowLinks)
    reply_memory: ReplyMemory = field(default_factory=ReplyMemory)


class Session(NamedTuple):
    """A SASL session that ends (KIP-368)."""

    renew_at: float
    expires_at: float
    renew: Callable[[], None]
    """Sets off a new authentication, which ends in `begin_session` or `close`."""


class Recipient(Protocol):
    """Takes a request's outcome, as a future does, but may act on it without delay."""

    def done(self) -> bool: ...
    def cancelled(self) -> bool: ...
    def set_result(self, result: Any, /) -> None: ...
    def set_exception(self, error: BaseException, /) -> None: ...
    def exception(self) -> BaseException | None: ...


Decoder: TypeAlias = Callable[[Api, int, memoryview, int], Any]


class _Call(msgspec.Struct, eq=False):
    api: Api
    version: int
    correlation_id: int
    deadline: Deadline
    expects_reply: bool
    future: Recipient
    decode: Decoder
    sent_at: float = 0.0


class Connection(asyncio.BufferedProtocol):
    """Callers never touch the socket: one that gives up keeps its slot, and its reply is dropped.

    Any failure closes the connection and fails all its requests, since after a missing reply
    nothing that follows can be trusted.
    """

    _socket: asyncio.Transport
    _outbox: Outbox
    """Writes to the socket itself, or to TLS on top of it."""

    def __init__(self, address: Address, settings: ClientSettings, traffic: Traffic) -> None:
        self.address = address
        self.peer_host: str | None = None
        """Which of the host name's addresses this is."""
        self.versions: Mapping[int, tuple[int, int]] = {}
        self.features: Mapping[str, int] = {}
        """The cluster's finalized features, such as `transaction.version`."""
        self.error: KafkaError | None = None
        """Why the connection closed; None while it is open."""
        self.lost_to: Exception | None = None
        """What the system or TLS reported, if that is why."""
        self.timed_out_after: float | None = None
        """How long a request went unanswered, if that is why."""
        self.has_served = False
        """Whether a request has been answered since the handshakes."""
        self.on_close: Callable[[], None] | None = None
        self._now = clock()
        self.last_used = self._now()
        self.has_unconfirmed_writes = False
        """Whether the last request was one that gets no reply."""
        self.prompt_reply_bytes = _FIRST_REPLY_BYTES
        """How large a reply may be and still arrive within seconds, going by the last large one."""
        self._reply_began_at = 0.0
        self._client_id = settings["client_id"]
        self._traffic = traffic
        self._frames = FrameBuffer(settings["max_response_bytes"], traffic.reply_memory)
        self._max_elements = settings["max_response_elements"]
        self._owner = Owner("connection")
        self._loop = self._owner.loop
        self._correlation_id = 0
        self._written = self._answered_through = 0
        """The bytes of all requests, and of those up to the last that was answered."""
        self._answered_at = 0.0
        self._held: deque[tuple[_Call, list[Piece]]] = deque()
        self._unflushed: deque[_Call] = deque()
        self._awaiting_reply: deque[_Call] = deque()
        self._may_get_stray_replies = False
        self._throttle: asyncio.TimerHandle | None = None
        self._watchdog: asyncio.TimerHandle | None = None
        self._watchdog_at = 0.0
        self._flush_poll: asyncio.TimerHandle | None = None
        self._session: Session | None = None
        self._is_renewing = False
        self._on_writable: set[Callable[[], None]] = set()

    @property
    def in_flight(self) -> int:
        return len(self._held) + len(self._unflushed) + len(self._awaiting_reply)

    @property
    def throttled(self) -> bool:
        """Whether the broker has asked for a pause, during which requests are held (KIP-219)."""
        return self._throttle is not None

    @property
    def is_receiving(self) -> bool:
        """Whether a reply has begun to arrive."""
        return self._frames.partial > 0

    @property
    def socket(self) -> asyncio.Transport:
        """The transport beneath any TLS, for setting the connection up."""
        return self._socket

    def is_writable(self, on_change: Callable[[], None]) -> bool:
        """Tell whether `send` would write at once. If not, `on_change` says when to ask again."""
        is_held = self._held or self._throttle is not None or self._is_renewing
        is_stuck = is_held or self._outbox.is_congested or self._socket.is_closing()
        if not is_stuck and (self._session is None or self._make_way(self._session)):
            return True
        self._on_writable.add(on_change)
        return False

    def version(self, api: Api, max_version: int | None = None) -> int:
        return choose_version(api, self.versions, max_version)

    def send(
        self,
        request: Request[R],
        *,
        timeout: float,
        max_version: int | None = None,
        expect_reply: bool = True,
    ) -> asyncio.Future[R]:
        """Write `request` after all earlier ones, and return the future of its response.

        Its large batches are written from where they are, so they must not change afterwards.
        Without `expect_reply`, the future gives None once the system has taken the bytes.
        The future fails with `KafkaTimeoutError`, `ProtocolError` or `KafkaConnectionError`,
        which is a `NotSentError` when the broker cannot have seen the request.
        """
        version = self.version(request.api, max_version)
        self._correlation_id = (self._correlation_id + 1) % 2**31
        frame = encode_request(request, version, self._correlation_id, self._client_id)
        future: asyncio.Future[R] = self._loop.create_future()
        deadline = Deadline(timeout)
        call = _Call(
            request.api,
            version,
            self._correlation_id,
            deadline,
            expect_reply,
            future,
            decode_response,
        )
        if self.error is not None:
            _fail(call, NotSentError(str(self.error)))
        elif request.api.name in _SASL_APIS:
            self._write(call, frame)
        else:
            self._held.append((call, frame))
            self._release()
        return future

    def send_encoded(
        self,
        api: Api,
        version: int,
        body: list[Piece],
        timeout: float,
        decode: Decoder | None,
        recipient: Recipient,
    ) -> None:
        """Do as `send` does, just after `is_writable`. Without `decode`, no reply is expected."""
        number = self._correlation_id = (self._correlation_id + 1) % 2**31
        header = request_header(api, version, number, self._client_id, sum(map(len, body)))
        call = _Call(
            api,
            version,
            number,
            Deadline(timeout),
            bool(decode),
            recipient,
            decode or decode_response,
        )
        self._write(call, [header, *body])

    def write_through(self, transport: asyncio.Transport) -> None:
        self._outbox = Outbox(transport, self._socket)

    def begin_session(self, session: Session | None) -> None:
        self._session, self._is_renewing = session, False
        self._release()

    def close(self, error: KafkaError | None = None) -> None:
        if self.error is not None:
            return
        self.error = error or KafkaConnectionError(f"The connection to {self.address} was closed")
        self._outbox.abort()
        for timer in (self._throttle, self._watchdog, self._flush_poll):
            if timer is not None:
                timer.cancel()
        for calls in (self._unflushed, self._awaiting_reply):
            while calls:
                _fail(calls.popleft(), type(self.error)(str(self.error)))
        while self._held:
            _fail(self._held.popleft()[0], NotSentError(str(self.error)))
        on_close, self.on_close = self.on_close, None
        if on_close is not None:
            on_close()
        self._tell_writers()

    def _write(self, call: _Call, frame: list[Piece]) -> None:
        if self._socket.is_closing():
            # The socket has failed, and `connection_lost` is on its way.
            _fail(call, NotSentError(f"The connection to {self.address} was lost"))
            return
        size = sum(map(len, frame))
        self.last_used = call.sent_at = self._now()
        self._outbox.write(frame, size)  # First, so that the broker works while we count.
        self._written += size
        unanswered = self._written - self._answered_through  # It waits for those before it, too.
        extra = self._traffic.slow_links.extra_time(self.address, unanswered, call.deadline.timeout)
        call.deadline.begin(call.sent_at, size, self._written, extra)
        self._traffic.requests += 1
        self._traffic.bytes_sent += size
        self.has_unconfirmed_writes = not call.expects_reply
        self._watch(call.deadline.next_check)
        if call.expects_reply:
            self._awaiting_reply.append(call)
            return
        self._may_get_stray_replies = True
        self._unflushed.append(call)
        self._settle_flushed()

    def _settle_flushed(self) -> None:
        """Finish the requests that get no reply, if the system has taken all their bytes."""
        if self._flush_poll is not None:
            self._flush_poll.cancel()
            self._flush_poll = None
        if self._outbox.is_congested or not self._unflushed or self._socket.is_closing():
            return
        if self._socket.get_write_buffer_size():
            # TLS counts bytes as gone once they are in the buffer of the transport beneath it,
            # and tells nobody when that drains.
            self._flush_poll = self._loop.call_later(_FLUSH_POLL, self._settle_flushed)
            return
        while self._unflushed:
            future = self._unflushed.popleft().future
            if not future.done():
                future.set_result(None)

    def _watch(self, time: float) -> None:
        """Keep one timer, at or before the earliest check, rather than one for each request."""
        if self._watchdog is not None:
            if self._watchdog_at <= time:
                return
            self._watchdog.cancel()
        self._watchdog_at = time
        self._watchdog = self._loop.call_later(time - self._now(), self._check_deadlines)

    def _check_deadlines(self) -> None:
        self._watchdog = None
        calls = [*self._awaiting_reply, *self._unflushed]
        if not calls:
            return
        time, delivered = self._now(), self._written - self._outbox.undelivered()
        progress = delivered, self._frames.partial, self._answered_at
        moving = [call for call in calls if call.deadline.check(time, *progress)]
        call = min(calls, key=lambda call: call.deadline.at)
        if call.deadline.at <= time:
            self._time_out(call, oldest=calls[0])
            return
        for call in moving:
            self._warn_if_overdue(call)
        self._watch(min(call.deadline.next_check for call in calls))

    def _warn_if_overdue(self, call: _Call) -> None:
        if call.deadline.is_overdue:
            self._traffic.slow_links.warn(self.address, call.api.name, call.deadline.timeout)

    def _time_out(self, call: _Call, oldest: _Call) -> None:
        self._traffic.slow_links.timed_out(self.address, oldest.deadline)
        self.timed_out_after = timeout = call.deadline.timeout
        self.close(
            KafkaTimeoutError(
                f"{self.address} did not answer {call.api.name} within {timeout:g} s; "
                "check the broker and the network, or raise request_timeout_ms"
            )
        )

    def _receive(self, frame: memoryview) -> None:
        correlation_id = int.from_bytes(frame[:4], signed=True)
        if not self._awaiting_reply or self._awaiting_reply[0].correlation_id != correlation_id:
            if self._may_get_stray_replies:
                return  # Some Kafka-compatible services answer even with acks=0.
            raise ProtocolError(f"a reply has the unexpected correlation id {correlation_id}")
        call = self._awaiting_reply[0]
        response = call.decode(call.api, call.version, frame, self._max_elements)
        self._awaiting_reply.popleft()
        self.has_served = True
        self.last_used = self._answered_at = self._now()
        self._answered_through = call.deadline.end
        self._traffic.slow_links.answered(self.address, call.deadline, self.last_used)
        self._warn_if_overdue(call)
        if len(frame) >= _MEASURABLE_BYTES:
            rate = len(frame) / max(self.last_used - self._reply_began_at, 1e-4)
            self.prompt_reply_bytes = max(_MEASURABLE_BYTES, int(rate * _REPLY_SECONDS))
        latency = self.last_used - call.sent_at
        self._traffic.responses += 1
        self._traffic.latency_total += latency
        self._traffic.latency_max = max(self._traffic.latency_max, latency)
        if 0 < (throttle_ms := getattr(response, "throttle_time_ms", 0)) <= _LONGEST_THROTTLE_MS:
            self._hold_for(throttle_ms / 1000)
        if not call.future.done():
            call.future.set_result(response)
        if self._held or self._on_writable:
            self._release()

    def _hold_for(self, pause: float) -> None:
        # The broker reads nothing from this socket meanwhile, so that time is nobody's fault.
        self._traffic.throttle_total += pause
        for call in (*self._awaiting_reply, *self._unflushed):
            call.deadline.pause(pause)
        if self._throttle is not None:
            self._throttle.cancel()
        self._throttle = self._loop.call_later(pause, self._end_throttle)

    def _end_throttle(self) -> None:
        self._throttle = None
        self._release()

    def _release(self) -> None:
        """Write held requests, in order, for as long as nothing stands in the way."""
        while self._held and self._throttle is None and not self._is_renewing:
            if self._held[0][0].future.cancelled():
                self._held.popleft()
            elif self._session is None or self._make_way(self._session):
                self._write(*self._held.popleft())
            else:
                return
        if self._on_writable:
            self._tell_writers()

    def _tell_writers(self) -> None:
        while self._on_writable:
            self._on_writable.pop()()

    def _make_way(self, session: Session) -> bool:
        """Tell whether the session lasts for one more request, and else have it renewed.

        A broker hangs up on any request but SaslHandshake that it reads after the session's end,
        and it reads one only when it has answered those before. So nothing may queue behind a
        request that could outlast the session, while an idle or parked connection needs no care.
        """
        if self._now() < session.renew_at:
            return all(call.deadline.at < session.expires_at for call in self._awaiting_reply)
        if not self._awaiting_reply:
            self._is_renewing = True
            session.renew()
        return False

    # What follows is called by the event loop.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._socket = cast("asyncio.Transport", transport)
        self.peer_host = (transport.get_extra_info("peername") or [None])[0]
        self.write_through(self._socket)
        guard = forks.cut_off if self._owner.is_inherited else forks.keep_from_children
        guard(transport.get_extra_info("socket"))

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._frames.space()

    def buffer_updated(self, nbytes: int) -> None:
        self._traffic.bytes_received += nbytes
        if not self._frames.partial:
            self._reply_began_at = self._now()
        try:
            for frame in self._frames.received(nbytes):
                self._receive(frame)
        except ProtocolError as error:
            self.close(ProtocolError(f"Bad reply from {self.address}: {error}"))

    def pause_writing(self) -> None:
        self._outbox.pause()

    def resume_writing(self) -> None:
        self._outbox.resume()
        self._settle_flushed()
        self._tell_writers()

    def connection_lost(self, exc: Exception | None) -> None:
        self.lost_to = exc
        cause = exc or "the broker closed it"
        self.close(KafkaConnectionError(f"The connection to {self.address} was lost: {cause}"))


def _fail(call: _Call, error: KafkaError) -> None:
    if not call.future.done():
        call.future.set_exception(error)
        call.future.exception()  # A caller that has gone away is no cause for the loop to complain.
