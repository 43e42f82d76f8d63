"""Puts TLS on a connection, and says what a failed handshake means."""

import asyncio
import ssl

from .._config.client import Address
from ..errors import AuthenticationError, KafkaConnectionError, KafkaError, ProtocolError
from .connection import Connection

# OpenSSL's X509_V_ERR_HOSTNAME_MISMATCH and X509_V_ERR_IP_ADDRESS_MISMATCH.
_WRONG_NAME = (62, 64)
_NOT_TLS = ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE", "PACKET_LENGTH_TOO_LONG")


class HandshakeCutError(KafkaConnectionError):
    """A plaintext listener hangs up on TLS, but so may one that is just going down."""


async def start_tls(
    connection: Connection, socket: asyncio.Transport, context: ssl.SSLContext, timeout: float
) -> None:
    transport = None
    try:
        if not socket.is_closing():
            transport = await asyncio.get_running_loop().start_tls(
                socket,
                connection,
                context,
                server_hostname=connection.address.host,
                ssl_handshake_timeout=timeout,
            )
    except ssl.SSLError as error:
        raise explain(error, connection.address) from error
    except ConnectionError:
        pass
    if transport is None:
        raise HandshakeCutError(
            f"{connection.address} hung up during the TLS handshake, as a listener without TLS "
            "does; check the port and security_protocol"
        )
    connection.write_through(transport)


def explain(error: ssl.SSLError, address: Address) -> KafkaError:
    if isinstance(error, ssl.SSLCertVerificationError):
        if error.verify_code in _WRONG_NAME:
            return AuthenticationError(
                f"The TLS certificate of {address} is not for the host name {address.host!r}; "
                "connect by a name that it lists, or add this one to it"
            )
        return AuthenticationError(
            f"The TLS certificate of {address} is not trusted ({error.verify_message}); it must "
            "be current, and signed by an authority in ssl_cafile or the truststore"
        )
    reason = getattr(error, "reason", None) or str(error)
    if reason in _NOT_TLS:
        return ProtocolError(f"{address} does not speak TLS; check the port and security_protocol")
    if "ALERT" in reason and ("CERTIFICATE" in reason or "UNKNOWN_CA" in reason):
        return AuthenticationError(
            f"{address} wants a client certificate that it trusts ({reason}); check ssl_certfile "
            "and ssl_keyfile, or the keystore"
        )
    if "ALERT" in reason and "INTERNAL_ERROR" not in reason:
        return AuthenticationError(
            f"{address} refused the TLS handshake ({reason}); it may want a client certificate, "
            "or other TLS versions or ciphers"
        )
    return KafkaConnectionError(f"TLS with {address} failed: {reason}")
