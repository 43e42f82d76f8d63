"""Programs that the tests run as real processes, since they fork, get signals and exit."""
