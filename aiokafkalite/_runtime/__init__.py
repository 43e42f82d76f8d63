"""What any client needs in order to run on an event loop. Nothing here knows about Kafka.

Read `waiting` (deadlines, back-off and signals), then `host` (the task that owns all background
work), `lifecycle` (starting, stopping and failing) and `hooks` (calling the application's code).
"""
