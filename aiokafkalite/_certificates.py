"""Loads certificates and keys into a TLS context, from PEM or PKCS12. This module's calls block.

A store is known by its content, as in Java: since Java 9, keytool writes PKCS12 to any file name.
"""

import base64
import contextlib
import os
import re
import ssl
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NoReturn

from ._optional import require

CONVERSIONS = {
    "truststore": "keytool -list -rfc -keystore truststore.jks > ca.pem",
    "keystore": "keytool -importkeystore -srckeystore keystore.jks -destkeystore keystore.p12 "
    "-deststoretype PKCS12",
}
_JAVA_MAGIC = (b"\xfe\xed\xfe\xed", b"\xce\xce\xce\xce")
"""How JKS and JCEKS files begin."""
_PKCS12_MAGIC = re.compile(rb"\x30(?:[\x00-\x80]|\x81.|\x82..|\x83...)\x02\x01\x03", re.DOTALL)
"""An ASN.1 sequence that opens with version 3 (RFC 7292, section 4)."""
_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----([^-]+)-----END CERTIFICATE-----")
_BLOCK = re.compile(r"(-----BEGIN [A-Z0-9 ]+-----)([A-Za-z0-9+/=\s]+)(-----END [A-Z0-9 ]+-----)")


class CertificateError(Exception):
    """The message names the setting, and holds no secret."""


def is_jks(content: bytes) -> bool:
    return content.startswith(_JAVA_MAGIC)


def read(setting: str, path: str) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise CertificateError(f"Cannot read {setting} {path!r}: {error.strerror}") from None


def pem_with_line_breaks(text: str) -> str:
    """Text from a properties file has lost its line breaks, which OpenSSL insists on."""
    return _BLOCK.sub(lambda it: "\n".join(("", it[1], *it[2].split(), it[3], "")), text).strip()


def add_authorities(
    context: ssl.SSLContext, setting: str, path: str | None, password: str | None, text: str | None
) -> None:
    """Trust those in the file or folder `path` and in the PEM `text`, or else the system's."""
    if path is None and text is None:
        context.load_default_certs()
        return
    # As in Java, whatever is named is trusted, even if it is not a root.
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    source = "The text of the authorities (such as ssl_cadata)"
    try:
        if text is not None:
            data = b"".join(map(base64.b64decode, _CERTIFICATE.findall(text)))
            context.load_verify_locations(cadata=data)
        if path is None:
            return
        source = f"{setting} {path!r}"
        if Path(path).is_dir():
            context.load_verify_locations(capath=path)
        elif store := _open_store("truststore", setting, path, password):
            certificates = filter(None, (store.cert, *store.additional_certs))
            context.load_verify_locations(cadata="".join(_pem(each) for each in certificates))
        else:
            context.load_verify_locations(cafile=path)
    except (OSError, ValueError) as error:
        raise CertificateError(
            f"{source} holds no certificate ({error}). It must be PEM or, as a file, PKCS12; "
            "convert a JKS store"
        ) from None


def add_keystore(
    context: ssl.SSLContext, setting: str, path: str, password: str | None, key_password: str | None
) -> None:
    """Present the key and the chain in one file."""
    store = _open_store("keystore", setting, path, password or key_password)
    if store is None:
        _load_chain(context, f"{setting} {path!r}", path, None, key_password or password)
        return
    if store.key is None or store.cert is None:
        raise CertificateError(
            f"{setting} {path!r} holds no private key with its certificate; is it a truststore?"
        )
    formats = require("cryptography.hazmat.primitives.serialization", "pkcs12")
    once = os.urandom(24).hex()
    key = store.key.private_bytes(
        formats.Encoding.PEM,
        formats.PrivateFormat.PKCS8,
        formats.BestAvailableEncryption(once.encode()),
    )
    with _private_file(key.decode() + "".join(map(_pem, _chain(store)))) as both:
        _load_chain(context, f"{setting} {path!r}", both, None, once)


