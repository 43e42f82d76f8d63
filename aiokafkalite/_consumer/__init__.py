"""The consumer.

`consumer` is the public class, and `core` puts its parts together at start. A record passes
through the subpackages in this order: `fetch`, `state` (where it waits), `read`, `process` if the
application calls that, and `commit`. `group` decides which partitions there are. `lookups` and
`until_end` serve the public calls that wait for several of these, `arguments` checks what calls
are given, and `measuring` makes the metrics.
"""
