"""Stand-in GPUs, and the rehearsal of the bundled GPU suites on them. It proves nothing of real GPUs."""
