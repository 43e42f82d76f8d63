"""What any client needs in order to run on an event loop. Nothing here knows about Kafka.

Read `waiting` (deadlines, back-off and signals), `owner` (the process and loop that something
belongs to) and `forks` (what a child must leave alone). Then `tasks` and `host` (all background
work), `lifecycle` (starting, stopping and failing) and `hooks` (calling the application's code).
"""
