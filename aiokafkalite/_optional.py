"""Loads the libraries that only some programs install."""

import importlib
from typing import Any

EXTRAS = {
    "aiohttp": "aiohttp>=3.10",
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
