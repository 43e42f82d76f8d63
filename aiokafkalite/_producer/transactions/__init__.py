"""Transactions. Read `state` first: it has every transition, and does no I/O.

The `manager` serves the application's calls; the `driver` sends the requests that the state needs.
"""
