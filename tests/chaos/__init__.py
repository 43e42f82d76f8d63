"""Fault runs: clients work while a seeded schedule breaks things, and their history is checked.

`schedule` plans the faults and `nemesis` carries them out. `producing`, `consuming` and `sharing`
are the workloads, which `clients` starts and ends, and `trials` are faults with workloads of their
own. They write a `history`, which `checker` compares with the `logs` that another client reads.
`run` joins these; see `python -m tests.chaos --help`.
"""
