"""A real Kerberos KDC on loopback, with a realm of its own."""

import importlib.util
import os
import shutil
import subprocess

import pytest

from tests.support.nodes import HOST, free_port, start_reaper
from tests.support.waiting import block_until

REALM = "KAFKA.TEST"
_PATH = os.pathsep.join((os.environ.get("PATH", ""), "/usr/sbin"))
_CONFIG = """
[libdefaults]
default_realm = {realm}
dns_lookup_kdc = false
dns_lookup_realm = false
dns_uri_lookup = false
dns_canonicalize_hostname = false
rdns = false
qualify_shortname = ""
udp_preference_limit = 1
[kdcdefaults]
kdc_listen = {address}
kdc_tcp_listen = {address}
[realms]
{realm} = {{
kdc = {address}
database_name = {folder}/db
key_stash_file = {folder}/stash
}}
[logging]
kdc = FILE:{folder}/kdc.log
"""


def kerberos_is_installed():
    programs = ("krb5kdc", "kdb5_util", "kadmin.local", "kinit")
    has_programs = all(shutil.which(each, path=_PATH) for each in programs)
    return has_programs and importlib.util.find_spec("gssapi") is not None


def need_kerberos():
    if not kerberos_is_installed():
        if os.environ.get("CI"):
            pytest.fail("CI may not skip the tests that need a KDC and gssapi", pytrace=False)
        pytest.skip("needs MIT Kerberos's KDC, and gssapi")


class Kdc:
    """`environment` points a process at it, and away from the user's own tickets and keytab."""

    def __init__(self, folder):
        self.folder = folder
        self.address = f"{HOST}:{free_port()}"
        self.config = folder / "krb5.conf"
        self.config.write_text(_CONFIG.format(realm=REALM, address=self.address, folder=folder))
        self.environment = {
            "KRB5_CONFIG": str(self.config),
            "KRB5_KDC_PROFILE": str(self.config),
            "KRB5CCNAME": f"FILE:{folder}/no-tickets",
            "KRB5_CLIENT_KTNAME": f"FILE:{folder}/no-keytab",
        }

    def __enter__(self):
        self.run("kdb5_util", "create", "-s", "-P", "master")
        self._reaper = start_reaper()
        self._process = subprocess.Popen(
            ["krb5kdc", "-n"],
            env={"PATH": _PATH, **self.environment},
            stderr=subprocess.DEVNULL,
            process_group=self._reaper.pid,
        )
        block_until(lambda: "commencing operation" in self.log(), "the KDC to start")
        return self

    def __exit__(self, *exc_info):
        self._reaper.communicate()
        self._process.wait()

    def run(self, *command):
        environment = {"PATH": _PATH, **self.environment}
        subprocess.run(command, env=environment, check=True, capture_output=True, timeout=60)

    def log(self):
        path = self.folder / "kdc.log"
        return path.read_text() if path.exists() else ""

    def add(self, principal, *options):
        """Create a principal, and return its keytab."""
        keytab = self.folder / f"{principal.replace('/', '-')}.keytab"
        self.run("kadmin.local", "addprinc", "-randkey", *options, principal)
        self.run("kadmin.local", "ktadd", "-k", keytab, principal)
        return keytab
