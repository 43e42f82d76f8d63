"""The project's checks. `nox` runs the first two; arguments after `--` are passed on."""

import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import nox

nox.needs_version = ">=2025.2.9"
nox.options.sessions = ["lint", "tests"]

PROJECT = nox.project.load_toml("pyproject.toml")
IN_CI = bool(os.environ.get("CI"))

# Compile each module once, when it is first imported: pip would compile thousands that never are,
# and without bytecode each of the programs that the tests start would compile its own.
os.environ["PIP_COMPILE"] = "0"
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

REQUIRE_COMPILED = (
    "from aiokafkalite._records.arrow.loops import is_compiled; "
    "assert is_compiled, 'the loops did not compile'"
)
# Most tests wait for a broker, so there are more workers than a small machine has cores.
IN_PARALLEL = ["--numprocesses=4", "--dist=loadgroup", "--no-loadscope-reorder"]
VARIANTS = {
    **{
        f"kafka-{version}": ({"KAFKA_VERSION": version}, ["--real-only"])
        for version in ("2.4.1", "2.8.2", "3.9.1", "4.4.0")
    },
    "newest-python": ({}, []),
    "uvloop": ({}, ["--uvloop"]),
    "pure": ({"AIOKAFKALITE_PURE": "1"}, []),
}


def install_groups(session, *groups):
    session.install(*nox.project.dependency_groups(PROJECT, *groups))


def install_kerberos(session, python="python"):
    """gssapi has no wheel for Linux. Without Kerberos's headers, the tests that need it skip."""
    if IN_CI or shutil.which("krb5-config"):
        needs = nox.project.dependency_groups(PROJECT, "kerberos")
        quickly = {"CFLAGS": "-O0 -g0"}  # This halves the time of the build.
        command = python, "-m", "pip", "install", *needs
        session.run_install(*command, env=quickly, external=True, silent=True)


def install_project(session):
    # Editable, because the checkout is first on the path and so must hold the compiled loops.
    session.install("--editable", ".")
    install_groups(session, "test")


@nox.session
def lint(session):
    """Style, types, import layers, and that the generated messages are current."""
    session.install(*PROJECT["project"]["dependencies"])
    install_groups(session, "lint")
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("mypy")
    session.run("lint-imports")
    if jar := session.run("python", "-m", "tests.support.jars", silent=True).strip():
        session.run("python", "tools/generate_messages.py", jar, "--check")
    elif IN_CI:
        session.error("Checking the generated messages needs a JDK and Maven.")
    else:
        session.warn("The generated messages were not checked: that needs a JDK and Maven.")


@nox.session
def tests(session):
    """The test suite."""
    # The loops compile on one core, without debugging symbols, while the rest installs on another.
    with ThreadPoolExecutor() as pool:
        lean = {"CFLAGS": "-O2 -g0 -DNDEBUG"}
        built = pool.submit(session.install, "--no-deps", "--editable", ".", env=lean)
        session.install(*PROJECT["project"]["dependencies"])
        install_groups(session, "test")
        install_kerberos(session)
    built.result()
    if IN_CI:
        session.run("python", "-c", REQUIRE_COMPILED)
    session.run("pytest", *IN_PARALLEL, *session.posargs)


@nox.session
def install(session):
    """Install in every supported way into fresh environments, and run the examples there."""
    session.install("pip>=22.3", "pyinstaller>=6", *PROJECT["project"]["dependencies"])
    if sys.platform == "linux":
        session.install("auditwheel>=6.4", "patchelf")
    install_groups(session, "test")
    session.run("pytest", "-m", "install", "tests/test_install.py", *session.posargs)


@nox.session
def docs(session):
    """Build the manual into site/, strictly, and check it. `nox -s docs -- serve` shows it."""
    install_groups(session, "docs")
    session.run("mkdocs", *(session.posargs or ["build"]), "--strict")
    if not session.posargs:
        # These tests only read the site, so they do without the suite's fixtures and libraries.
        session.install("pytest>=9", "pytest-asyncio>=1.5", "pytest-timeout>=2.4")
        session.run("pytest", "--noconftest", "-m", "site", "tests/test_site.py")


@nox.session(venv_backend="micromamba")
def workflows(session):
    """Check the GitHub workflows, and the shell commands in them, with actionlint."""
    session.conda_install("actionlint", "shellcheck", channel="conda-forge")
    session.run("actionlint", *session.posargs)


@nox.session
@nox.parametrize("variant", [*VARIANTS], ids=[*VARIANTS])
def versions(session, variant):
    """The suite on each supported Kafka, the newest Python, uvloop and the Python loops."""
    environment, arguments = VARIANTS[variant]
    python = "python"
    if variant == "newest-python":
        prefix = Path(session.create_tmp(), "python").resolve()
        create = ["create", "--yes", "--prefix", prefix, "--channel", "conda-forge"]
        session.run_install("micromamba", *create, "python", "pip", external=True)
        python = str(prefix / "bin" / "python")
    needs = ["--editable", ".", *nox.project.dependency_groups(PROJECT, "test")]
    session.run_install(python, "-m", "pip", "install", *needs, external=True, silent=True)
    install_kerberos(session, python)
    session.run(python, "-c", REQUIRE_COMPILED, external=True)
    command = python, "-m", "pytest", *IN_PARALLEL, *arguments, *session.posargs
    session.run(*command, env=environment | {"CI": "true"}, external=True)


@nox.session
def exactly_once(session):
    """Kill the exactly-once example 20 times on three nodes, under each transaction protocol."""
    install_project(session)
    session.run(
        "pytest",
        "-m",
        "exhaustive",
        "tests/producer/transactions/test_exactly_once.py",
        *session.posargs,
    )


@nox.session
def fuzz(session):
    """Fuzz the decoders under AddressSanitizer; see `nox -s fuzz -- --help`."""
    install_project(session)
    session.install("atheris>=3", *PROJECT["build-system"]["requires"])
    session.run("python", "-m", "tests.fuzz", *session.posargs)


@nox.session
def chaos(session):
    """A long fault run on three real nodes; see `nox -s chaos -- --help`."""
    install_project(session)
    session.run("python", "-m", "tests.chaos", *session.posargs)


@nox.session
def scale(session):
    """A client's CPU at 1,000 and 10,000 partitions and topics; see `nox -s scale -- --help`."""
    install_project(session)
    session.run("python", "-m", "tests.scale", *session.posargs)


@nox.session
def bench(session):
    """Compare with confluent-kafka and aiokafka on real Kafka; see `nox -s bench -- --help`."""
    install_project(session)
    install_groups(session, "bench")
    session.run("python", "-m", "benchmarks", *session.posargs)
