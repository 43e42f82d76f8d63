"""One real node with a listener for each kind of security, an authorizer, and its certificates."""

import asyncio
import base64
import contextlib
import hashlib
import json
import os
import time
from pathlib import Path

import trustme
from confluent_kafka import admin
from cryptography.hazmat.primitives import serialization

from tests.support import identity
from tests.support.jars import KAFKA_VERSION, QUICK_START, cached, classpath, run_tool
from tests.support.kdc import REALM, Kdc, kerberos_is_installed
from tests.support.nodes import HOST, KafkaNodes
from tests.support.real import RealKafka

MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER")
USER, PASSWORD = "alice", "alice-secret"
CONNECTION_STRING = "Endpoint=sb://shop.test/;SharedAccessKeyName=Root;SharedAccessKey=a+b/c="

LISTENERS = {
    "TLS": "SSL",
    "MUTUAL": "SSL",
    "SASL": "SASL_PLAINTEXT",
    "SASLTLS": "SASL_SSL",
    "BRIEF": "SASL_PLAINTEXT",
    "OIDC": "SASL_PLAINTEXT",
    "OIDCTLS": "SASL_SSL",
    "CLOUD": "SASL_SSL",
    "KERBEROS": "SASL_PLAINTEXT",
}
"""OIDC takes the tokens of `identity`, and CLOUD those that `CloudTokens.java` describes."""
_SESSION_MS = {"SASL": 5000, "SASLTLS": 5000, "BRIEF": 3000}
_MODULES = "org.apache.kafka.common.security"
_LOGINS = {
    "PLAIN": f'{_MODULES}.plain.PlainLoginModule required user_{USER}="{PASSWORD}" '
    f'user_$ConnectionString="{CONNECTION_STRING}";',
    "SCRAM-SHA-256": f"{_MODULES}.scram.ScramLoginModule required;",
    "SCRAM-SHA-512": f"{_MODULES}.scram.ScramLoginModule required;",
    "OAUTHBEARER": f"{_MODULES}.oauthbearer.OAuthBearerLoginModule required "
    'unsecuredLoginStringClaim_sub="broker";',
}


def token(lifetime=600):
    """An unsigned token for `USER`, which these listeners accept until it expires."""
    parts = {"alg": "none"}, {"sub": USER, "exp": time.time() + lifetime}
    encoded = (base64.urlsafe_b64encode(json.dumps(part).encode()).rstrip(b"=") for part in parts)
    return "".join(f"{part.decode()}." for part in encoded)


def write_identity(authority, name, chain_path, key_path=None, password=None):
    """Issue a certificate for `name`. Its key, as PKCS#8, goes with it unless given a path."""
    issued = authority.issue_cert(name, common_name=name)
    lock = password and serialization.BestAvailableEncryption(password.encode())
    key = serialization.load_pem_private_key(issued.private_key_pem.bytes(), None).private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.PKCS8,
        lock or serialization.NoEncryption(),
    )
    chain = issued.cert_chain_pems[0].bytes()
    chain_path.write_bytes(chain if key_path else key + chain)
    if key_path:
        key_path.write_bytes(key)
    return chain_path


class TlsNode(KafkaNodes):
    """A node with a TLS listener, whose certificate names 127.0.0.1 alone."""

    def __init__(self, folder, properties=None, listeners=None, **options):
        self.authority = trustme.CA()
        self.cafile = folder / "ca.pem"
        self.authority.cert_pem.write_to_path(self.cafile)
        stores = {
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": write_identity(self.authority, HOST, folder / "broker.pem"),
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": self.cafile,
        }
        super().__init__(
            properties=stores | (properties or {}), listeners=listeners or {"TLS": "SSL"}, **options
        )


def _cloud_tokens():
    """The folder of that class, compiled."""
    source = Path(__file__).with_name("CloudTokens.java")
    digest = hashlib.sha256(source.read_bytes()).hexdigest()[:12]
    options = "--release", "17", "-proc:none", "-cp", classpath()
    return cached(
        f"cloud-tokens-{KAFKA_VERSION}-{digest}",
        lambda folder: run_tool("javac", *options, "-d", folder, source),
    )


def _token_listeners(keys):
    keys.write_text(json.dumps({"keys": [identity.signing_key().as_dict(private=False)]}))
    properties = {
        "sasl.oauthbearer.jwks.endpoint.url": keys.as_uri(),
        "sasl.oauthbearer.expected.audience": identity.AUDIENCE,
        "sasl.oauthbearer.expected.issuer": identity.ISSUER,
        "sasl.oauthbearer.clock.skew.seconds": 0,
    }
    validator = f"{_MODULES}.oauthbearer.OAuthBearerValidatorCallbackHandler"
    for listener, handler in {
        "oidc": validator,
        "oidctls": validator,
        "cloud": "CloudTokens",
    }.items():
        prefix = f"listener.name.{listener}"
        properties[f"{prefix}.sasl.enabled.mechanisms"] = "OAUTHBEARER"
        properties[f"{prefix}.oauthbearer.sasl.jaas.config"] = _LOGINS["OAUTHBEARER"]
        properties[f"{prefix}.oauthbearer.sasl.server.callback.handler.class"] = handler
        properties[f"{prefix}.oauthbearer.connections.max.reauth.ms"] = 3_600_000
    return properties


