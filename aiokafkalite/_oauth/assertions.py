"""The signed JWTs that stand in for a client's secret (RFC 7523). This module's calls block."""

import time
import uuid
from pathlib import Path
from typing import Any

import msgspec

from .._certificates import pem_with_line_breaks
from .._optional import require
from .options import PREFIX, Options
from .tokens import TokenError


class _Template(msgspec.Struct):
    header: dict[str, Any] = {}
    payload: dict[str, Any] = {}


def make_assertion(options: Options) -> str:
    """Files are read each time, so that they can rotate."""
    if options.assertion_file:
        return read_text("assertion_file", options.assertion_file)
    template, issued_at = _template(options.assertion_template_file), int(time.time())
    named = {
        "iss": options.assertion_claim_iss,
        "sub": options.assertion_claim_sub,
        "aud": options.assertion_claim_aud,
    }
    # In Java's order of precedence.
    claims = {name: value for name, value in named.items() if value} | template.payload
    claims["iat"] = issued_at
    claims["nbf"] = issued_at - options.assertion_claim_nbf_seconds
    claims["exp"] = issued_at + options.assertion_claim_exp_seconds
    if options.assertion_claim_jti_include:
        claims["jti"] = str(uuid.uuid4())
    header = template.header | {"alg": options.assertion_algorithm, "typ": "JWT"}
    return _sign(header, claims, options)


def read_text(option: str, path: str) -> str:
    try:
        return Path(path).read_text(encoding="utf-8-sig").strip()
    except OSError as error:
        problem = error.strerror
    except ValueError:
        problem = "it is not UTF-8 text"
    raise TokenError(f"Cannot read {PREFIX}{option} {path!r}: {problem}")


def _template(path: str) -> _Template:
    if not path:
        return _Template()
    try:
        return msgspec.json.decode(read_text("assertion_template_file", path), type=_Template)
    except msgspec.DecodeError as error:
        raise TokenError(
            f'{PREFIX}assertion_template_file {path!r} must be JSON like {{"header": {{...}}, '
            f'"payload": {{...}}}} ({error})'
        ) from None


def _sign(header: dict[str, Any], claims: dict[str, Any], options: Options) -> str:
    jwk, jws = require("joserfc.jwk", "oauth"), require("joserfc.jws", "oauth")
    algorithm, path = options.assertion_algorithm, options.assertion_private_key_file
    pem = options.assertion_private_key_pem or read_text("assertion_private_key_file", path)
    kind, words = (jwk.RSAKey, "an RSA") if algorithm == "RS256" else (jwk.ECKey, "a P-256")
    try:
        passphrase = options.assertion_private_key_passphrase if "ENCRYPTED" in pem else ""
        key = kind.import_key(pem_with_line_breaks(pem), password=passphrase or None)
        registry = jws.JWSRegistry(algorithms=[algorithm], strict_check_header=False)
        return str(jws.serialize_compact(header, msgspec.json.encode(claims), key, None, registry))
    except Exception as error:
        raise TokenError(
            f"Cannot sign the assertion ({type(error).__name__}): {algorithm} needs {words} "
            f"key in PEM form, and an encrypted one {PREFIX}assertion_private_key_passphrase"
        ) from None
