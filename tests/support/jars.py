"""Apache Kafka's own jars, resolved by Maven into a per-user cache."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import platformdirs
from filelock import FileLock

OLDEST_VERSION = "2.4.1"
NEWEST_VERSION = "4.4.0"
KAFKA_VERSION = os.environ.get("KAFKA_VERSION") or NEWEST_VERSION
CACHE = platformdirs.user_cache_path("aiokafkalite")

# Short-lived JVMs start sooner without the optimising compiler (and run slower), and without
# verifying the bytecode of Kafka's classes as they load.
QUICK_START = (
    "-XX:+UseSerialGC",
    "-XX:TieredStopAtLevel=1",
    "-XX:+UnlockDiagnosticVMOptions",
    "-XX:-BytecodeVerificationRemote",
)

_COPY_DEPENDENCIES = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"
_DEPENDENCY = (
    "<dependency><groupId>{}</groupId><artifactId>{}</artifactId><version>{}</version></dependency>"
)
_LOGGER = [("org.slf4j", "slf4j-api", "1.7.36"), ("org.slf4j", "slf4j-simple", "1.7.36")]
_POM = (
    "<project><modelVersion>4.0.0</modelVersion><groupId>aiokafkalite</groupId>"
    "<artifactId>kafka</artifactId><version>0</version><dependencies>{}</dependencies></project>"
)


def parse_version(version):
    """Turn "4.4.0" into (4, 4, 0)."""
    return tuple(int(part) for part in version.split("."))


def java_is_installed():
    """Whether a JDK and Maven are on the PATH."""
    return all(shutil.which(program) for program in ("java", "javac", "mvn"))


def run_tool(*command):
    """Run a program to its end and return its output; a failure carries all that it printed."""
    environment = {"MAVEN_OPTS": " ".join(QUICK_START), **os.environ}
    done = subprocess.run(command, capture_output=True, text=True, timeout=600, env=environment)
    if done.returncode:
        raise RuntimeError(f"{command} exited with {done.returncode}:\n{done.stdout}{done.stderr}")
    return done.stdout


def cached(name, build):
    """Return the cache folder `name`, which `build(folder)` fills on first use.

    The folder appears by a rename, so neither a concurrent nor an interrupted run sees half of it.
    """
    folder = CACHE / name
    CACHE.mkdir(parents=True, exist_ok=True)
    with FileLock(CACHE / f"{name}.lock", timeout=660):
        if not folder.exists():
            with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
                staged = Path(scratch, name)
                staged.mkdir()
                build(staged)
                staged.rename(folder)
    return folder


def resolved(name, artifacts):
    """The cache folder `name`, with the jars of `artifacts`, of what they need, and of a logger."""

    def resolve(folder):
        pom = folder / "pom.xml"
        pom.write_text(
            _POM.format("".join(_DEPENDENCY.format(*each) for each in artifacts + _LOGGER))
        )
        options = ["-DincludeScope=runtime", f"-DoutputDirectory={folder}"]
        run_tool("mvn", "-B", "-q", "-f", pom, _COPY_DEPENDENCIES, *options)

    return cached(name, resolve)


def kafka_jars(version=KAFKA_VERSION):
    """The folder that holds the broker's and the Java client's jars for `version`."""
    return resolved(f"kafka-{version}", [("org.apache.kafka", "kafka_2.13", version)])


def classpath(version=KAFKA_VERSION):
    """A `java -cp` argument for `version`."""
    return str(kafka_jars(version) / "*")


if __name__ == "__main__" and java_is_installed():
    # The jar whose specs the protocol messages are generated from.
    print(kafka_jars(NEWEST_VERSION) / f"kafka-clients-{NEWEST_VERSION}.jar")
