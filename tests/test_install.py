"""Each way of installing gives a package that works outside the checkout (`nox -s install`)."""

import os
import re
import shlex
import shutil
import sys
import tomllib
import zipfile
from pathlib import Path
from typing import NamedTuple

import pytest

from aiokafkalite import compiled
from tests.support.jars import run_tool
from tests.support.programs import ROOT, run_python

pytestmark = [pytest.mark.install, pytest.mark.timeout(600)]


class Installation(NamedTuple):
    python: Path
    compiled: bool


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The work tree as a clean repository, with nothing built in it."""
    folder = tmp_path_factory.mktemp("repository")
    listing = run_tool("git", "-C", ROOT, "ls-files", "-z", "-co", "--exclude-standard")
    for name in listing.split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    identity = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
    for command in (["init"], ["add", "."], [*identity, "commit", "--no-gpg-sign", "-m", "Test"]):
        run_tool("git", "-C", folder, *command)
    return folder


@pytest.fixture(scope="module")
def distributions(repository, tmp_path_factory):
    """An sdist, and the wheel that is built from it."""
    folder = tmp_path_factory.mktemp("dist")
    run_tool(sys.executable, "-m", "build", "--outdir", folder, repository)
    return folder


@pytest.fixture(scope="module")
def wheel(distributions):
    """The wheel as a release has it: on Linux, made a manylinux wheel by auditwheel."""
    [built] = distributions.glob("*.whl")
    if sys.platform != "linux":
        return built
    folder = distributions / "repaired"
    run_tool(sys.executable, "-m", "auditwheel", "repair", "--wheel-dir", folder, built)
    [repaired] = folder.glob("*.whl")
    return repaired


@pytest.fixture(scope="module", params=["wheel", "sdist", "git URL", "no compiler"])
def installation(request, repository, distributions, wheel, tmp_path_factory):
    """The wheel, like the sdist of "no compiler", is installed where no compiler can be found."""
    [sdist] = distributions.glob("*.tar.gz")
    source = {"wheel": wheel, "git URL": f"git+{repository.as_uri()}"}.get(request.param, sdist)
    folder = tmp_path_factory.mktemp("environment")
    python = folder / "bin" / "python"
    run_tool(sys.executable, "-m", "venv", "--without-pip", folder)
    with pytest.MonkeyPatch.context() as patch:
        if request.param in ("wheel", "no compiler"):
            patch.setenv("CC", os.fspath(folder / "no-such-compiler"))
            patch.setenv("PATH", os.fspath(python.parent))
        # pip keeps the wheels that it builds, and would reuse one for the same sdist.
        patch.setenv("PIP_CACHE_DIR", os.fspath(folder / "cache"))
        run_tool(sys.executable, "-m", "pip", "--python", python, "install", source)
    return Installation(python, compiled=request.param != "no compiler")


@pytest.mark.skipif(sys.platform != "linux", reason="auditwheel is for Linux")
def test_the_wheel_is_manylinux_with_every_loop_and_no_other_library(wheel, repository):
    assert "manylinux" in wheel.name
    with zipfile.ZipFile(wheel) as archive:
        libraries = [Path(name).name for name in archive.namelist() if ".so" in Path(name).suffixes]
    loops = [path.stem for path in repository.glob("aiokafkalite/**/*.pyx")]
    assert sorted(name.partition(".")[0] for name in libraries) == sorted(loops)


async def test_every_source_file_is_installed(installation, repository, tmp_path):
    program = "import aiokafkalite; print(*aiokafkalite.__path__)"
    outcome = await run_python("-c", program, cwd=tmp_path, python=installation.python)
    installed = Path(outcome.check().strip())
    assert installed.is_relative_to(installation.python.parents[1])

    def sources(package):
        wanted = (".py", ".pyi", ".typed")
        return {path.relative_to(package) for path in package.rglob("*") if path.suffix in wanted}

    assert sources(installed) == sources(repository / "aiokafkalite")


async def test_the_wheel_check_fails_without_the_compiled_loops(installation, tmp_path):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
    _, *arguments = shlex.split(project["tool"]["cibuildwheel"]["test-command"][0])
    outcome = await run_python(*arguments, cwd=tmp_path, python=installation.python)
    assert (outcome.status == 0) == installation.compiled


async def test_quickstart_runs_with_no_compiler_at_hand(installation, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", os.fspath(installation.python.parent))
    example = ROOT / "examples" / "quickstart.py"
    output = (await run_python(example, cwd=tmp_path, python=installation.python)).check()
    assert "skipped:  the typed record" in output
    assert output.count("without its compiled loops") == (0 if installation.compiled else 1)


async def test_the_readmes_extra_is_enough_for_the_whole_quickstart(wheel, tmp_path):
    extras = re.search(r"pip install '\.(\[.+?\])'", (ROOT / "README.md").read_text("utf-8"))[1]
    python = tmp_path / "bin" / "python"
    run_tool(sys.executable, "-m", "venv", "--without-pip", tmp_path)
    run_tool(sys.executable, "-m", "pip", "--python", python, "install", f"{wheel}{extras}")
    outcome = await run_python(ROOT / "examples" / "quickstart.py", cwd=tmp_path, python=python)
    assert "Order(item='coffee', count=2)" in outcome.check()


async def test_a_million_records_come_back(installation, real_broker, tmp_path):
    count = 1_000_000 if installation.compiled else 50_000
    topic = await real_broker.create_topic(6)
    outcome = await run_python(
        *(ROOT / "examples" / "million_records.py", f"--topic={topic}", f"--count={count}"),
        cwd=tmp_path,
        servers=real_broker.bootstrap_servers,
        python=installation.python,
    )
    assert f"Compiled record loops: {installation.compiled}" in outcome.check()
    assert f"Read and checked {count:,} records" in outcome.output


async def test_a_program_frozen_by_pyinstaller_finds_the_extras(tmp_path):
    program = ROOT / "tests" / "runtime" / "programs" / "frozen.py"
    folders = [f"--{kind}path={tmp_path / kind}" for kind in ("dist", "work", "spec")]
    run_tool(sys.executable, "-m", "PyInstaller", f"--paths={ROOT}", *folders, program)
    output = run_tool(tmp_path / "dist" / "frozen" / "frozen")
    assert output.split() == ["avro", "json", "protobuf", "thrift", f"compiled={compiled}"]
