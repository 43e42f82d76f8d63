"""Which tests run, and which of them share a process when the suite runs in parallel."""

import pytest

# Each process that needs one of these starts its own nodes. The longest-running group is first.
COSTLY_FIXTURES = ("real_cluster", "_manual_node", "_secure_node", "real_registry")
# These are long, and come late in the alphabet: one process would run them while the others idle.
EARLY = ("tests/testing/conformance/", "tests/typing/", "tests/test_", "tests/sync/")


def pytest_addoption(parser):
    parser.addoption("--real-only", action="store_true", help="run only tests of real Kafka")


@pytest.hookimpl(tryfirst=True)  # before xdist reads the groups
def pytest_collection_modifyitems(config, items):
    if config.getoption("--real-only"):
        config.hook.pytest_deselected(items=[item for item in items if not _is_real(item)])
        items[:] = filter(_is_real, items)
    groups = {name: [] for name in COSTLY_FIXTURES}
    for item in items:
        fixtures = _fixtures(item)
        file = item.nodeid.partition("::")[0]
        group = next((name for name in COSTLY_FIXTURES if name in fixtures), file)
        item.add_marker(pytest.mark.xdist_group(group))
        groups.setdefault(group, []).append(item)
    order = sorted(groups, key=lambda name: not name.startswith(COSTLY_FIXTURES + EARLY))
    items[:] = [item for name in order for item in groups[name]]


def _kinds(item):
    """The kind of each of `broker`, `cluster` and `any_registry` that this run of a test gets."""
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    names = (name for name in ("broker", "cluster", "any_registry") if name in parameters)
    return {name.removeprefix("any_"): parameters[name] for name in names}


def _fixtures(item):
    return {*item.fixturenames, *(f"{kind}_{name}" for name, kind in _kinds(item).items())}


def _is_real(item):
    kinds = _kinds(item).values()
    fixtures = {"java", "real_broker", "real_cluster"}
    return "real" in kinds or ("embedded" not in kinds and fixtures & {*item.fixturenames})
