"""A real PostgreSQL server on loopback, for as long as a test needs it."""

import contextlib
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.support.nodes import HOST, free_port
from tests.support.waiting import block_until


def _programs():
    """Debian keeps the server's programs off the PATH."""
    on_path = shutil.which("initdb")
    found = [Path(on_path)] if on_path else sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    if found:
        return found[-1].resolve().parent
    if os.environ.get("CI"):
        pytest.fail("CI may not skip the tests that need PostgreSQL's server", pytrace=False)
    return pytest.skip("needs PostgreSQL's server")


@contextlib.contextmanager
def postgres():
    """Gives the URL of an empty database."""
    programs, port = _programs(), str(free_port())
    with tempfile.TemporaryDirectory() as folder:
        options = {"cwd": folder, "stdout": subprocess.DEVNULL}
        if os.geteuid() == 0:  # It refuses to run as root.
            shutil.chown(folder, options.setdefault("user", "nobody"))
        create = "--username=test", "--auth=trust", "--no-sync", "--no-locale", "--encoding=UTF8"
        subprocess.run([programs / "initdb", *create, "data"], check=True, timeout=120, **options)
        command = programs / "postgres", "-D", "data", "-F", "-h", HOST, "-p", port, "-k", ""
        with subprocess.Popen(command, **options) as server:
            try:
                probe = programs / "pg_isready", "-q", "-h", HOST, "-p", port, "-U", "test"
                block_until(lambda: not subprocess.call(probe), "PostgreSQL to start")
                yield f"postgresql://test@{HOST}:{port}/postgres"
            finally:
                server.send_signal(signal.SIGINT)
