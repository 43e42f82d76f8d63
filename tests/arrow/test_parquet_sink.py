"""The example stores each record once, wherever it was stopped."""

import pyarrow.parquet

from tests.consumer.helpers import numbers, write
from tests.support.programs import ROOT, run_python

EXAMPLE = ROOT / "examples" / "parquet_sink.py"
# The process dies with its second file written, but not yet named.
CRASHING = """
import os, pathlib, runpy, sys
replace, calls = pathlib.Path.replace, iter([False, True])
pathlib.Path.replace = lambda *paths: os._exit(9) if next(calls) else replace(*paths)
runpy.run_path(sys.argv.pop(1), None, "__main__")
"""


async def test_a_crashed_load_resumes_without_a_gap_or_a_repeat(embedded_broker, tmp_path):
    topic = await embedded_broker.create_topic(3)
    options = {"cwd": tmp_path, "servers": embedded_broker.bootstrap_servers}
    await write(embedded_broker, topic, 50, (0, 1))
    status, output = await run_python("-c", CRASHING, EXAMPLE, "--topic", topic, **options)
    assert (status, output.count("Stored 50 rows")) == (9, 1)
    await write(embedded_broker, topic, 50, (0, 1))
    outcome = await run_python(EXAMPLE, "--topic", topic, "--megabytes", "0.0001", **options)
    assert "Loaded 150 new records" in outcome.check()
    table = pyarrow.parquet.read_table(tmp_path / "lake" / topic)
    stored = [(row["partition"], row["offset"], row["value"]) for row in table.to_pylist()]
    assert sorted(stored) == [(p, *each) for p in (0, 1) for each in enumerate(numbers(50) * 2)]
