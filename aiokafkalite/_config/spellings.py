"""What to tell those who bring aiokafka's keyword arguments."""

AIOKAFKA_NAMES = {
    "max_batch_size": "batch_size",
    "rebalance_timeout_ms": "max_poll_interval_ms",
    "sasl_plain_password": "sasl_password",
    "sasl_plain_username": "sasl_username",
}
"""The setting to use in place of each."""

AIOKAFKA_NEEDLESS = {
    "api_version": "remove it, since versions are agreed with each broker",
    "consumer_timeout_ms": "remove it, since fetching never polls; `poll` takes a timeout",
    "loop": "remove it, since a client runs on the loop that starts it",
    "metrics_collector": "remove it, and read `metrics()` instead",
}
"""Why each has no counterpart."""
