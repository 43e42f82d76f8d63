"""A schema registry in memory, after the REST API of Confluent's Schema Registry 8.

A request goes from `server` (HTTP) through `embedded` (faults) and `routes` (paths and JSON) to
`store` (subjects, versions and ids). `schemas` says when two texts are one schema, `avro` parses
Avro, and `compatibility` decides whether a schema may follow another.
"""
