"""Connections to brokers. Nothing here knows about topics, leaders or groups.

Read `connection` (requests and replies on one socket, with `outbox` and `frames` for the bytes, and
`deadlines`), then `dial` (opening one, with `addresses`, `tls` and `login`), `credentials` (what it
presents, with `aws` and `kerberos`), `pool` (connections by broker and lane) and `search` (a
connection to any of several brokers).
"""
