"""Fixtures for schema registries: a real Apicurio server, and the embedded one beside it."""

import contextlib
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

import pytest

from tests.support.jars import QUICK_START, cached, run_tool
from tests.support.nodes import HOST, free_port, start_reaper
from tests.support.waiting import block_until

APICURIO_VERSION = "2.3.1.Final"

_COPY = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy"
_ARTIFACT = f"io.apicurio:apicurio-registry-app:{APICURIO_VERSION}:tar.gz:all"


def apicurio_jars():
    """The folder that holds Apicurio's runner, and its libraries in `lib`."""

    def resolve(folder):
        run_tool("mvn", "-B", "-q", _COPY, f"-Dartifact={_ARTIFACT}", f"-DoutputDirectory={folder}")
        [archive] = folder.glob("*.tar.gz")
        with tarfile.open(archive) as contents:
            contents.extraction_filter = getattr(tarfile, "data_filter", None)  # from 3.11.4 on
            contents.extractall(folder)
        archive.unlink()

    return cached(f"apicurio-{APICURIO_VERSION}", resolve)


class Apicurio:
    """`with Apicurio() as registry:` serves Confluent's API at `url`, from memory.

    It runs until the block or this process ends. Unlike Confluent's and the embedded registry, it
    checks no compatibility until a subject is given a level.
    """

    def __enter__(self):
        [runner] = apicurio_jars().glob("*runner.jar")
        port = free_port()
        self.url = f"http://{HOST}:{port}/apis/ccompat/v6"
        with contextlib.ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="apicurio-")))
            # With a hosts file of its own, the JVM can resolve no other name.
            (folder / "hosts").write_text(f"{HOST} localhost\n")
            properties = {
                "jdk.net.hosts.file": folder / "hosts",
                "quarkus.http.host": HOST,
                "quarkus.http.port": port,
                "quarkus.oidc.tenant-enabled": "false",
                "registry.enable.sentry": "false",
            }
            options = [f"-D{name}={value}" for name, value in properties.items()]
            log = folder / "log"
            reaper = start_reaper()
            with log.open("w") as output:
                process = subprocess.Popen(
                    [shutil.which("java"), "-Xmx512m", *QUICK_START, *options, "-jar", runner],
                    cwd=folder,
                    env={},  # Quarkus takes any variable for a setting.
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    process_group=reaper.pid,
                )
            stack.callback(process.wait)
            stack.callback(reaper.communicate)

            def is_listening():
                text = log.read_text(errors="replace")
                if process.poll() is not None:
                    raise RuntimeError(f"Apicurio exited:\n{text[-4000:]}")
                return "Listening on" in text

            block_until(is_listening, "Apicurio to listen", timeout=150)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exc_info):
        self._stack.close()


@pytest.fixture(scope="session")
def real_registry(java):
    """Apicurio, shared by the session: give each test subjects of its own, by `unique_name()`."""
    with Apicurio() as registry:
        yield registry


@pytest.fixture(params=["real", "embedded"])
def any_registry(request):
    """A registry of each kind in turn. Both have `url`."""
    return request.getfixturevalue(
        "real_registry" if request.param == "real" else "schema_registry"
    )
