"""Transactions. Read `state` first: it has every transition, and does no I/O.

The `manager` serves the application's calls; the `driver` sends the requests that the state needs.
`offsets` has a group's offsets, from the application's argument to the coordinator's answer.
"""
