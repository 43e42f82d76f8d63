import pytest

from aiokafkalite._consumer.read import columns
from aiokafkalite._records.arrow import tables
from tests.arrow.helpers import twin_module
from tests.consumer.conftest import embedded  # noqa: F401
from tests.records.reading import TWINS


@pytest.fixture(params=TWINS)
def twin(request, monkeypatch):
    """Each twin of the loops over columns in turn."""
    monkeypatch.setattr(columns, "to_columns", twin_module(request.param, "to_columns"))
    monkeypatch.setattr(tables, "from_columns", twin_module(request.param, "from_columns"))
