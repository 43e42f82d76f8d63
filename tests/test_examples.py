"""Every example runs, from outside the checkout, and says what is wrong when it cannot."""

import pytest

from tests.support.extras import install_advice
from tests.support.nodes import HOST, free_port
from tests.support.programs import ROOT, run_python, skip_if_it_needs_share_groups

EXAMPLES = ROOT / "examples"
MILLION_RECORDS = EXAMPLES / "million_records.py"
# The services run until they are told to stop; tests/integrations/ does that.
# The sink needs a database; tests/consumer/process/ gives it one.
ELSEWHERE = {*EXAMPLES.glob("*_service.py"), EXAMPLES / "postgres_sink.py"}
SCRIPTS = sorted(set(EXAMPLES.glob("*.py")) - ELSEWHERE)
EXPECTED = {
    "compacted_table.py": "Then: [('coffee', '3.20'), ('tea', '2.75')]",
    "work_queue.py": "Done: ['a.png', 'b.png', 'flaky.png']. Dead: ['broken.png']",
    "request_reply.py": "[b'ONE', b'TWO', b'THREE']",
}
ARGUMENTS = {MILLION_RECORDS: ["--count", "20000"]}  # tests/test_install.py sends the million


@pytest.mark.parametrize("example", SCRIPTS, ids=lambda path: path.name)
async def test_example_runs_on_real_kafka(example, manual_servers, tmp_path):
    skip_if_it_needs_share_groups(example.read_text(encoding="utf-8"))
    arguments = ARGUMENTS.get(example, [])
    output = (await run_python(example, *arguments, cwd=tmp_path, servers=manual_servers)).check()
    assert output
    assert EXPECTED.get(example.name, "") in output


async def test_quickstart_needs_no_broker(tmp_path):
    output = (await run_python(EXAMPLES / "quickstart.py", cwd=tmp_path)).check()
    assert "Order(item='coffee', count=2)" in output
    assert "-value': [1]}" in output


async def test_quickstart_says_what_it_skips_without_the_extra(tmp_path):
    program = "import runpy, sys; sys.modules['httpx'] = None; runpy.run_path(%r, None, '__main__')"
    outcome = await run_python("-c", program % str(EXAMPLES / "quickstart.py"), cwd=tmp_path)
    assert "skipped:  the typed record" in outcome.check()
    assert install_advice("registry") in outcome.output


async def refusal(*arguments, **options):
    status, output = await run_python(MILLION_RECORDS, *arguments, **options)
    assert status != 0
    assert "Traceback" not in output
    return output


async def test_million_records_asks_for_an_address(tmp_path):
    assert "set KAFKA_BOOTSTRAP_SERVERS" in await refusal(cwd=tmp_path)


async def test_million_records_names_a_broker_that_is_down(tmp_path):
    address = f"{HOST}:{free_port()}"
    assert address in await refusal(cwd=tmp_path, servers=address)


async def test_million_records_names_a_missing_topic(manual_servers, tmp_path):
    assert "absent" in await refusal("--topic", "absent", cwd=tmp_path, servers=manual_servers)
