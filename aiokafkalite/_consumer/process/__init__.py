"""`Consumer.process` and `process_batches`: handlers, and what follows when they fail.

`processor` takes records from the reader, and keeps a `window` of each partition's unfinished
ones. `scheduler` runs them, in order where that is asked for, and knows nothing of offsets.
`batches` stands in for all three under `process_batches`, with `splitting` for a failed batch.
`memory` bounds what they hold, and `options` turns the call's arguments into the parts below.

`handling` is what happens to a record, and knows nothing of where it came from. It makes each
attempt through `calls` or `executors`, repeats it as `retries` says, and then has `forwarding`
write the record to one of the `retry_topics` or to the dead-letter topic.
"""
