"""The tests that start Ray or a process group. `make test-fast` leaves them out."""