def add_identity(
    context: ssl.SSLContext,
    chain: tuple[str | None, str | None],
    key: tuple[str | None, str | None],
    password: str | None,
) -> None:
    """Present a chain and a key in PEM form. Each is given as a path or else as text."""
    with contextlib.ExitStack() as stack:
        chain_path, key_path = (
            stack.enter_context(_private_file(pem_with_line_breaks(text))) if text else path
            for path, text in (chain, key)
        )
        source = "ssl_certdata" if chain[1] else f"ssl_certfile {chain[0]!r}"
        if key_path:
            source += f" with the key in {'ssl_keydata' if key[1] else repr(key[0])}"
        _load_chain(context, source, str(chain_path), key_path, password)


def _load_chain(
    context: ssl.SSLContext, source: str, chain: str, key: str | None, password: str | None
) -> None:
    try:
        context.load_cert_chain(chain, key, password or _no_password)
    except (OSError, ValueError) as error:
        raise CertificateError(
            f"Cannot load {source}: the certificate and its key must be PEM and belong together, "
            f"and any ssl_key_password be right ({error})"
        ) from None


def _no_password() -> NoReturn:
    """Without this, OpenSSL would ask at the terminal."""
    raise CertificateError("The client's private key is encrypted; set ssl_key_password")


def _open_store(kind: str, setting: str, path: str, password: str | None) -> Any:
    """Return the contents of a PKCS12 file, or None if the file may be PEM."""
    content = read(setting, path)
    if is_jks(content):
        raise CertificateError(
            f"{setting} {path!r} is a JKS store, which Python cannot read; convert a JKS store "
            f"with: {CONVERSIONS[kind]}"
        )
    if not _PKCS12_MAGIC.match(content):
        return None
    try:
        pkcs12 = require("cryptography.hazmat.primitives.serialization.pkcs12", "pkcs12")
        return pkcs12.load_pkcs12(content, password.encode() if password else None)
    except ImportError as error:
        raise CertificateError(f"{setting} {path!r} is a PKCS12 store, and {error}") from None
    except ValueError:
        name = f"{setting.removesuffix('_location')}_password"
        if not setting.endswith("_location"):
            name = f"ssl_{kind}_location and ssl_{kind}_password"
        advice = f"{name} is wrong, or the file is damaged" if password else f"set {name}"
        raise CertificateError(
            f"Cannot open the PKCS12 store in {setting} {path!r}: {advice}"
        ) from None


def _chain(store: Any) -> list[Any]:
    """A keystore may also hold authorities that have nothing to do with its key."""
    chain = [store.cert]
    others = {each.certificate.subject: each for each in store.additional_certs}
    while issuer := others.pop(chain[-1].certificate.issuer, None):
        chain.append(issuer)
    return chain


def _pem(entry: Any) -> str:
    formats = require("cryptography.hazmat.primitives.serialization", "pkcs12")
    return str(entry.certificate.public_bytes(formats.Encoding.PEM).decode())


@contextlib.contextmanager
def _private_file(text: str) -> Iterator[str]:
    """Python loads keys only from a path. On Linux this one leads to memory, and to no disk."""
    with contextlib.ExitStack() as stack:
        try:
            if hasattr(os, "memfd_create") and Path("/proc/self/fd").is_dir():
                file: Any = stack.enter_context(open(os.memfd_create("key"), "wb"))
                os.fchmod(file.fileno(), 0o600)
                path = f"/proc/self/fd/{file.fileno()}"
            else:
                # Windows lets nobody else open a NamedTemporaryFile that deletes itself.
                folder = stack.enter_context(tempfile.TemporaryDirectory())
                descriptor, path = tempfile.mkstemp(dir=folder)  # For its owner alone.
                file = stack.enter_context(open(descriptor, "wb"))
            file.write(f"{text}\n".encode(errors="replace"))
            file.flush()
        except OSError as error:
            raise CertificateError(f"Cannot hand the client's key to OpenSSL: {error}") from None
        yield path
