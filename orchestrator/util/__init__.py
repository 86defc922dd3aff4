"""Text, host ranges, units, secrets and errors. Nothing here knows of runs or hardware."""
