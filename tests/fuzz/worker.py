"""Fuzzes one target: `python -m tests.fuzz.worker TARGET CORPUS [libFuzzer's options]`."""

import sys
from pathlib import Path

import atheris


def main():
    name, corpus, *options = sys.argv[1:]
    with atheris.instrument_imports(include=["aiokafkalite"]):
        from aiokafkalite._records import loops
        from aiokafkalite._records.arrow import loops as arrow_loops
        from tests.fuzz.targets import TARGETS
    assert loops.compiled, "the loops did not compile"
    assert arrow_loops.is_compiled, "the loops over columns did not compile"
    assert Path(loops.unpack.__file__).is_relative_to(Path.cwd()), "these are not the checked loops"

    target = TARGETS[name]
    Path(corpus).mkdir()
    for index, seed in enumerate(target.seeds()):
        Path(corpus, str(index)).write_bytes(seed)

    def run(data):
        target.run(data)

    atheris.Setup([sys.argv[0], corpus, *options], run)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
