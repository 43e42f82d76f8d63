"""`Consumer.process`: many handlers at once.

`processor` takes records from the reader, and keeps a `window` of each partition's unfinished
ones. `scheduler` runs them, in order where that is asked for, and knows nothing of offsets.
`handling` is what happens to one record.
"""
