"""Gets Kerberos tickets through the system's GSSAPI library. This module's calls block."""

import hashlib
from pathlib import Path
from typing import Any

from .._config.security import SecuritySettings
from .._optional import require
from .._protocol.sasl import Gssapi
from ..errors import AuthenticationError


class TicketError(Exception):
    """No ticket could be had. Kerberos's messages name principals and files, and never a key."""


class _Context:
    """A security context with one broker. Only its first step may wait for the KDC."""

    def __init__(self, gssapi: Any, context: Any) -> None:
        self._gssapi = gssapi
        self._context = context

    @property
    def is_complete(self) -> bool:
        return bool(self._context.complete)

    def step(self, token: bytes) -> bytes:
        return self._call(self._context.step, token) or b""

    def unwrap(self, message: bytes) -> bytes:
        return bytes(self._call(self._context.unwrap, message).message)

    def wrap(self, message: bytes) -> bytes:
        return bytes(self._call(self._context.wrap, message, False).message)

    def _call(self, method: Any, *arguments: object) -> Any:
        try:
            return method(*arguments)
        except (self._gssapi.exceptions.GSSError, self._gssapi.exceptions.GeneralError) as error:
            raise AuthenticationError(
                f"the broker did not prove who it is ({_cause(error)})"
            ) from None


def begin(settings: SecuritySettings, host: str) -> Gssapi:
    """Get a ticket for the broker at `host`, and return the mechanism that presents it."""
    try:
        gssapi = require("gssapi", "kerberos")
    except (ImportError, OSError) as error:
        raise TicketError(f"Cannot load the Kerberos library: {error}") from None
    service = settings["sasl_kerberos_service_name"], settings["sasl_kerberos_domain_name"] or host
    credentials, flags = _credentials(gssapi, settings), gssapi.RequirementFlag
    try:
        context = gssapi.SecurityContext(
            name=gssapi.Name("@".join(service), gssapi.NameType.hostbased_service),
            creds=credentials,
            mech=gssapi.MechType.kerberos,
            flags=flags.mutual_authentication | flags.out_of_sequence_detection | flags.integrity,
            usage="initiate",
        )
        context.__DEFER_STEP_ERRORS__ = False
        return Gssapi(context.step(), _Context(gssapi, context))
    except gssapi.exceptions.GSSError as error:
        raise TicketError(
            f"Cannot get a Kerberos ticket for {'/'.join(service)} ({_cause(error)}). Check "
            "sasl_kerberos_service_name, that the broker is named as in its principal, and that "
            "the client's own ticket has not expired"
        ) from None


def _credentials(gssapi: Any, settings: SecuritySettings) -> Any:
    """They are acquired for each sign-in. That is when the library renews a keytab's ticket."""
    principal, keytab = settings["sasl_kerberos_principal"], settings["sasl_kerberos_keytab"]
    cache = settings["sasl_kerberos_ticket_cache"]
    store = {"ccache": str(cache)} if cache else None
    source, advice = "the ticket cache", "Run kinit, or set sasl_kerberos_keytab"
    if keytab is not None:
        source = f"sasl_kerberos_keytab {keytab!r}"
        advice = "Check that it holds the current key of sasl_kerberos_principal, and the KDC"
        try:
            keys = Path(keytab).read_bytes()
        except OSError as error:
            raise TicketError(f"Cannot read {source}: {error.strerror}") from None
        # A cache in memory leaves the user's alone. It is never freed, so clients share it.
        name = hashlib.sha256(f"{principal}".encode() + keys).hexdigest()[:32]
        store = {"client_keytab": f"FILE:{keytab}", "ccache": f"MEMORY:aiokafkalite-{name}"}
    try:
        credentials = gssapi.Credentials(
            name=principal and gssapi.Name(principal, gssapi.NameType.kerberos_principal),
            mechs=[gssapi.MechType.kerberos],
            usage="initiate",
            store=store,
        )
        cause = "it has expired" if credentials.lifetime == 0 else None
    except NotImplementedError:
        cause = "this system's Kerberos, like that of macOS, cannot be given one"
        advice = "Run kinit, and name neither a keytab nor a ticket cache"
    except gssapi.exceptions.ExpiredCredentialsError:
        cause = "it has expired"
    except gssapi.exceptions.GSSError as error:
        cause = _cause(error)
    if cause:
        raise TicketError(f"Cannot get a Kerberos ticket from {source} ({cause}). {advice}")
    return credentials


def _cause(error: Any) -> str:
    """The minor status says the most. The major one is mostly "Unspecified GSS failure"."""
    if minor := getattr(error, "min_code", 0):
        return "; ".join(error.get_all_statuses(minor, False))
    return str(error)
