"""The package uses nothing that Python lacks on Windows."""

from tests.support.programs import ROOT, run_python


async def test_clients_command_line_broker_and_registry_run_without_what_windows_lacks():
    outcome = await run_python("-m", "tests.runtime.programs.windows", cwd=ROOT)
    assert outcome.check().splitlines()[-2:] == ["blocking", "typed in"]
