"""The ways to get a Ray: start an embedded one, attach to a running one, or submit a job to its dashboard."""
