"""The ways to get a Ray: start one here or on other hosts, attach to a running one, or submit a job to it."""
