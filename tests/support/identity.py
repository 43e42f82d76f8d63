"""An identity provider on loopback, whose tokens the secure node's OIDC listener accepts."""

import functools
import http.server
import json
import threading
import time
import uuid
from typing import NamedTuple
from urllib.parse import parse_qsl

from joserfc import jwk, jwt

from tests.support.nodes import HOST

ISSUER, AUDIENCE = "issuer", "kafka"


@functools.cache
def signing_key():
    return jwk.RSAKey.generate_key(2048, {"kid": "one"})


def signed_token(lifetime=600):
    now = int(time.time())
    claims = {"iss": ISSUER, "aud": AUDIENCE, "sub": "alice", "scope": "kafka", "iat": now}
    claims |= {"exp": now + lifetime, "jti": str(uuid.uuid4())}
    return jwt.encode({"alg": "RS256", "kid": "one"}, claims, signing_key())


class Request(NamedTuple):
    headers: dict
    body: bytes

    @property
    def form(self):
        return dict(parse_qsl(self.body.decode()))


class IdentityProvider(http.server.ThreadingHTTPServer):
    """It gives a token to anybody, unless `answer` is set to a status and a body."""

    def __init__(self, context=None):
        super().__init__((HOST, 0), _Handler)
        if context:
            self.socket = context.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if context else 'http'}://{HOST}:{self.server_port}/token"
        self.requests, self.lifetime, self.answer = [], 600, None

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.02]).start()
        return self

    def __exit__(self, *exc_info):
        self.shutdown()
        self.server_close()


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        provider = self.server
        form = self.rfile.read(int(self.headers["Content-Length"]))
        grant = {"access_token": signed_token(provider.lifetime), "expires_in": 3600}
        status, body = provider.answer or (200, json.dumps(grant).encode())
        provider.requests.append(Request(dict(self.headers), form))
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass
