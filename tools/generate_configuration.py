"""Writes the tables in docs/configuration.md from the settings. With --check, only compares."""

import argparse
import re
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path

from aiokafkalite._config import vocabulary
from aiokafkalite._config.client import ClientSettings, ConnectionSettings
from aiokafkalite._config.consumer import ConsumerSettings, ReadingSettings
from aiokafkalite._config.producer import ProducerSettings
from aiokafkalite._config.schema import Field, choices, fields
from aiokafkalite._config.security import SecuritySettings
from aiokafkalite._config.share import ShareConsumerSettings

PAGE = Path(__file__).resolve().parents[1] / "docs" / "configuration.md"
BLOCK = re.compile(r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)

IN_JAAS = (
    "sasl_aws_profile",
    "sasl_aws_role_arn",
    "sasl_aws_role_session_name",
    "sasl_kerberos_keytab",
    "sasl_kerberos_principal",
    "sasl_kerberos_ticket_cache",
    "sasl_oauth_extensions",
    "sasl_oauthbearer_cadata",
    "sasl_oauthbearer_truststore_location",
    "sasl_oauthbearer_truststore_password",
    "sasl_password",
    "sasl_username",
)
PEM_STORES = {"ssl_cafile": "ssl.truststore.location", "ssl_certfile": "ssl.keystore.location"}
NOT_IN_JAVA = (
    "address_map",
    "bootstrap_timeout_ms",
    "fetch_buffer_bytes",
    "max_batch_elements",
    "max_decompressed_bytes",
    "max_response_bytes",
    "max_response_elements",
    "on_deserialization_error",
    "sasl_aws_region",
    "sasl_kerberos_domain_name",
    "sasl_oauth_token_provider",
    "sasl_oauthbearer_assertion_private_key_pem",
    "ssl_context",
    "ssl_keyfile",
)


def java_name(name: str) -> str | None:
    if name in NOT_IN_JAVA:
        return None
    if name in IN_JAAS:
        return "sasl.jaas.config"
    renamed = {ours: theirs for theirs, ours in vocabulary.JAVA_NAMES.items()} | PEM_STORES
    return renamed.get(name, name.replace("_", "."))


def code(names: Iterable[object]) -> str:
    return ", ".join(f"`{name}`" for name in names if name is not None)


def default(value: object) -> str:
    if isinstance(value, tuple):
        return code(repr(assignor.name) for assignor in value)
    return "unset" if value is None else code([repr(value)])


def row(name: str, field: Field) -> str:
    values = [repr(each) for each in choices(field.type) if isinstance(each, str | int)]
    meaning = field.setting.doc + (f" Values: {code(values)}." if values else "")
    cells = code([name]), code([java_name(name)]), default(field.setting.default), meaning
    return f"| {' | '.join(cells)} |\n"


def settings(schema: type, without: type | None = None) -> str:
    inherited = fields(without) if without else {}
    rows = (row(name, field) for name, field in fields(schema).items() if name not in inherited)
    return "| Setting | In Java | Default | Meaning |\n|---|---|---|---|\n" + "".join(rows)


def spellings(names: Mapping[str, str]) -> str:
    rows = (f"| `{theirs}` | `{ours}` |\n" for theirs, ours in names.items())
    return "| Name | Here |\n|---|---|\n" + "".join(rows)


def render(page: str) -> str:
    tables = {
        "connection": settings(ConnectionSettings, SecuritySettings),
        "security": settings(SecuritySettings),
        "requests": settings(ClientSettings, ConnectionSettings),
        "producer": settings(ProducerSettings, ClientSettings),
        "reading": settings(ReadingSettings, ClientSettings),
        "consumer": settings(ConsumerSettings, ReadingSettings),
        "share": settings(ShareConsumerSettings, ReadingSettings),
        "retired": spellings(vocabulary.RETIRED_NAMES),
        "librdkafka": spellings(vocabulary.LIBRDKAFKA_NAMES),
    }
    return BLOCK.sub(lambda block: f"{block[1]}\n{tables[block[2]]}\n{block[3]}", page)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true")
    is_check = parser.parse_args().check
    page = PAGE.read_text(encoding="utf-8")
    if not is_check:
        PAGE.write_text(render(page), encoding="utf-8")
    elif render(page) != page:
        sys.exit(f"{PAGE.name} is out of date: run python tools/generate_configuration.py")


if __name__ == "__main__":
    main()
