"""For each scope: which trials a job plans, and which readings clear a node. Bad readings go to `blame`."""
