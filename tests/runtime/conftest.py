import pytest

from tests.support.programs import ROOT, run_python


@pytest.fixture
def play(real_broker):
    """Runs a scene of one of `programs` to its end, and gives what it has printed."""

    async def play(program, loop, *arguments):
        module, servers = f"tests.runtime.programs.{program}", real_broker.bootstrap_servers
        return await run_python("-m", module, loop, *arguments, cwd=ROOT, servers=servers)

    return play
