"""The producer. A record goes one way: serialize, partition, append, send, settle.

Read `producer` (the public class), `core` (how the parts fit) and `appender`, which checks a record
with `arguments` and `hooks`. Then follow it through `buffer` and `send`; `transactions` is on top.
"""
