"""`tests/test_install.py` really freezes a program. This keeps new extras from being missed."""

import dis
import re

from tests.support.programs import ROOT


def imported(path):
    """The modules that a freezer finds in a file."""
    names, codes = set(), [compile(path.read_text("utf-8"), path, "exec")]
    for code in codes:
        codes += [each for each in code.co_consts if hasattr(each, "co_code")]
        for step in dis.get_instructions(code):
            if step.opname == "IMPORT_NAME":
                names.add(module := step.argval)
            elif step.opname == "IMPORT_FROM":
                names.add(f"{module}.{step.argval}")
    return names


def test_every_library_that_is_loaded_on_demand_stands_in_an_import_statement():
    listed = imported(ROOT / "aiokafkalite" / "_optional.py")
    required = [
        (module, path)
        for path in (ROOT / "aiokafkalite").rglob("*.py")
        for module in re.findall(r'\brequire\("([\w.]+)", "', path.read_text("utf-8"))
    ]
    assert required
    for module, path in required:
        seen = listed | imported(path)
        if path.name == "__init__.py":
            seen = seen.union(*map(imported, path.parent.glob("*.py")))
        assert any(f"{name}.".startswith(f"{module}.") for name in seen), (module, path)
