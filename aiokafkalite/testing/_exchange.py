"""The way of one request through a broker: decoding, the faults ordered for it, its handler."""

import inspect
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any

from aiokafkalite._codes import ErrorCode
from aiokafkalite._protocol.api import Api
from aiokafkalite._protocol.messages import api_versions, fetch, produce
from aiokafkalite._protocol.primitives import Reader, Writer
from aiokafkalite.errors import ProtocolError
from aiokafkalite.testing._apis import APIS_BY_KEY, HANDLERS
from aiokafkalite.testing._call import Call
from aiokafkalite.testing._faults import Effect, Rule, claim
from aiokafkalite.testing._framing import decode_header, decode_request, encode_response
from aiokafkalite.testing._journal import Journal, ReceivedRequest
from aiokafkalite.testing._state import State


class Exchanges:
    """Answers requests. It raises `ConnectionAbortedError` to have the connection closed."""

    def __init__(self, state: State) -> None:
        self.journal: Journal[ReceivedRequest] = Journal()
        self.rules: list[Rule] = []
        self._state = state

    async def serve(
        self,
        frame: bytearray,
        node: int,
        connection: int,
        send: Callable[[bytearray], Awaitable[None]],
    ) -> None:
        api, correlation_id, request = self._decode(frame, node, connection)
        self.journal.add(request, request.api, len(frame))
        rules = claim(self.rules, request, request.api)
        if rule := rules.get(Effect.SWALLOW):
            # Once bytes are lost the stream is useless, so the end of the fault resets it.
            await rule.block()
            raise ConnectionAbortedError
        if rule := rules.get(Effect.HOLD_REQUEST):
            await rule.block()
        call = Call(self._state, node, request.version, request.client_id, connection)
        if request.body is None:
            call = replace(call, version=0, ordered_error=ErrorCode.UNSUPPORTED_VERSION)
        response = await _respond(api, call, request.body, rules)
        await _detain(rules)
        if api is produce.API and request.body.acks == 0:
            _hang_up_on_error(response)
        else:
            # The refusal of an ApiVersions version is always in version 0 (KIP-511).
            refused = (
                api is api_versions.API and response.error_code == ErrorCode.UNSUPPORTED_VERSION
            )
            version = 0 if refused else request.version
            await send(encode_response(api, version, correlation_id, response))
        if rule := rules.get(Effect.THROTTLE):
            # Kafka replies first, then reads nothing from the socket for a while (KIP-219).
            await rule.block(rule.argument)

    def _decode(
        self, frame: bytearray, node: int, connection: int
    ) -> tuple[Api, int, ReceivedRequest]:
        """Only an ApiVersions request may have an unknown version; its body is then None."""
        header, reader = decode_header(frame)
        lowest, highest = self._state.versions.get(header.api_key, (0, -1))
        is_offered = lowest <= header.version <= highest
        if not is_offered and (header.api_key != api_versions.API.key or highest < 0):
            raise ProtocolError(f"Version {header.version} of API {header.api_key} is not offered")
        api = APIS_BY_KEY[header.api_key]
        request = ReceivedRequest(
            api=api.name,
            version=header.version,
            node=node,
            connection=connection,
            client_id=header.client_id,
            time=time.monotonic(),
            body=decode_request(api, header.version, reader) if is_offered else None,
        )
        return api, header.correlation_id, request


async def _respond(api: Api, call: Call, body: object, rules: dict[Effect, Rule]) -> Any:
    call = replace(call, is_throttled=Effect.THROTTLE in rules)
    if rule := rules.get(Effect.FAIL):
        # A fetch has nothing to apply, and running it twice would break its session.
        if rule.applies_first and api is not fetch.API:
            await _handle(api, call, body)
        call = replace(call, ordered_error=rule.argument, is_applied=rule.applies_first)
        rule.hit()
    response = await _handle(api, call, body)
    if (rule := rules.get(Effect.THROTTLE)) and hasattr(response, "throttle_time_ms"):
        response.throttle_time_ms = round(rule.argument * 1000)
    if rule := rules.get(Effect.REWRITE):
        response = _detached(api, call.version, response)
        rule.argument(response)
        rule.hit()
    return response


async def _handle(api: Api, call: Call, body: object) -> Any:
    response = HANDLERS[api](call, body)
    return await response if inspect.isawaitable(response) else response


def _detached(api: Api, version: int, response: object) -> Any:
    """Copy a response, since it may share lists with the brokers' state."""
    writer = Writer(api.is_flexible(version))
    api.encode_response(writer, response, version)
    return api.decode_response(Reader(writer.buffer, writer.flexible), version)


async def _detain(rules: dict[Effect, Rule]) -> None:
    if rule := rules.get(Effect.DELAY):
        await rule.block(rule.argument)
    if rule := rules.get(Effect.HOLD_REPLY):
        await rule.block()
    if rule := rules.get(Effect.DROP_REPLY):
        rule.hit()
        raise ConnectionAbortedError


def _hang_up_on_error(response: produce.ProduceResponse) -> None:
    """With acks=0 there is no reply, so closing the connection is the only way to object."""
    if any(each.error_code for topic in response.responses for each in topic.partition_responses):
        raise ConnectionAbortedError
