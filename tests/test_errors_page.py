"""docs/errors.md has a row for every public error, and the rows agree with the code."""

import re

from aiokafkalite import errors
from aiokafkalite._cluster.routing import is_retriable
from tests.support.programs import ROOT

PAGE = (ROOT / "docs" / "errors.md").read_text(encoding="utf-8")
ROWS = re.findall(r"^\| `(\w+)` \|(?: (-?\d+|Any) \|)? (.+?) \|", PAGE, re.MULTILINE)
BASES = {"KafkaError", "BrokerError"}


def retry_of(kind):
    if kind is errors.DeliveryError:
        return "As its `cause`"
    if kind is errors.SchemaRegistryError:
        return "If `retriable`"
    return "Yes" if is_retriable(kind.__new__(kind)) else "No"


def code_of(kind):
    return str(getattr(kind, "code", "Any")) if issubclass(kind, errors.BrokerError) else ""


def test_every_error_has_one_row():
    assert sorted(name for name, _, _ in ROWS) == sorted(set(errors.__all__) - BASES)


def test_codes_and_the_retry_column_agree_with_the_code():
    kinds = [getattr(errors, name) for name, _, _ in ROWS]
    assert [(kind.__name__, code_of(kind), retry_of(kind)) for kind in kinds] == ROWS
