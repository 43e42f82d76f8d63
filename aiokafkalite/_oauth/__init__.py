"""Access tokens, for brokers and for the schema registry alike.

Read `tokens` (keeping and renewing one), `options` (what the user has set), `endpoint` (asking an
identity provider for one) and `assertions` (proving who asks without a secret).
"""
