"""Loads the libraries that only some programs install."""

import importlib
from typing import Any

EXTRAS = {
    "aiohttp": "aiohttp>=3.10",
    "arrow": "nanoarrow>=0.9",
    "avro": "fastavro>=1.12",
    "fastapi": "fastapi>=0.115",
    "opentelemetry": "opentelemetry-api>=1.30",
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
        advice = f"pip install '{EXTRAS[extra]}', as the extra aiokafkalite[{extra}] does"
        raise ModuleNotFoundError(
            f"{module} is not installed: {advice}", name=error.name
        ) from error


def _show_to_freezers() -> None:
    """Never called. PyInstaller and its like bundle what they find in import statements."""
    import fastavro
    import httpx
    import nanoarrow  # type: ignore[import-untyped]
    from google.protobuf import (
        any_pb2,
        api_pb2,
        descriptor_pb2,
        descriptor_pool,
        duration_pb2,
        empty_pb2,
        field_mask_pb2,
        message,
        message_factory,
        source_context_pb2,
        struct_pb2,
        timestamp_pb2,
        type_pb2,
        wrappers_pb2,
    )
    from thrift.protocol import TBinaryProtocol, TCompactProtocol
    from thrift.transport import TTransport
