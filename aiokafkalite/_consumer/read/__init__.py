"""Turns buffered bytes into records, and hands them to the application.

`reader` chooses a partition and advances its position. `cursor` unpacks that partition's batches,
and `deserializers` runs the application's code on their keys and values.
"""