def _kerberos_listener(keytab):
    return {
        "sasl.kerberos.service.name": "kafka",
        "listener.name.kerberos.sasl.enabled.mechanisms": "GSSAPI",
        "listener.name.kerberos.gssapi.connections.max.reauth.ms": 5000,
        "listener.name.kerberos.gssapi.sasl.jaas.config": "com.sun.security.auth.module."
        f'Krb5LoginModule required useKeyTab=true storeKey=true keyTab="{keytab}" '
        f'principal="kafka/localhost@{REALM}";',
    }


class SecureNode(TlsNode):
    """Anybody may use what nobody has reserved. Without Kerberos installed, `kdc` is None."""

    def __init__(self, folder):
        properties = {
            "ssl.principal.mapping.rules": "RULE:^.*CN=([^,]*).*$/$1/,DEFAULT",
            "listener.name.mutual.ssl.client.auth": "required",
            "sasl.enabled.mechanisms": ",".join(MECHANISMS),
            "listener.name.brief.sasl.enabled.mechanisms": "SCRAM-SHA-256",
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "allow.everyone.if.no.acl.found": "true",
            "super.users": "User:ANONYMOUS",
        }
        for listener, session_ms in _SESSION_MS.items():
            for mechanism, login in _LOGINS.items():
                prefix = f"listener.name.{listener}.{mechanism}".lower()
                properties[f"{prefix}.sasl.jaas.config"] = login
                properties[f"{prefix}.connections.max.reauth.ms"] = session_ms
        scram = [
            f"--add-scram={mechanism}=[name={USER},password={PASSWORD}]"
            for mechanism in MECHANISMS
            if mechanism.startswith("SCRAM")
        ]
        properties |= _token_listeners(keys := folder / "keys.json")
        options = [f"-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls={keys.as_uri()}"]
        listeners, self.kdc = dict(LISTENERS), Kdc(folder) if kerberos_is_installed() else None
        if self.kdc:
            properties |= _kerberos_listener(folder / "kafka-localhost.keytab")
            options.append(f"-Djava.security.krb5.conf={self.kdc.config}")
        else:
            del listeners["KERBEROS"]
        super().__init__(
            folder,
            properties,
            listeners,
            format_arguments=scram,
            jvm_options=("-Xmx1g", *QUICK_START, *options),
        )
        self._java = (*self._java[:-1], f"{classpath()}{os.pathsep}{_cloud_tokens()}")

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            if self.kdc:
                stack.enter_context(self.kdc).add("kafka/localhost")
            super().__enter__()
            self._stack.push(stack.pop_all())
        return self

    def address(self, listener="PLAINTEXT", nodes=None):
        """Kerberos knows a broker by its host's name."""
        address = super().address(listener, nodes)
        return address.replace(HOST, "localhost") if listener == "KERBEROS" else address


class SecureKafka(RealKafka):
    def __init__(self, node):
        super().__init__(node.bootstrap_servers)
        self.node = node

    def settings(self, listener, mechanism=None, **changes):
        """What a client needs for `listener`, but for a client certificate."""
        protocol = LISTENERS[listener]
        settings = {"bootstrap_servers": self.node.address(listener), "security_protocol": protocol}
        if protocol.endswith("SSL"):
            settings["ssl_cafile"] = self.node.cafile
        if mechanism == "OAUTHBEARER":
            settings |= {"sasl_mechanism": mechanism, "sasl_oauth_token_provider": token}
        elif mechanism:
            settings.update(sasl_mechanism=mechanism, sasl_username=USER, sasl_password=PASSWORD)
        return settings | changes

    async def reserve(self, kind, name, user):
        """Allow `user` alone to use a TOPIC, GROUP or TRANSACTIONAL_ID."""
        resource = admin.ResourceType[kind], name, admin.ResourcePatternType.LITERAL
        rule = f"User:{user}", "*", admin.AclOperation.ALL, admin.AclPermissionType.ALLOW
        (created,) = self.admin.create_acls([admin.AclBinding(*resource, *rule)]).values()
        await asyncio.to_thread(created.result)
        wanted = admin.AclBindingFilter(*resource, *rule)
        while not await asyncio.to_thread(self.admin.describe_acls(wanted).result):
            pass
