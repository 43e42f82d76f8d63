"""Java's Avro, in a JVM that runs AvroPeer.java.

Values cross as a *tree*, which is JSON that says exactly what a value is. A union's is
`[position, tree]`. Bytes are hex, and floating-point numbers and logical types are Java's text for
them, except that a duration is `[months, days, milliseconds]`.
"""

import hashlib
import json
import os
import subprocess
from pathlib import Path

from tests.support import jars

# 1.12.2 refuses a name that is spelled as an object, and some arrays whose items are promoted.
VERSION = "1.12.1"
SOURCE = Path(__file__).with_name("AvroPeer.java")


class JavaRefusal(Exception):
    pass


def _text(schema):
    return schema if isinstance(schema, str) and "{" in schema else json.dumps(schema)


class JavaAvro:
    def __enter__(self):
        artifacts = [("org.apache.avro", "avro", VERSION)]
        libraries = jars.resolved(f"avro-{VERSION}", artifacts) / "*"
        classes = jars.cached(
            f"avro-peer-{hashlib.sha256(SOURCE.read_bytes()).hexdigest()[:16]}",
            lambda into: jars.run_tool("javac", "-proc:none", "-cp", libraries, "-d", into, SOURCE),
        )
        self._process = subprocess.Popen(
            ["java", *jars.QUICK_START, "-cp", f"{classes}{os.pathsep}{libraries}", "AvroPeer"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        return self

    def __exit__(self, *exc_info):
        self._process.communicate(timeout=60)

    def write(self, schema, tree, *, blocks=False):
        """With `blocks`, each array and map states its size in bytes."""
        return bytes.fromhex(self._call(writer=_text(schema), value=tree, blocks=blocks))

    def read(self, writer, reader, data):
        return self._call(writer=_text(writer), reader=_text(reader), data=data.hex())

    def _call(self, **request):
        self._process.stdin.write(json.dumps(request).encode() + b"\n")
        self._process.stdin.flush()
        answer = json.loads(self._process.stdout.readline())
        if "error" in answer:
            raise JavaRefusal(answer["error"])
        return answer["result"]
