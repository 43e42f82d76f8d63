"""The scale run: ten times the partitions or topics may cost a client 15 times the CPU.

`clusters` makes the topics and restarts the nodes. `workload` is the measured client, a process for
each size. `run` leads those through the steps, and `report` compares them. See
`python -m tests.scale --help`.
"""
