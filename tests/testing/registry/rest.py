"""Confluent's REST API by hand, so that no client's cache or mistakes stand in between."""

import json

import httpx

from tests.support.real import unique_name


def record(*fields, name="Order", **more):
    return {"type": "record", "name": name, "fields": list(fields), **more}


def field(name, type="int", **more):
    return {"name": name, "type": type, **more}


def fresh(*fields):
    """A record that no other test has registered."""
    return record(*fields, doc=unique_name())


def body(schema, type=None, references=()):
    text = schema if isinstance(schema, str) else json.dumps(schema, separators=(",", ":"))
    listed = [dict(zip(("name", "subject", "version"), each, strict=True)) for each in references]
    return {"schema": text, "schemaType": type or "AVRO", "references": listed}


class Rest(httpx.Client):
    def __init__(self, url):
        super().__init__(base_url=url, timeout=60, trust_env=False, verify=False)

    def ok(self, line, json=None):
        """Send a line like "GET /subjects", and return the JSON of its successful reply."""
        reply = self.request(*line.split(), json=json)
        assert reply.status_code == 200, reply.text
        return reply.json()

    def refusal(self, line, json=None):
        """Return the status and the error code of a request that must fail."""
        reply = self.request(*line.split(), json=json)
        assert reply.is_error, reply.text
        return reply.status_code, reply.json()["error_code"]

    def register(self, subject, *schema):
        return self.ok(f"POST /subjects/{subject}/versions", body(*schema))["id"]

    def set_level(self, subject, level):
        self.ok(f"PUT /config/{subject}", {"compatibility": level})
