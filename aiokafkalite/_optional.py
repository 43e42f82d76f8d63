"""Loads the libraries that only some programs install."""

import importlib.util
from typing import Any

EXTRAS = {
    "aiohttp": "aiohttp>=3.10",
    "arrow": "nanoarrow>=0.9",
    "avro": "fastavro>=1.12,<1.15",
    "aws": "aws-msk-iam-sasl-signer-python>=1.0.2",
    "fastapi": "fastapi>=0.115",
    "jsonschema": "jsonschema>=4.18",
    "kerberos": "gssapi>=1.9",
    "oauth": "httpx>=0.28 joserfc>=1.1",
    "opentelemetry": "opentelemetry-api>=1.30",
    "pkcs12": "cryptography>=43",
    "prometheus": "prometheus-client>=0.20",
    "protobuf": "protobuf>=5.29",
    "registry": "httpx>=0.28",
    "thrift": "thrift>=0.25",
}
"""What each extra requires. Advice names that, as no index has aiokafkalite itself."""


def require(module: str, extra: str) -> Any:
    """Import `module`, or say what to install."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise _missing(module, extra, error.name) from error


def check_installed(module: str, extra: str) -> None:
    """Say what to install if the top-level `module` is missing, without importing it."""
    if importlib.util.find_spec(module) is None:
        raise _missing(module, extra, module)


def _missing(module: str, extra: str, name: str | None) -> ModuleNotFoundError:
    requirements = " ".join(f"'{each}'" for each in EXTRAS[extra].split())
    advice = f"pip install {requirements}, as the extra aiokafkalite[{extra}] does"
    return ModuleNotFoundError(f"{module} is not installed: {advice}", name=name)


def _show_to_freezers() -> None:
    """Never called. PyInstaller and its like bundle what they find in import statements."""
    import botocore.credentials
    import botocore.session
    import fastavro
    import gssapi
    import httpx
    import jsonschema
    import nanoarrow
    import referencing
    import referencing.jsonschema
    from aws_msk_iam_sasl_signer import MSKAuthTokenProvider
    from cryptography.hazmat.primitives.serialization import pkcs12
    from google.protobuf import (
        any_pb2,
        api_pb2,
        descriptor_pb2,
        descriptor_pool,
        duration_pb2,
        empty_pb2,
        field_mask_pb2,
        json_format,
        message,
        message_factory,
        source_context_pb2,
        struct_pb2,
        text_format,
        timestamp_pb2,
        type_pb2,
        wrappers_pb2,
    )
    from joserfc import jwk, jws
    from thrift.protocol import TBinaryProtocol, TCompactProtocol
    from thrift.transport import TTransport
