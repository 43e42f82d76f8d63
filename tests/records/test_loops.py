"""The choice between the compiled loops and their Python twins."""

from tests.support.programs import ROOT, run_python


async def test_the_clients_can_be_imported_with_the_python_loops(monkeypatch):
    monkeypatch.setenv("AIOKAFKALITE_PURE", "1")
    program = "from aiokafkalite import Consumer, Producer, compiled; print(compiled)"
    assert (await run_python("-c", program, cwd=ROOT)).check().strip() == "False"
