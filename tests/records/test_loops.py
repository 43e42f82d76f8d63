"""The choice between the compiled loops and their Python twins."""

import pytest

from tests.support.programs import ROOT, run_python


async def test_the_clients_can_be_imported_with_the_python_loops(monkeypatch):
    monkeypatch.setenv("AIOKAFKALITE_PURE", "1")
    program = "from aiokafkalite import Consumer, Producer, compiled; print(compiled)"
    assert (await run_python("-c", program, cwd=ROOT)).check().strip() == "False"


TWO_STARTS = """
import asyncio, sys
from aiokafkalite import Consumer, Producer

async def main():
    print("constructed", Producer(bootstrap_servers=sys.argv[1]), flush=True)
    async with Producer(bootstrap_servers=sys.argv[1]), Consumer(bootstrap_servers=sys.argv[1]):
        print("started", flush=True)

asyncio.run(main())
"""
NOT_BUILT = "import aiokafkalite._records.compiled as compiled; compiled.__path__.clear()"
BROKEN = """
import aiokafkalite._records.compiled as compiled
def __getattr__(name):
    raise ImportError("wrong ELF class")
compiled.__getattr__ = __getattr__
"""


@pytest.mark.parametrize(
    ("prelude", "cause"),
    [(NOT_BUILT, "aiokafkalite has none built for this Python"), (BROKEN, "wrong ELF class")],
    ids=["not built", "broken"],
)
async def test_the_first_start_warns_of_missing_loops(embedded_broker, monkeypatch, prelude, cause):
    monkeypatch.delenv("AIOKAFKALITE_PURE", raising=False)
    program = prelude + TWO_STARTS
    outcome = await run_python("-c", program, embedded_broker.bootstrap_servers, cwd=ROOT)
    constructed, warning, started = outcome.check().splitlines()
    assert constructed.startswith("constructed")
    assert cause in warning
    assert "install a C compiler" in warning
    assert started == "started"


async def test_whoever_chose_the_python_loops_is_not_warned(embedded_broker, monkeypatch):
    monkeypatch.setenv("AIOKAFKALITE_PURE", "1")
    program = NOT_BUILT + TWO_STARTS
    outcome = await run_python("-c", program, embedded_broker.bootstrap_servers, cwd=ROOT)
    assert outcome.check().splitlines()[1:] == ["started"]
