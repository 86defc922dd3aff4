"""What runs inside a rank's process. Knows nothing of Ray."""
