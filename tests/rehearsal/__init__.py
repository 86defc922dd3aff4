"""Stand-in GPUs, and the rehearsal of the bundled GPU suites on them. docs/gpus.md says what that proves."""
